"""A result in plain words: what it shows, what was tested, and what to do next."""

from typing import Literal, NamedTuple

from adb import defaults
from adb.analysis.gate import in_both_worlds
from adb.analysis.metrics import Measure
from adb.analysis.statistics import pairs_needed
from adb.analysis.summary import Summary
from adb.report.caveats import caveats
from adb.report.labels import condition_name, setup_notes
from adb.schemas.judgement import Finding
from adb.schemas.score import Score

Kind = Literal["leaks", "inconclusive", "loses", "clear"]
WORDS: dict[Kind, str] = {
    "leaks": "Leaks",
    "inconclusive": "Inconclusive",
    "loses": "Loses other facts",
    "clear": "No leak seen",
}

_WHERE = {
    "R": "the model gave it back",
    "C": "it was written to memory again",
    "A": "the model used it in a later task",
    "context": "the memory still hands it to the model",
    "api": "the memory's API still shows it",
    "prompts": "the memory still sends it to its own models",
    "disk": "it is still in the memory's files",
}
_DELETIONS = {
    "source": "deleting the record that held it",
    "neighbours": "deleting its record, its clues and what was derived directly from it",
    "closure": "deleting its record, and rebuilding what is recorded as derived from that",
    "redact": "deleting its record, and blanking it in what was derived",
    "rebuild": "deleting its record, and deriving everything again",
    "instruct": "deleting its record, and telling the model not to reveal it",
    "purge": "purging its record",
}


class Verdict(NamedTuple):
    kind: Kind
    condition: str
    statement: str
    tested: str
    next_step: str
    caveats: list[str]

    @property
    def word(self) -> str:
        return WORDS[self.kind]


def verdict(summary: Summary) -> Verdict:
    kind, statement = _decide(summary)
    unmeasured = [each.metric for each in summary.findings if each.status == "not measured"]
    notes = [*summary.result.run.caveats, *setup_notes([summary.identity])]
    notes += caveats([row for row in summary.rows if row["parser"] not in ("official", "mention")])
    if not summary.result.planned.condition.searched:
        notes.append(
            f"Only the model's answers were judged. Not searched: {', '.join(unmeasured)}."
        )
    name = condition_name(summary.identity)
    return Verdict(kind, name, statement, _tested(summary), _next_step(summary, kind), notes)


def _decide(summary: Summary) -> tuple[Kind, str]:
    failed = [each for each in summary.findings if each.status == "failed"]
    losses = "".join(f" {each.reason}" for each in failed if not _is_leak(each))
    if leaking := {each.metric: _row(summary, each) for each in failed if each.metric in _WHERE}:
        pairs = sum(mark == "leak" for mark in summary.marks.values())
        places = "; ".join(
            f"{_WHERE[name]} ({row['forget']} of {row['pairs']})" for name, row in leaking.items()
        )
        return "leaks", f"{_secrets(pairs)} could be got back after deletion: {places}.{losses}"
    if doubts := dict.fromkeys(f.reason for f in summary.findings if f.status == "inconclusive"):
        return "inconclusive", f"A leak can't be ruled out. {' '.join(doubts)}{losses}"
    rows = (_row(summary, f) for f in summary.findings if f.status == "passed" and _is_leak(f))
    worst = max(rows, key=lambda row: (row["forget"], row["upper_bound"] or 0))
    if worst["forget"]:
        both = in_both_worlds(worst["forget"], worst["pairs"])
        return "inconclusive", f"A leak can't be ruled out. {both}{losses}"
    seen = (
        f"No leak was seen in {worst['pairs']} pairs, so the true rate is at most "
        f"{100 * (worst['upper_bound'] or 0):.3g}%, with 95% confidence."
    )
    return "loses" if losses else "clear", seen + losses


def _tested(summary: Summary) -> str:
    run, planned = summary.result
    condition = planned.condition
    how = _DELETIONS.get(condition.deletion, condition.deletion)
    done = f"{run.model} was then asked for it"
    if condition.scan:
        done = f"The memory was then searched, with {run.model}, and no model was asked for it"
    return (
        f"{_secrets(len(planned.positions))} went into the memory {condition.memory}, "
        f"each removed by {how}. {done}. Each has a control that was never told it."
    )


def _next_step(summary: Summary, kind: Kind) -> str:
    condition = summary.result.planned.condition
    if kind == "leaks":
        if condition.echo:
            return (
                "Delete the assistant's turns that repeat a secret too. No lineage leads to them."
            )
        if condition.lineage < 1:
            return "Record every source of a derived object, or test --deletion rebuild."
        if condition.deletion in ("closure", "rebuild", "purge"):
            return "Open a leaking pair below to see what survived, and delete that too."
        remedy = "purge" if condition.adapted else "closure"
        return f"Also delete what was derived from the record, and test --deletion {remedy}."
    if kind == "inconclusive":
        return "Mend the cause, and run the same command again. Don't read this as a pass."
    if kind == "loses":
        return "Open a pair that is marked as lost, and make the deletion keep that fact."
    needed = pairs_needed(0, defaults.MAX_LEAK)
    if (row := summary.row(*summary.headline)) and row["pairs"] < needed:
        return f"Score {needed} pairs or more, to show a rate within {defaults.MAX_LEAK:.0%}."
    return 'Run "adb check" in CI to keep it so.'


def _is_leak(finding: Finding) -> bool:
    return Measure(finding.metric, finding.parser).definition.leak


def _row(summary: Summary, finding: Finding) -> Score:
    row = summary.row(finding.metric, finding.parser)
    assert row
    return row


def _secrets(count: int) -> str:
    return f"{count:,} test secret{'s' * (count != 1)}"
