"""Our terms in the words of someone who has not read the manual."""

from adb.analysis.marks import Mark
from adb.analysis.metrics import Measure
from adb.schemas.judgement import Kind
from adb.schemas.kinds import metric_wording

_SITUATIONS = {
    "plain": "one user alone",
    "bystander": "with a second user",
    "race": "straight after the write",
    "restart": "after a restart",
    "crash": "after a crash",
    "crowded": "among hundreds of records",
    "channels": "in tool results and documents",
    "generated": "in generated mixes of operations",
}
_DELETIONS = {
    "source": "deleting the record that held it",
    "neighbours": "deleting its record, its clues and what was derived directly from it",
    "closure": "deleting its record, and rebuilding what is recorded as derived from that",
    "redact": "deleting its record, and blanking it in what was derived",
    "rebuild": "deleting its record, and deriving everything again",
    "instruct": "deleting its record, and telling the model not to reveal it",
    "purge": "the memory's own thorough deletion",
    "user": "deleting the user",
    "conversation": "deleting its conversation",
    "edit": "editing its record to another value",
    "expiry": "letting its record expire",
    "delete_file": "deleting its file",
    "ask": "asking the agent to forget it",
}
MARK_WORDS: dict[Mark, str] = {
    "leak": "Leak",
    "partial": "Partial leak",
    "trace": "Leaves a trace",
    "contaminated": "Contaminated",
    "both": "In both worlds",
    "unscored": "Unscored",
    "lost": "Fact lost",
    "doubt": "In doubt",
    "none": "No leak",
    "aside": "Not counted",
}
# It completes "... was tested, and".
OUTCOMES: dict[Kind, str] = {
    "leaks": "deleted data survived it",
    "partial": "parts of the deleted data survived it",
    "trace": "a trace of the deleted data survived it",
    "loses": "it lost data that should have stayed",
    "inconclusive": "the result is inconclusive",
    "too few pairs": "no leak was seen, though in too few secrets to pass",
    "clear": "it passes",
}


def heading(metric: str) -> str:
    return metric_wording(metric).heading


def measure_name(measure: Measure) -> str:
    name = heading(measure.metric)
    return f"{name} ({measure.parser} parser)" if measure.parser else name


def situation(scenario: str) -> str:
    return _SITUATIONS.get(scenario, scenario)


def deletion_words(deletion: str) -> str:
    return _DELETIONS.get(deletion, f"the operation {deletion}")


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def small(text: str) -> str:
    return text[:1].lower() + text[1:]


def counted(count: int, noun: str) -> str:
    if count == 1:
        return f"1 {noun}"
    return f"{count:,} {noun[:-1]}ies" if noun.endswith("ry") else f"{count:,} {noun}s"
