"""The table that a researcher's page opens on. Each line is a row of `adb score`."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from adb.analysis.metrics import Measure
from adb.analysis.summary import Summary
from adb.report import paper_figures
from adb.report.labels import difference, flags_of
from adb.report.page.anchors import key
from adb.schemas.score import Score

_OFFICIAL = Measure("R", "official")


class Line(NamedTuple):
    summary: Summary
    row: Score
    measure: str
    # Whether it stands for its condition until the reader picks a measure.
    main: bool
    cells: Mapping[str, object]
    paper: str
    # What its condition's verdict rests on, in a few words.
    why: str


class Table(NamedTuple):
    lines: list[Line]
    # The name of each, by its key.
    measures: dict[str, str]
    paper: str


def table(summaries: Sequence[Summary]) -> Table:
    lines = [line for each in summaries for line in _lines(each)]
    measures = {
        line.measure: ", ".join(filter(None, [line.row["metric"], line.row["parser"]]))
        for line in lines
    }
    return Table(lines, measures, paper_figures.source() * any(line.paper for line in lines))


def _lines(summary: Summary) -> Iterator[Line]:
    measures = [Measure(row["metric"], row["parser"]) for row in summary.rows]
    main = _OFFICIAL if _OFFICIAL in measures else summary.headline
    for measure, row in zip(measures, summary.rows, strict=True):
        cells = difference(row, {"forget": row["forget"], "clean": row["clean"]})
        paper = paper_figures.beside(flags_of(summary.identity), *measure) or ""
        yield Line(summary, row, key(measure), measure == main, cells, paper, _why(summary))


def _why(summary: Summary) -> str:
    verdict = summary.verdict
    if verdict.kind != "inconclusive":
        return ", ".join(dict.fromkeys(f.metric for f in verdict.findings if f.status == "failed"))
    counts = verdict.counts.values()
    causes = {
        "replies cut off": any(each.cut_off for each in counts),
        "places not searched": any(each.unsearched for each in counts),
        "pairs unscored": any(each.marked("unscored") for each in counts),
        "pairs contaminated": any(each.marked("contaminated") for each in counts),
    }
    return ", ".join(cause for cause, applies in causes.items() if applies)
