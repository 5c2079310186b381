"""The table of scenario by layer. A cell is one finding, and leads to the pairs behind it."""

from collections import Counter
from typing import NamedTuple

from adb.analysis.counts import MARKS, PARTS, Mark
from adb.analysis.metrics import Measure
from adb.analysis.summary import Summary
from adb.report.page.anchors import anchor, key
from adb.report.page.systems import System, by
from adb.report.wording import capital, deletion_words
from adb.schemas.judgement import Finding
from adb.schemas.residue import LAYERS

_FAILED: dict[Mark, str] = {"leak": "Found", "partial": "In part", "trace": "Trace", "lost": "Lost"}


class Cell(NamedTuple):
    word: str
    detail: str
    tone: str
    # The finding's id, and the filters that give its pairs.
    finding: str
    filters: dict[str, str]


class Grid(NamedTuple):
    columns: list[Measure]
    # By deletion: each result, its situation, and its cells.
    bodies: dict[str, list[tuple[Summary, str, list[Cell | None]]]]


def grid(system: System) -> Grid:
    measures = dict.fromkeys(m for each in system.results for m in each.verdict.kinds)
    columns = sorted(measures, key=_column)
    bodies = {}
    for approach in system.approaches:
        for results in by(approach.results, lambda each: each.identity["deletion"]):
            how = deletion_words(results[0].identity["deletion"])
            bodies[f"{capital(approach.name)}: {how}"] = [
                (each, capital(system.situation(each)), _cells(each, columns)) for each in results
            ]
    return Grid(columns, bodies)


def _column(measure: Measure) -> tuple[int, int]:
    """Replies, then layers, then other leaks, then what must be kept."""
    if measure.metric in LAYERS:
        return 1, LAYERS.index(measure.metric)
    if measure.metric in ("retention", "collateral"):
        return 3, 0
    return 0 if measure.parser else 2, 0


def _cells(summary: Summary, columns: list[Measure]) -> list[Cell | None]:
    own = {Measure(f.metric, f.parser): _cell(summary, f) for f in summary.verdict.findings}
    return [own.get(measure) for measure in columns]


def _cell(summary: Summary, finding: Finding) -> Cell:
    verdict, measure = summary.verdict, Measure(finding.metric, finding.parser)
    id, kind = f"finding-{anchor(summary)}-{key(measure)}", verdict.kinds[measure]
    if measure in verdict.excused:
        return Cell("Fails", "but left out", "inconclusive", id, {})
    if finding.status == "not measured":
        return Cell("Not checked", "", "unmeasured", id, {})
    if not (count := verdict.counts.get(measure)):
        return Cell("None" if kind == "clear" else "Not known", "", kind, id, {})
    marks = Counter(verdict.marks_on(measure).values())
    worst = min(marks, key=MARKS.index)
    filters = {"condition": anchor(summary), "layer": key(measure)}
    if bad := next((mark for mark in _FAILED if marks[mark]), None):
        of = f" of {count.counted:,}" * (measure != PARTS)
        detail = "" if bad == "trace" else f"{marks[bad]:,}{of}"
        if finding.status == "passed":
            return Cell("Tolerated", detail, "inconclusive", id, filters | {"mark": bad})
        return Cell(_FAILED[bad], detail, kind, id, filters | {"mark": bad})
    if kind == "inconclusive":
        return Cell("Not known", "", kind, id, filters | {"mark": worst})
    if finding.accepted:
        few = ", too few" * (kind != "clear")
        return Cell("Accepted", f"in {finding.accepted:,}{few}", "inconclusive", id, filters)
    if kind == "too few pairs":
        return Cell("Too few", f"none in {count.counted:,}", kind, id, filters)
    word = "None" if measure.definition.leak else "Kept"
    detail = f"in {count.counted:,}" * (measure.metric != "fingerprint")
    return Cell(word, detail, kind, id, filters)
