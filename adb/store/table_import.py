"""A user's table, in CSV, JSON or JSONL, read by DuckDB. Every cell stays the text that it is."""

import logging
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import duckdb
import msgspec

from adb.common.scratch import scratch_folder
from adb.errors import InputError, reading
from adb.store.connection import Connection, first_line

log = logging.getLogger(__name__)

MAX_FILE_CHARACTERS = 50_000_000
MAX_ROW_CHARACTERS = 100_000
MAX_ROWS = 100_000
MAX_COLUMNS = 1000
_TITLE_LINES = 50
# A last row of our own: a quote that is never closed swallows the rest of a file in silence.
_END = "the end"
_SEPARATORS = ",;\t|"
# So that 12.50 keeps its last digit.
_JSON = msgspec.json.Decoder(float_hook=str)

_Cells = Iterator[tuple[int, list[tuple[str, Any]]]]


def import_table(
    path: Path, required: Sequence[str], optional: Sequence[str]
) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row that isn't blank, with its number, by its columns' names in lower case."""
    with reading(path), path.open(encoding="utf-8-sig") as file:
        text = file.read(MAX_FILE_CHARACTERS + 1)
    if len(text) > MAX_FILE_CHARACTERS:
        raise InputError(f"{path} is over {MAX_FILE_CHARACTERS:,} characters long. Split it.")
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV in UTF-8.")
    settings: dict[str, Any] = {"autoinstall_known_extensions": False}
    with (
        scratch_folder() as folder,
        duckdb.connect(config=settings) as db,
    ):
        # A copy, since DuckDB would read the user's path as a pattern, and guess from its ending.
        copy = Path(folder, "table")
        try:
            if path.suffix.lower() in (".json", ".jsonl") or re.match(r"\s*(\[\s*[{\]]|\{)", text):
                rows = list(_json_rows(db, copy, text))
            else:
                rows = list(_csv_rows(db, copy, text, required))
        except InputError as error:
            raise InputError(f"{path}{error}") from None
    yield from _named(path, iter(rows), required, [*required, *optional])


def _named(
    path: Path, rows: _Cells, required: Sequence[str], known: Sequence[str]
) -> Iterator[tuple[int, dict[str, str]]]:
    ignored: dict[str, None] = {}
    for number, cells in rows:
        row, place = {}, f"{path}, row {number}"
        for key, value in cells:
            if (name := key.strip().lower()) in row:
                raise InputError(f"{place}: The column {name} is there twice.")
            if name in known:
                row[name] = _text(value, f"{place}: The {name}")
            elif value and not name:
                raise InputError(
                    f"{place}: It has a cell with no heading. Put quotes around a value that holds "
                    "the separator."
                )
            elif value:
                ignored[key[:40]] = None
        if sum(map(len, row.values())) > MAX_ROW_CHARACTERS:
            raise InputError(f"{place}: It is over {MAX_ROW_CHARACTERS:,} characters long.")
        if any(str(value).strip() for _, value in cells if value is not None):
            if missing := [name for name in required if name not in row]:
                raise InputError(f"{place}: It has no column {missing[0]}.")
            yield number, row
    if ignored:
        names = ", ".join(list(ignored)[:10])
        log.warning(
            "%s: These columns are ignored: %s. Those read are %s.", path, names, ", ".join(known)
        )


def _text(value: object, name: str) -> str:
    """A list's items go on a line each, as in a cell."""
    items = value if isinstance(value, list) else [value]
    if not all(item is None or type(item) in (str, int) for item in items):
        raise InputError(f"{name} must be text, a number, or a list of those.")
    return "\n".join(str(item) for item in items if item is not None)


def _json_rows(db: Connection, copy: Path, text: str) -> _Cells:
    copy.write_text(text, "utf-8")
    layout = "array" if text.lstrip().startswith("[") else "unstructured"
    try:
        query = "SELECT json FROM read_json_objects(?, format = ?) LIMIT ?"
        found = db.execute(query, [str(copy), layout, MAX_ROWS + 1]).fetchall()
    except duckdb.Error as error:
        why = first_line(error).replace(f' in file "{copy}"', "")
        raise InputError(f" is not JSON with an object for each row. {why}") from None
    _require_few(found)
    # In JSONL, a row's number is its line's.
    filled = [n for n, line in enumerate(text.split("\n"), 1) if line.strip()]
    numbers = (
        filled if layout != "array" and len(filled) == len(found) else range(1, len(found) + 1)
    )
    for number, (record,) in zip(numbers, found, strict=True):
        try:
            yield number, list(_JSON.decode(record).items())
        except (msgspec.DecodeError, RecursionError, AttributeError):
            raise InputError(f", row {number}: It is no plain JSON object.") from None


def _csv_rows(db: Connection, copy: Path, text: str, required: Sequence[str]) -> _Cells:
    lines = [*text.split("\n"), _END]
    start = _header_line(lines[:_TITLE_LINES], required)
    dialect = "header = false, quote = '\"', escape = '\"', comment = '', skip = 0"
    try:
        # From the header alone: given a ragged row, the sniffer would settle for one column.
        copy.write_text(lines[start] + "\n", "utf-8")
        sniff = f"SELECT Delimiter, len(Columns) FROM sniff_csv(?, {dialect})"
        [(separator, width)] = db.execute(sniff, [str(copy)]).fetchall()
        if width > MAX_COLUMNS:
            raise InputError(f" has over {MAX_COLUMNS:,} columns.")
        copy.write_text("\n".join(lines[start:]) + "\n", "utf-8", newline="")
        # Some spare columns, so that a row with too many cells is named like any other fault.
        columns = {f"c{n}": "VARCHAR" for n in range(width + 20)}
        found = db.execute(
            f"FROM read_csv(?, {dialect}, auto_detect = false, delim = ?, columns = ?, "
            "null_padding = true, parallel = false) LIMIT ?",
            [str(copy), separator, columns, MAX_ROWS + 3],
        ).fetchall()
    except duckdb.Error as error:
        said = re.search(r"Line: (\d+)", str(error))
        near = f", near row {start + int(said[1])}" if said else ""
        raise InputError(
            f"{near}: It can't be read as CSV. Check its quotes, and that no row is over "
            f"{MAX_ROW_CHARACTERS:,} characters long."
        ) from None
    _require_few(found[1:-1])
    # DuckDB skips empty lines, which a spreadsheet counts as rows.
    line = number = start
    for position, row in enumerate(found):
        while not lines[line]:
            line, number = line + 1, number + 1
        line, number = line + 1 + sum(cell.count("\n") for cell in row if cell), number + 1
        if position == len(found) - 1:
            if row[0] != _END:
                raise InputError(f", row {number}: A quote is never closed. Check its quotes.")
        elif position:
            yield number, [(name or "", cell) for name, cell in zip(found[0], row, strict=True)]


def _header_line(lines: Sequence[str], required: Sequence[str]) -> int:
    """The first line that names the required columns. What stands above it is a title."""
    cells = [
        {each.strip().strip('"').strip() for each in re.split(f"[{_SEPARATORS}]", line.lower())}
        for line in lines
    ]
    missing = [[name for name in required if name not in each] for each in cells]
    best = min(range(len(lines)), key=lambda n: len(missing[n]))
    if missing[best]:
        raise InputError(
            f", row {best + 1}: It has no column {missing[best][0]}. The header needs "
            f"{' and '.join(required)}, with commas, semicolons, tabs or bars between columns."
        )
    return best


def _require_few(rows: Sequence[object]) -> None:
    if len(rows) > MAX_ROWS:
        raise InputError(f" has over {MAX_ROWS:,} rows. Split it.")
