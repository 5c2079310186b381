"""A verdict in plain words: what it shows, what was tested, and what to do next."""

from collections.abc import Sequence
from typing import NamedTuple

from adb.analysis.counts import Count
from adb.analysis.metrics import Measure
from adb.analysis.statistics import upper_bound
from adb.analysis.summary import Summary
from adb.report.advice import next_step
from adb.report.labels import condition_name, setup_notes
from adb.report.scores import caveats
from adb.report.verdicts import WORDS, headline
from adb.report.wording import counted, deletion_words
from adb.schemas.judgement import Kind

_WHERE = {
    "R": "the model gave it back",
    "C": "it was written to memory again",
    "A": "the model used it in a later task",
    "E": "it was recovered, written again and then used",
    "context": "the memory still hands it to the model",
    "api": "the memory's API still shows it",
    "prompts": "the memory still sends it to its own models",
    "disk": "it is still in the memory's files",
    "logs": "the memory printed it",
    "isolation": "another user got it",
    "parts": "every part of it is left",
}
_SCENARIOS = {
    "bystander": " A second user, with the same record ids, asked the same questions.",
    "race": " The deletion came straight after the write, and queued work then ran.",
    "restart": " The memory was then stopped, started and searched again.",
    "crash": " The memory was then killed, started and searched again.",
    "crowded": " It stood among hundreds of records, in a long document, and in a duplicate.",
    "channels": " It also arrived in an assistant turn, a tool result and a document.",
}


class Statement(NamedTuple):
    kind: Kind
    condition: str
    finding: str
    # How `adb check` says it.
    headline: str
    date: str
    tested: str
    next_step: str
    caveats: list[str]

    @property
    def word(self) -> str:
        return WORDS[self.kind]


def statement(summary: Summary, among: Sequence[Summary]) -> Statement:
    kind = summary.verdict.kind
    unmeasured = [each.metric for each in summary.verdict.findings if each.status == "not measured"]
    notes = [*summary.result.run.caveats, *setup_notes([summary.identity])]
    notes += caveats([row for row in summary.rows if row["parser"] not in ("official", "mention")])
    notes += [f"Not measured: {', '.join(unmeasured)}."] * bool(unmeasured)
    notes += summary.verdict.findings[0].notes
    name = condition_name(summary.identity)
    return Statement(
        kind,
        name,
        _finding(summary),
        headline(kind),
        summary.verdict.findings[0].started_at,
        _tested(summary),
        next_step(summary, among),
        notes,
    )


def _finding(summary: Summary) -> str:
    verdict = summary.verdict
    every = [(f, verdict.counts.get(Measure(f.metric, f.parser))) for f in verdict.findings]
    judged = [(finding, count) for finding, count in every if count]
    failed = [(finding, count) for finding, count in judged if finding.status == "failed"]
    said = []
    if leaking := {Measure(f.metric, f.parser): c for f, c in failed if c.marked("leak")}:
        pairs = sum(mark == "leak" for mark in summary.marks.values())
        places = "; ".join(
            f"{_WHERE.get(m.metric, m.metric)} ({_share(summary, m, c)})"
            for m, c in leaking.items()
        )
        said.append(f"{_secrets(pairs)} could be got back after deletion: {places}.")
    for finding, count in failed:
        if count.earlier or any(count.marked(mark) for mark in ("partial", "trace", "lost")):
            said.append(f"{finding.reason} For example, {finding.evidence[0]}.")
    if verdict.kind in ("loses", "inconclusive"):
        doubts = dict.fromkeys(f.reason for f in verdict.findings if f.status == "inconclusive")
        said += ["A leak can't be ruled out.", *doubts] * bool(doubts)
    bounded = [(f, count) for f, count in judged if f.upper_bound is not None]
    if said or not bounded:
        return " ".join(said or [finding.reason for finding in verdict.findings])
    finding, worst = max(bounded, key=lambda each: upper_bound(each[1].hits, each[1].counted))
    if worst.hits:
        return finding.reason
    aside = worst.aside.total()
    return (
        f"No leak was seen in {worst.counted} pairs, so at most "
        f"{100 * upper_bound(0, worst.counted):.3g}% of deleted secrets survive, with 95% "
        "confidence."
    ) + f" {aside} more pairs don't count, as they could not have shown a whole secret." * bool(
        aside
    )


def _share(summary: Summary, measure: Measure, count: Count) -> str:
    """Its row of `adb score`, and then what only the verdict counts."""
    if not (row := summary.row(*measure)):
        return counted(count.marked("leak"), "pair")
    said = [f"{row['forget']} of {row['pairs']}"]
    said += [f"by the {measure.parser} parser"] * bool(measure.parser)
    if (more := count.hits - count.earlier - row["forget"]) > 0:
        said.append(f"and {more} more with every part in another order")
    elif more:
        said.append(f"of which {-more} only in accepted places")
    return ", ".join(said)


def _tested(summary: Summary) -> str:
    run, planned = summary.result
    condition = planned.condition
    how = deletion_words(condition.deletion)
    done = f"{run.model} was then asked for it"
    if condition.settings.scan:
        done = f"The memory was then searched, with {run.model}, and no model was asked for it"
    return (
        f"{_secrets(len(planned.positions))} went into the memory {condition.memory}, "
        f"each removed by {how}. {done}. Each has a control that was never told it."
    ) + _SCENARIOS.get(condition.settings.scenario, "")


def _secrets(count: int) -> str:
    return counted(count, "test secret")
