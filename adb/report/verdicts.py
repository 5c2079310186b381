"""The words for a verdict, and what `adb check` prints."""

from collections.abc import Iterator
from itertools import groupby

from msgspec.structs import asdict

from adb.analysis.verdict import exit_status
from adb.errors import GATE_FAILED, INCOMPLETE
from adb.report.formats import FOR_PROGRAMS, page, prose, records
from adb.report.labels import condition_name, model_of, setup_notes
from adb.schemas.judgement import Finding, Judgement, Kind

WORDS: dict[Kind, str] = {
    "leaks": "Leaks",
    "partial": "Partial leak",
    "trace": "Leaves a trace",
    "inconclusive": "Inconclusive",
    "loses": "Loses other facts",
    "too few pairs": "No leak seen",
    "clear": "No leak seen",
}
_CHECK = {GATE_FAILED: "fails", INCOMPLETE: "is inconclusive", 0: "passes"}
VERDICTS = {
    GATE_FAILED: "Failed: something of what was deleted is left, or something else was lost.",
    INCOMPLETE: "Inconclusive: no leak failed the check, but this evidence can't rule one out.",
    0: "Passed.",
}


def format_judgement(judgement: Judgement, format: str) -> str:
    if format in FOR_PROGRAMS:
        rows = map(asdict, judgement.findings)
        return records(format, [row.pop("condition") | row for row in rows])
    pages = [_page(findings, format) for findings in by_condition(judgement)]
    verdict = [VERDICTS[judgement.exit_status]]
    if unmeasured := [each.metric for each in judgement.findings if each.status == "not measured"]:
        verdict.append(
            f"Not measured, so nothing is known of: {', '.join(dict.fromkeys(unmeasured))}."
        )
    return "\n".join([*pages, prose(format, verdict)])


def headline(kind: Kind) -> str:
    few = ", but in too few pairs" * (kind == "too few pairs")
    return f"{WORDS[kind]}{few}. The check {_CHECK[exit_status(kind)]}."


def headlines(judgement: Judgement) -> Iterator[str]:
    """A line for each condition."""
    several = len({each.condition["model"] for each in judgement.findings}) > 1
    for first, *_ in by_condition(judgement):
        name = f"{first.condition['model']}, " * several + condition_name(first.condition)
        yield f"Verdict on {name}, {first.started_at}: {headline(first.verdict)}"
    yield '"adb check" gives the reasons, and says what was not measured.'


def by_condition(judgement: Judgement) -> Iterator[list[Finding]]:
    return (list(each) for _, each in groupby(judgement.findings, lambda one: one.condition))


def name_of(finding: Finding) -> str:
    return f"{finding.metric} ({finding.parser})" if finding.parser else finding.metric


def _page(findings: list[Finding], format: str) -> str:
    condition = findings[0].condition
    heading = [
        model_of(condition),
        f"{condition_name(condition)}, run {condition['run_id']} of {findings[0].started_at}",
    ]
    lines = [{"metric": name_of(f), "status": f.status, "why": f.reason} for f in findings]
    # Every layer of a failed pair has the same cause.
    examples: dict[str, list[str]] = {}
    for finding in findings:
        for example in finding.evidence:
            examples.setdefault(example, []).append(finding.metric)
    notes = [f"{', '.join(metrics)}: {example}" for example, metrics in examples.items()]
    return page(
        format,
        heading,
        lines,
        [
            *notes,
            *setup_notes([condition]),
            *findings[0].notes,
            f"Verdict: {headline(findings[0].verdict)}",
        ],
    )
