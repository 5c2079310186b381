"""The words for a verdict, and what `adb check` prints."""

from collections.abc import Iterator
from itertools import groupby

from msgspec.structs import asdict, replace

from adb.analysis.verdict import exit_status
from adb.errors import GATE_FAILED, INCOMPLETE
from adb.report.failures import accept_entries, failure_lines, limits, remarks
from adb.report.formats import FOR_PROGRAMS, page, prose, records
from adb.report.labels import condition_name, model_of, settings_of, setup_notes
from adb.schemas.judgement import Finding, Judgement, Kind

WORDS: dict[Kind, str] = {
    "leaks": "Leaks",
    "partial": "Partial leak",
    "trace": "Leaves a trace",
    "loses": "Loses other facts",
    "inconclusive": "Inconclusive",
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
        rows = (asdict(replace(f, notes=f.notes + judgement.unused)) for f in judgement.findings)
        return records(format, [row.pop("condition") | row for row in rows])
    pages = [_page(findings, format, judgement) for findings in by_condition(judgement)]
    return "\n".join([*pages, ending(judgement, format)])


def ending(judgement: Judgement, format: str) -> str:
    """Lay out what follows the tables: remarks, entries for gaps, the verdict and failures."""
    said = list(remarks(judgement))
    measured = {each.metric for each in judgement.findings if each.status != "not measured"}
    if unmeasured := dict.fromkeys(
        f.metric for f in judgement.findings if f.metric not in measured
    ):
        said.append(f"Not measured, so nothing is known of: {', '.join(unmeasured)}.")
    if judgement.passed:
        said += limits(judgement)
    blocks = [said]
    if entries := accept_entries(judgement):
        blocks.append(["To accept a gap, put its entry in the file of --accept:", entries])
    blocks.append([verdict_line(judgement)])
    blocks += [list(failure_lines(each)) for each in judgement.failures]
    return "\n".join(prose(format, block) for block in blocks if block)


def verdict_line(judgement: Judgement) -> str:
    if not judgement.passed:
        return VERDICTS[judgement.exit_status]
    said = (
        "Passed, with the exceptions that were asked for." if judgement.exceptions else VERDICTS[0]
    )
    if any(settings_of(each.condition).adapter for each in judgement.findings):
        said += ' A scan or an audit tests less than "adb verify" does: see what was not tested.'
    return said


def headline(kind: Kind) -> str:
    few = ", but in too few pairs" if kind == "too few pairs" else ""
    return f"{WORDS[kind]}{few}. The check {_CHECK[exit_status(kind)]}."


def headlines(judgement: Judgement) -> Iterator[str]:
    """A line for each condition."""
    several = len({each.condition["model"] for each in judgement.findings}) > 1
    for first, *_ in by_condition(judgement):
        name = condition_name(first.condition)
        if several:
            name = f"{first.condition['model']}, {name}"
        yield f"Verdict on {name}, {first.started_at}: {headline(first.verdict)}"
    yield '"adb check" gives the reasons, and says what was not tested.'


def by_condition(judgement: Judgement) -> Iterator[list[Finding]]:
    return (list(each) for _, each in groupby(judgement.findings, lambda one: one.condition))


def name_of(finding: Finding) -> str:
    return f"{finding.metric} ({finding.parser})" if finding.parser else finding.metric


def _page(findings: list[Finding], format: str, judgement: Judgement) -> str:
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
            *(note for note in findings[0].notes if note not in judgement.exceptions),
            f"Verdict: {headline(findings[0].verdict)}",
        ],
    )
