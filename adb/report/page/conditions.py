"""The table that a researcher's page opens on. Each line is a row of `adb score`."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from adb.analysis.metrics import Measure
from adb.analysis.summary import Summary
from adb.common import defaults
from adb.config import DEFAULT
from adb.report import paper_figures
from adb.report.labels import difference, flags_of
from adb.report.naming import settings_in
from adb.report.page.anchors import key
from adb.report.wording import measure_name
from adb.schemas.score import Score

_OFFICIAL = Measure("R", "official")
_DEFAULTS = {"split": defaults.SPLIT} | {
    name: getattr(DEFAULT, name) for name in ("memory", "deletion", "policy", "contract")
}
_DOUBTS = {
    "cut-off": "replies cut off",
    "unscored": "pairs unscored",
    "no-control": "pairs unscored",
    "contaminated": "pairs contaminated",
}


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


class Main(NamedTuple):
    line: Line
    # The same settings under other deletions.
    others: list[Line]
    measure: str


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
    has_paper = any(line.paper for line in lines)
    return Table(lines, measures, paper_figures.source() if has_paper else "")


def _lines(summary: Summary) -> Iterator[Line]:
    measures = [Measure(row["metric"], row["parser"]) for row in summary.rows]
    main = _OFFICIAL if _OFFICIAL in measures else summary.headline
    for measure, row in zip(measures, summary.rows, strict=True):
        cells = difference(row, {"forget": row["forget"], "clean": row["clean"]})
        paper = paper_figures.beside(flags_of(summary.identity), *measure) or ""
        yield Line(summary, row, key(measure), measure == main, cells, paper, _why(summary))


def _why(summary: Summary) -> str:
    verdict = summary.verdict
    if verdict.kind == "inconclusive":
        codes = (gap.code for gap in verdict.judgement.gaps)
        return ", ".join(dict.fromkeys(_DOUBTS.get(code, "not all was seen") for code in codes))
    failed = (each for each in verdict.findings.values() if each.status == "failed")
    return ", ".join(dict.fromkeys(each.metric for each in failed))


def main_result(summaries: Sequence[Summary]) -> Main:
    """Return the first of these on its main measure, beside its control and its other deletions."""
    first = summaries[0]
    line = next(each for each in _lines(first) if each.main)
    same = settings_in(first) | {"deletion": ""}
    others = [
        other
        for each in summaries[1:]
        if settings_in(each) | {"deletion": ""} == same
        and each.identity["deletion"] != first.identity["deletion"]
        for other in _lines(each)
        if other.measure == line.measure and other.row["pairs"]
    ]
    return Main(line, others[:2], measure_name(Measure(line.row["metric"], line.row["parser"])))


def by_importance(summary: Summary) -> tuple[int, int, bool]:
    """The largest run comes first, and of those the one that is nearest to the defaults."""
    flags = flags_of(summary.identity)
    unusual = sum(value != _DEFAULTS.get(name) for name, value in flags.items())
    has_figure = bool(paper_figures.beside(flags, *_OFFICIAL))
    return -len(summary.result.planned.positions), unusual, not has_figure
