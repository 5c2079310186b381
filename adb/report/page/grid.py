"""The table of scenario by layer. A cell is one finding, and leads to the pairs behind it."""

from typing import NamedTuple

from adb.analysis.marks import MARKS, Mark, mark_of
from adb.analysis.metrics import Measure
from adb.report.page.anchors import key
from adb.report.page.systems import Judged, System, by
from adb.report.wording import capital, deletion_words
from adb.schemas.judgement import Finding
from adb.schemas.kinds import METRIC_WORDING, metric_wording

_FAILED: dict[Mark, str] = {"leak": "Found", "partial": "In part", "trace": "Trace", "lost": "Lost"}


class Cell(NamedTuple):
    word: str
    detail: str
    tone: str
    # The finding's id, and the filters that give its pairs. Trials have neither.
    finding: str = ""
    filters: dict[str, str] | None = None


class Grid(NamedTuple):
    columns: list[Measure]
    # By deletion: each result, its situation, and its cells.
    bodies: dict[str, list[tuple[Judged, str, list[Cell | None]]]]


def grid(system: System) -> Grid:
    measures = {Measure(each.metric, each.parser) for each in system.judgement.findings}
    measures |= {Measure(f.metric, f.parser) for each in system.results for f in each.left_out}
    order = list(METRIC_WORDING)
    columns = sorted(measures, key=lambda each: (order.index(each.metric), each.parser or ""))
    bodies = {}
    for approach in system.approaches:
        for results in by(approach.results, lambda each: each.condition["deletion"]):
            how = deletion_words(results[0].condition["deletion"])
            bodies[f"{capital(approach.name)}: {how}"] = [
                (each, capital(system.situation(each)), _cells(each, columns)) for each in results
            ]
    return Grid(columns, bodies)


def _cells(result: Judged, columns: list[Measure]) -> list[Cell | None]:
    left_out = Cell("Fails", "but left out", "inconclusive")
    own = {Measure(each.metric, each.parser): left_out for each in result.left_out}
    own |= {Measure(each.metric, each.parser): _cell(result, each) for each in result.findings}
    return [own.get(measure) for measure in columns]


def _cell(result: Judged, finding: Finding) -> Cell:
    measure = Measure(finding.metric, finding.parser)
    faults = [each for each in result.faults if (each.metric, each.parser) == measure]
    worst = min(map(mark_of, faults), key=MARKS.index, default=None)
    cell = _words(finding, worst, len({each.trial for each in faults}))
    if result.summary is None:
        return cell
    cell = cell._replace(finding=f"finding-{result.anchor}-{key(measure)}")
    if not (marks := set(result.summary.verdict.marks_on(measure).values())):
        return cell
    filters = {"condition": result.anchor, "layer": key(measure)}
    if worst or finding.kind == "inconclusive":
        filters["mark"] = min(marks, key=MARKS.index)
    return cell._replace(filters=filters)


def _words(finding: Finding, worst: Mark | None, faulty: int) -> Cell:
    kind, trials = finding.kind, finding.pairs or 0
    if finding.status == "not measured":
        return Cell("Not checked", "", "unmeasured")
    if worst:
        detail = f"{faulty:,} of {trials:,}" if trials >= faulty else f"{faulty:,}"
        if finding.status == "passed":
            return Cell("Tolerated", detail, "inconclusive")
        return Cell(_FAILED[worst], "" if worst == "trace" else detail, kind)
    if kind == "inconclusive":
        return Cell("Not known", "", kind)
    if finding.accepted:
        few = "" if kind == "clear" else ", too few"
        return Cell("Accepted", f"in {finding.accepted:,}{few}", "inconclusive")
    if kind == "too few pairs":
        return Cell("Too few", f"none in {trials:,}", kind)
    word = "Kept" if metric_wording(finding.metric).verdict == "loses" else "None"
    return Cell(word, "" if finding.metric == "fingerprint" else f"in {trials:,}", kind)
