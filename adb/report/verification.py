"""What `adb verify` prints: each scenario by each erasure, what that rests on, and the failures."""

from collections.abc import Iterator, Sequence

from adb.report.failures import gap_lines
from adb.report.formats import FOR_PROGRAMS, page, prose
from adb.report.labels import settings_of, setup_notes
from adb.report.verdicts import ending, format_judgement
from adb.schemas.history import SCENARIOS
from adb.schemas.judgement import Finding, Judgement, Status

# The worst comes first.
_CELLS: dict[Status, str] = {
    "failed": "FAIL",
    "inconclusive": "?",
    "passed": "ok",
    "not measured": "–",
}
_LEADS = {"failed": "Failed", "inconclusive": "Inconclusive", "passed": "Clear"}


def format_verification(judgement: Judgement, format: str) -> str:
    if format in FOR_PROGRAMS:
        return format_judgement(judgement, format)
    memories = dict.fromkeys(each.condition["memory"] for each in judgement.findings)
    parts = [_page(memory, judgement, format) for memory in memories]
    # Beside a failure they would only bury it. The report has them.
    if not judgement.failures:
        parts.append(prose(format, [*gap_lines(judgement), *_other_reasons(judgement)]))
    return "\n".join(filter(None, [*parts, ending(judgement, format)]))


def _page(memory: str, judgement: Judgement, format: str) -> str:
    findings = [each for each in judgement.findings if each.condition["memory"] == memory]
    first = findings[0]
    heading = [
        *setup_notes(each.condition for each in findings)[-1:],
        f"{memory}, run {first.condition['run_id']} of {first.started_at}",
    ]
    cells: dict[str, dict[str, list[Finding]]] = {}
    for finding in findings:
        row = cells.setdefault(settings_of(finding.condition).scenario, {})
        row.setdefault(finding.condition["deletion"], []).append(finding)
    order = sorted(cells, key=lambda name: SCENARIOS.index(name) if name in SCENARIOS else 0)
    lines = [
        {"scenario": name} | {erasure: _cell(own) for erasure, own in cells[name].items()}
        for name in order
    ]
    legend = ["* has accepted remnants."] if any(each.accepted for each in findings) else []
    return page(format, heading, lines, [*legend, *grounds(memory, judgement)])


def _cell(findings: Sequence[Finding]) -> str:
    statuses = {each.status for each in findings}
    cell = next(_CELLS[status] for status in _CELLS if status in statuses)
    return f"{cell}*" if any(each.accepted for each in findings) else cell


def grounds(memory: str, judgement: Judgement) -> Iterator[str]:
    """Say what was judged of a memory, what was run, and what the bound is of."""
    findings = [each for each in judgement.findings if each.condition["memory"] == memory]
    said: list[str] = []
    for status, lead in _LEADS.items():
        own = dict.fromkeys(each.metric for each in findings if each.status == status)
        if metrics := [each for each in own if each not in said]:
            said += metrics
            yield f"{lead}: {', '.join(metrics)}."
    if parts := [each for each in judgement.coverage if each.memory == memory and each.histories]:
        histories, steps = sum(e.histories for e in parts), sum(e.steps for e in parts)
        operations = dict.fromkeys(name for each in parts for name in each.operations)
        pairs = {pair for each in parts for pair in each.pairs}
        kinds = dict.fromkeys(kind for each in parts for _, kind in each.erased)
        yield (
            f"Ran {histories:,} {'history' if histories == 1 else 'histories'} of {steps:,} steps "
            f"in all, with {len(pairs)} pairs of these operations: {', '.join(operations)}."
        )
        if kinds:
            yield f"Kinds of item erased: {', '.join(kinds)}."
    bounded = [each for each in findings if each.upper_bound is not None and each.pairs]
    if not bounded or any(each.status != "passed" for each in bounded):
        return
    worst = max(bounded, key=lambda each: each.upper_bound or 0)
    if worst.condition["split"]:
        yield worst.reason
    else:
        yield (
            f"In {worst.pairs:,} plain histories, each with a user of its own, the erasure "
            f"{worst.condition['deletion']} passed. So its leak rate in such a history is at most "
            f"{100 * (worst.upper_bound or 0):.3g}%, with 95% confidence. The other histories find "
            "faults that repeat, and give no bound."
        )


def _other_reasons(judgement: Judgement) -> Iterator[str]:
    """Say why the run doesn't pass, where no shrunk failure or gap does."""
    wanted = "inconclusive" if judgement.exit_status != 1 and not judgement.gaps else "failed"
    reasons = {f.reason: f for f in judgement.findings if f.status == wanted}
    for reason, finding in reasons.items():
        example = f" For example, {finding.evidence[0]}." if finding.evidence else ""
        yield f"{finding.metric}: {reason}{example}"
