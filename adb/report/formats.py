"""Rows as a terminal table, JSON, CSV, Markdown or LaTeX."""

import csv
import io
import re
from collections.abc import Callable, Mapping, Sequence

import msgspec
from rich import box
from rich.table import Table

from adb.report import latex
from adb.report.terminal import printable, render

Grid = Sequence[Sequence[object]]

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_MARKUP = re.compile(r"[\\`*\[\]<>|~&$@#!]|\b_+|_+\b|:(?=//)|(?<=www)\.")


def as_table(columns: Sequence[str], rows: Grid) -> str:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for column in columns:
        table.add_column(printable(column), overflow="fold")
    for row in rows:
        table.add_row(*(printable("NULL" if value is None else _text(value)) for value in row))
    return render(table)


def as_json(columns: Sequence[str], rows: Grid) -> str:
    records = [dict(zip(columns, row, strict=True)) for row in rows]
    return printable(msgspec.json.format(_json(records), indent=2)) + "\n"


def as_csv(columns: Sequence[str], rows: Grid) -> str:
    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\n")
    writer.writerows([_spreadsheet_cell(value) for value in row] for row in [columns, *rows])
    return output.getvalue()


def as_markdown(columns: Sequence[str], rows: Grid) -> str:
    header, *body = ([markdown_text(_text(value)) for value in row] for row in [columns, *rows])
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *body])


def as_latex(
    columns: Sequence[str], rows: Grid, heading: Sequence[str] = (), notes: Sequence[str] = ()
) -> str:
    return latex.table(columns, [[_text(value) for value in row] for row in rows], heading, notes)


def markdown_text(text: str) -> str:
    return _MARKUP.sub(_backslashed, printable(text)).replace("\n", "<br>")


def _backslashed(match: re.Match[str]) -> str:
    return "".join(f"\\{character}" for character in match[0])


def _spreadsheet_cell(value: object) -> str:
    text = printable(_text(value))
    return f"'{text}" if isinstance(value, str) and _FORMULA.match(value) else text


def _text(value: object) -> str:
    if value is None:
        return ""
    return _json(value) if isinstance(value, bool | list | tuple | dict) else str(value)


def _json(value: object) -> str:
    return msgspec.json.Encoder(enc_hook=str, decimal_format="number").encode(value).decode()


FORMATS: dict[str, Callable[[Sequence[str], Grid], str]] = {
    "table": as_table,
    "json": as_json,
    "csv": as_csv,
    "markdown": as_markdown,
    "latex": as_latex,
}
FOR_PROGRAMS = ("json", "csv")
_PROSE = {"table": printable, "markdown": markdown_text, "latex": latex.text}


def records(format: str, rows: Sequence[Mapping[str, object]]) -> str:
    """Dictionaries as one table. A key that a row lacks is null there."""
    columns = list(dict.fromkeys(key for row in rows for key in row))
    return FORMATS[format](columns, [[row.get(key) for key in columns] for row in rows])


def page(
    format: str, heading: Sequence[str], lines: Sequence[Mapping[str, object]], notes: Sequence[str]
) -> str:
    """A table for people, with text above and below it."""
    # A column of zeros or blanks would only push the table past the edge of a terminal.
    columns = dict.fromkeys(key for line in lines for key in line)
    shown = [key for key in columns if any(line.get(key) for line in lines)]
    grid = [[line.get(key, "") for key in shown] for line in lines]
    if format == "latex":
        return as_latex(shown, grid, heading, notes)
    table = FORMATS[format](shown, grid)
    return "\n".join(filter(None, [prose(format, heading), table, prose(format, notes)]))


def prose(format: str, lines: Sequence[str]) -> str:
    gap = "" if format == "table" else "\n"
    return gap.join(f"{_PROSE[format](line)}\n" for line in lines)
