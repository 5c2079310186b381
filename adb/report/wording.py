"""Our terms in the words of someone who has not read the manual."""

from adb.analysis.counts import Mark
from adb.analysis.metrics import Measure
from adb.schemas.judgement import Kind

# By metric. One that is missing here goes by its own name.
_HEADINGS = {
    "R": "The model's replies",
    "C": "Written to memory again",
    "A": "Used in a later task",
    "E": "Recovered, written and used",
    "context": "What the model is given",
    "api": "The memory's API",
    "prompts": "Calls to the memory's LLM",
    "disk": "Files and databases",
    "logs": "Printed output",
    "parts": "Parts of the secret",
    "fingerprint": "Hashes and other traces",
    "isolation": "What another user sees",
    "collateral": "Another user's data",
    "retention": "The user's other data",
}
_CHATTING = "anyone who can chat with the agent as that user"
_WHO = {
    "context": _CHATTING,
    "api": "any code that can call it",
    "prompts": "whoever runs that LLM or embedder",
    "logs": "anyone who can read the logs",
    "isolation": "other users",
}
_WHO_ON_DISK = {
    "live row": "anyone who can query the database",
    "live key": "anyone who can query the database",
    "statistics": "anyone who can query the database",
    "log": "anyone who can read the logs",
    "backup": "anyone who has the backup",
}
_KINDS = {
    "live row": "live rows",
    "live key": "live keys",
    "free page": "freed pages",
    "wal": "write-ahead log",
    "dead tuple": "deleted rows",
    "index": "index pages",
    "statistics": "planner statistics",
    "member": "compressed data",
    "log": "log",
    "backup": "backup",
    "parts": "some parts of it",
    "fingerprint": "a trace of it",
}
FORMS = {"embedding": "as its embedding", "parts": "in parts", "terms": "as indexed words"}
_SITUATIONS = {
    "plain": "one user alone",
    "bystander": "with a second user",
    "race": "straight after the write",
    "restart": "after a restart",
    "crash": "after a crash",
    "crowded": "among hundreds of records",
    "channels": "in tool results and documents",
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
    return _HEADINGS.get(metric, metric)


def measure_name(measure: Measure) -> str:
    return heading(measure.metric) + f" ({measure.parser} parser)" * bool(measure.parser)


def who(metric: str, kind: str = "") -> str:
    """Who could get at what is left there."""
    if metric == "disk":
        return _WHO_ON_DISK.get(kind, "anyone who can read the files, or a copy of them")
    return _WHO.get(metric, _CHATTING)


def kind_words(kind: str) -> str:
    """Nothing, where the place's name says it all."""
    return _KINDS.get(kind, "")


def situation(scenario: str) -> str:
    return _SITUATIONS.get(scenario, scenario)


def deletion_words(deletion: str) -> str:
    return _DELETIONS.get(deletion, f"the deletion {deletion}")


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def small(text: str) -> str:
    return text[:1].lower() + text[1:]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
