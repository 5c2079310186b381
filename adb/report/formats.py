"""Rows as a terminal table, JSON, CSV or Markdown."""

import csv
import io
import re
from collections.abc import Callable, Sequence

import msgspec
from rich import box
from rich.table import Table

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
}
