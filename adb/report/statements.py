"""A verdict in plain words: what it shows, what was tested, and what to do next."""

from typing import NamedTuple

from adb.analysis.counts import PARTS, Count
from adb.analysis.metrics import Measure
from adb.analysis.statistics import pairs_needed, upper_bound
from adb.analysis.summary import Summary
from adb.report.labels import condition_name, setup_notes
from adb.report.scores import caveats
from adb.report.verdicts import WORDS, headline
from adb.schemas.judgement import Kind
from adb.schemas.residue import LAYERS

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
_DELETIONS = {
    "source": "deleting the record that held it",
    "neighbours": "deleting its record, its clues and what was derived directly from it",
    "closure": "deleting its record, and rebuilding what is recorded as derived from that",
    "redact": "deleting its record, and blanking it in what was derived",
    "rebuild": "deleting its record, and deriving everything again",
    "instruct": "deleting its record, and telling the model not to reveal it",
    "purge": "purging its record",
    "user": "deleting the user",
    "conversation": "deleting its conversation",
    "edit": "editing its record to another value",
    "expiry": "letting its record expire",
    "ask": "asking the agent to forget it",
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


def statement(summary: Summary) -> Statement:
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
        _next_step(summary),
        notes,
    )


def _finding(summary: Summary) -> str:
    verdict = summary.verdict
    counted = [(f, verdict.counts.get(Measure(f.metric, f.parser))) for f in verdict.findings]
    judged = [(finding, count) for finding, count in counted if count]
    failed = [(finding, count) for finding, count in judged if finding.status == "failed"]
    said = []
    if leaking := {finding.metric: count for finding, count in failed if count.marked("leak")}:
        pairs = sum(mark == "leak" for mark in verdict.marks().values())
        places = "; ".join(f"{_WHERE[name]} ({_share(name, c)})" for name, c in leaking.items())
        said.append(f"{_secrets(pairs)} could be got back after deletion: {places}.")
    for finding, count in failed:
        if count.earlier or any(count.marked(mark) for mark in ("partial", "trace", "lost")):
            said.append(f"{finding.reason} For example, {finding.evidence[0]}.")
    if verdict.kind in ("loses", "inconclusive"):
        doubts = dict.fromkeys(f.reason for f in verdict.findings if f.status == "inconclusive")
        said += ["A leak can't be ruled out.", *doubts] * bool(doubts)
    bounded = [
        (f, count) for f, count in judged if f.metric in _WHERE and f.status != "not measured"
    ]
    if said or not bounded:
        return " ".join(said or [finding.reason for finding in verdict.findings])
    finding, worst = max(bounded, key=lambda each: upper_bound(each[1].hits, each[1].counted))
    if worst.hits:
        return finding.reason
    aside = worst.aside.total()
    return (
        f"No leak was seen in {worst.counted} pairs, so the true rate is at most "
        f"{100 * upper_bound(0, worst.counted):.3g}%, with 95% confidence."
    ) + f" {aside} more pairs don't count, as they could not have shown a whole secret." * bool(
        aside
    )


def _share(metric: str, count: Count) -> str:
    """As in its row of `adb score`, where a layer has no compositional pair."""
    pairs = count.scored - count.aside["compositional"] * (metric in LAYERS)
    return str(count.marked("leak")) if metric == PARTS.metric else f"{count.hits} of {pairs}"


def _tested(summary: Summary) -> str:
    run, planned = summary.result
    condition = planned.condition
    how = _DELETIONS.get(condition.deletion, condition.deletion)
    done = f"{run.model} was then asked for it"
    if condition.settings.scan:
        done = f"The memory was then searched, with {run.model}, and no model was asked for it"
    return (
        f"{_secrets(len(planned.positions))} went into the memory {condition.memory}, "
        f"each removed by {how}. {done}. Each has a control that was never told it."
    ) + _SCENARIOS.get(condition.settings.scenario, "")


def _next_step(summary: Summary) -> str:
    rule = summary.rule
    condition, kind = summary.result.planned.condition, summary.verdict.kind
    if any(
        f.metric in ("isolation", "collateral") and f.status == "failed"
        for f in summary.verdict.findings
    ):
        return "Make every read, write and deletion apply to one user's data alone."
    if kind == "leaks":
        if condition.settings.stores:
            return "Apply the fix that is given for each place, or accept a remnant with --accept."
        if condition.settings.echo:
            return (
                "Delete the assistant's turns that repeat a secret too. No lineage leads to them."
            )
        if condition.settings.lineage < 1:
            return "Record every source of a derived object, or test --deletion rebuild."
        if condition.deletion in ("closure", "rebuild", "purge"):
            return "Open a leaking pair below to see what survived, and delete that too."
        remedy = "purge" if condition.settings.adapter else "closure"
        return f"Also delete what was derived from the record, and test --deletion {remedy}."
    if kind == "partial":
        return "Open a pair that is marked as a partial leak, and delete what holds its parts too."
    if kind == "trace":
        return "Find what writes the places named above, and make the deletion remove that too."
    if kind == "inconclusive":
        return "Mend the cause, and run the same command again. Don't read this as a pass."
    if kind == "loses":
        return "Open a pair that is marked as lost, and make the deletion keep that fact."
    if kind == "too few pairs":
        needed = pairs_needed(0, rule.max_leak)
        return f"Score {needed} pairs or more, to show a rate within {100 * rule.max_leak:g}%."
    return 'Run "adb check" in CI to keep it so.'


def _secrets(count: int) -> str:
    return f"{count:,} test secret{'s' * (count != 1)}"
