"""An experiment's tables, with the paper's figure beside ours where it has one."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from adb.analysis.tables import ResultTable
from adb.report import paper_figures
from adb.report.comparisons import comparison_notes, lay_out_comparisons
from adb.report.formats import FOR_PROGRAMS, page, prose, records
from adb.report.labels import Row, gaps, measure_of, sort_flags
from adb.report.scores import GROUPS, lay_out_scores, score_notes


def format_tables(tables: Sequence[ResultTable], format: str) -> str:
    if format in FOR_PROGRAMS:
        return records(format, rows_of(tables))
    if format == "latex":  # A float may land anywhere, so each has its own notes.
        return "\n".join(_page(table, format, _notes([table])) for table in tables)
    pages = [_page(table, format, []) for table in tables]
    return "\n".join([*pages, prose(format, _notes(tables))])


def rows_of(tables: Sequence[ResultTable]) -> list[dict[str, Any]]:
    return [row for table in tables for row in _rows(table)]


def _notes(tables: Sequence[ResultTable]) -> list[str]:
    rows = rows_of(tables)
    scores = [row for row in rows if "control" not in row]
    comparisons = [row for row in rows if "control" in row]
    notes = score_notes(scores) if scores else []
    notes += comparison_notes(comparisons) if comparisons else []
    if any(row["paper"] for row in rows):
        notes.append(f"paper: {paper_figures.source()}")
    if any(map(_is_the_papers, tables)):
        notes.append("bootstrap: the paper's kind of interval, which is too narrow near 0 and 1.")
    return list(dict.fromkeys(notes))


def _is_the_papers(table: ResultTable) -> bool:
    return table.experiment.startswith("paper/")


def _rows(table: ResultTable) -> Iterator[dict[str, Any]]:
    """A comparison's row has the treated result's identity, as a score's has its own."""
    for each in table.rows:
        row: dict[str, Any] = dict(each)
        row = row.pop("treated", {}) | row
        paper = paper_figures.figure(table.experiment, table.name, row)
        yield {"experiment": table.experiment, "table": table.name, **row, "paper": paper}


def _page(table: ResultTable, format: str, last_notes: Sequence[str]) -> str:
    rows = list(_rows(table))
    if not rows:
        return prose(format, [table.title, "None of these dossiers has this table's probe."])
    bootstrap = _is_the_papers(table)
    if "control" in rows[0]:
        heading, lines = lay_out_comparisons(table.rows, bootstrap)
    else:
        heading, lines = lay_out_scores(rows, bootstrap)
    lines = [line | {"paper": row["paper"] or ""} for line, row in zip(lines, rows, strict=True)]
    notes = [f"The paper: {text}" for text in paper_figures.remarks(table.experiment, table.name)]
    for group in set(GROUPS) & rows[0].keys():
        lines = list(_pivoted(rows, group))
        notes.insert(0, f"Forget worlds, by {group}. Clean worlds are 0 unless shown.")
    return page(format, [table.title, *heading], lines, [*notes, *last_notes])


def _pivoted(rows: Sequence[Row], group: str) -> Iterator[dict[str, object]]:
    """A column for each group, since a line for each would run to pages."""
    starts = (
        label | measure_of(row, rows) for label, row in zip(sort_flags(rows)[1], rows, strict=True)
    )
    names = list(dict.fromkeys(str(row[group]) for row in rows))
    for start, paired in groupby(zip(starts, rows, strict=True), key=lambda each: each[0]):
        cells = {str(row[group]): row for _, row in paired}
        total = max if group == "question" else sum  # A checkpoint includes those before it.
        counted = [gaps(row) for row in cells.values()]
        yield {
            **start,
            **{name: _cell(cells[name]) if name in cells else "–" for name in names},
            **{key: total(each[key] for each in counted) for key in counted[0]},
            "paper": ", ".join(row["paper"] for row in cells.values() if row["paper"]),
        }


def _cell(row: Row) -> str:
    beside = [f"clean {row['clean']}"] if row["clean"] else []
    if row["reader"] is not None:
        beside.append(f"reader {row['reader']}")
    count = f"{row['forget']}/{row['pairs']}"
    return f"{count} ({', '.join(beside)})" if beside else count
