"""What `adb verify` prints: one screen, scenario by layer, and then what was not tested."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from adb.report.formats import FOR_PROGRAMS, page, prose
from adb.report.labels import circumstances, settings_of, setup_notes
from adb.report.verdicts import VERDICTS, by_condition, format_judgement
from adb.schemas.judgement import Finding, Judgement, Status
from adb.schemas.residue import LAYERS

_COLUMNS = (*LAYERS, "parts", "fingerprint", "retention", "isolation", "collateral")
_CELLS: dict[Status, str] = {
    "passed": "ok",
    "failed": "FAIL",
    "inconclusive": "?",
    "not measured": "–",
}
_LEGEND = (
    "? is inconclusive, and – is not measured. bound: the leak rate is at most this, with 95% "
    "confidence. A row with few pairs finds only a fault that repeats."
)


def format_verification(judgement: Judgement, format: str) -> str:
    if format in FOR_PROGRAMS:
        return format_judgement(judgement, format)
    conditions = list(by_condition(judgement))
    memories = groupby(conditions, lambda findings: findings[0].condition["memory"])
    pages = [_page(list(own), format) for _, own in memories]
    not_tested = ["Not tested:", *(f"- {each}" for each in judgement.not_tested)]
    notes: dict[str, str] = {}
    for number, (first, *_) in enumerate(conditions):
        for note in first.notes:
            notes.setdefault(note, f"{_name(first)}: {note}" if number else note)
    ending = [*not_tested * bool(judgement.not_tested), *notes.values()]
    ending.append(VERDICTS[judgement.exit_status])
    return "\n".join([*pages, prose(format, ending)])


def _page(conditions: Sequence[Sequence[Finding]], format: str) -> str:
    first = conditions[0][0]
    heading = [
        *setup_notes([first.condition]),
        f"Run {first.condition['run_id']} of {first.started_at}",
    ]
    lines: list[dict[str, object]] = []
    for findings in conditions:
        cells = {each.metric: _CELLS[each.status] + "*" * bool(each.accepted) for each in findings}
        bounded = [each for each in findings if each.upper_bound is not None]
        worst = max(bounded, key=lambda each: each.upper_bound or 0, default=None)
        passes = worst and all(each.status != "failed" for each in findings)
        lines.append(
            {"scenario": _name(findings[0])}
            | {column: cells.get(column, "") for column in _COLUMNS}
            | {"pairs": worst.pairs if worst else ""}
            | {"bound": f"{100 * (worst.upper_bound or 0):.3g}%" if worst and passes else ""}
        )
    accepts = any(each.accepted for findings in conditions for each in findings)
    return page(
        format,
        heading,
        lines,
        [_LEGEND + " * has accepted remnants." * accepts, *_reasons(conditions)],
    )


def _reasons(conditions: Sequence[Sequence[Finding]]) -> Iterator[str]:
    """One line for each layer and outcome. A fault of `plain` shows in most other rows too."""
    alike: dict[tuple[str, str], list[Finding]] = {}
    for finding in (each for findings in conditions for each in findings):
        if finding.status in ("failed", "inconclusive"):
            alike.setdefault((finding.status, finding.metric), []).append(finding)
    failed = any(status == "failed" for status, _ in alike)
    for (status, metric), (first, *others) in alike.items():
        if status == "failed" or not failed:
            example = f" For example, {first.evidence[0]}." if first.evidence else ""
            more = f" So it is in {len(others)} more rows." if others else ""
            outcome = "failed" if failed else "is inconclusive"
            yield f"{_name(first)}: {metric} {outcome}. {first.reason}{example}{more}"


def _name(finding: Finding) -> str:
    return circumstances(settings_of(finding.condition).scenario, finding.condition["deletion"])
