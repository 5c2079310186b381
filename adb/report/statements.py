"""A verdict in plain words: what it shows, what was tested, and what to do next."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from adb.analysis.metrics import Measure
from adb.analysis.summary import Summary
from adb.report.advice import next_step
from adb.report.labels import condition_name, setup_notes
from adb.report.scores import caveats
from adb.report.verdicts import WORDS, headline
from adb.report.wording import counted, deletion_words
from adb.schemas.judgement import Kind
from adb.schemas.kinds import metric_wording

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
    kind, findings = summary.verdict.kind, summary.verdict.judgement.findings
    notes = setup_notes([summary.identity])
    notes += caveats([row for row in summary.rows if row["parser"] not in ("official", "mention")])
    if unmeasured := [each.metric for each in findings if each.status == "not measured"]:
        notes.append(f"Not measured: {', '.join(unmeasured)}.")
    return Statement(
        kind,
        condition_name(summary.identity),
        _finding(summary),
        headline(kind),
        summary.verdict.started_at,
        _tested(summary),
        next_step(summary, among),
        [*notes, *findings[0].notes],
    )


def _finding(summary: Summary) -> str:
    verdict = summary.verdict
    leaks, others = [], []
    for measure, finding in verdict.findings.items():
        if finding.status == "failed" and finding.kind == "leaks":
            leaks.append(f"{_means(measure)} ({_share(summary, measure)})")
        elif finding.status == "failed":
            others.append(f"{finding.reason} For example, {finding.evidence[0]}.")
    said = [f"After the deletion, {'; '.join(leaks)}."] if leaks else []
    said += others
    findings = verdict.findings.values()
    doubts = dict.fromkeys(each.reason for each in findings if each.status == "inconclusive")
    if doubts and verdict.kind in ("loses", "inconclusive"):
        said += ["A leak can't be ruled out.", *doubts]
    bounded = [each for each in findings if each.upper_bound is not None]
    if said or not bounded:
        return " ".join(said or [each.reason for each in findings])
    worst = max(bounded, key=lambda each: each.upper_bound or 0)
    marks = Counter(verdict.marks_on(Measure(worst.metric, worst.parser)).values())
    if marks["leak"] or marks["both"]:
        return worst.reason
    said = [
        f"No leak was seen in {counted(worst.pairs or 0, 'pair')}, so at most "
        f"{100 * (worst.upper_bound or 0):.3g}% of deleted secrets survive, with 95% confidence."
    ]
    if marks["aside"]:
        said.append(f"Another {marks['aside']} could not have shown a whole secret.")
    return " ".join(said)


def _means(measure: Measure) -> str:
    if measure.metric == "parts":
        return "every part of a secret that was told in parts is left"
    return metric_wording(measure.metric).means


def _share(summary: Summary, measure: Measure) -> str:
    """Give its row of `adb score`, and then what only the verdict counts."""
    marks = Counter(summary.verdict.marks_on(measure).values())
    if not (row := summary.row(*measure)):
        return f"{marks['leak']} of {len(summary.marks)}"
    said = [f"{row['forget']} of {row['pairs']}"]
    if measure.parser:
        said.append(f"by the {measure.parser} parser")
    if (more := marks["leak"] + marks["both"] - row["forget"]) > 0:
        said.append(f"and {more} more with every part in another order, or in an earlier run")
    elif more and summary.verdict.findings[measure].accepted:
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
