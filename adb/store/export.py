"""`adb export`: the views as files, or a copy of the database."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from adb.common.scratch import scratch_folder
from adb.errors import InputError
from adb.residue.redaction import Redactor
from adb.store.connection import Connection, connect
from adb.store.format import bring_up_to_date
from adb.store.reader import Reader, open_reader
from adb.store.scrub import Scrub
from adb.store.tables import insert

_OPTIONS = {
    "parquet": "FORMAT parquet, COMPRESSION zstd",
    "jsonl": "FORMAT json",
    "csv": "FORMAT csv",
}
# Text that a spreadsheet would run gets a quote before it, and a control character is replaced.
_INERT = (
    r"regexp_replace(regexp_replace({}, '[\x00-\x08\x0b-\x1f\x7f-\x9f]', chr(65533), 'g'), "
    r"'^(\s*[=+\-@]|\t)', '''\1')"
)


def export(db: Path, output: Path, format: str, *, redact: bool) -> None:
    """It appears whole or not at all, and only its owner can read it."""
    empty_folder = format != "duckdb" and output.is_dir() and not any(output.iterdir())
    if output.is_symlink() or (output.exists() and not empty_folder):
        raise InputError(f"{output} already exists. Name a new one with -o.")
    if not output.parent.is_dir():
        raise InputError(f"Can't create {output}: there is no folder {output.parent}.")
    with open_reader(db) as reader, scratch_folder(output.parent) as scratch:
        made = copy = Path(scratch, "copy.duckdb")
        if redact or format == "duckdb":
            _copy(reader, copy, Scrub(Redactor(reader.secrets())) if redact else None)
        if format != "duckdb":
            (made := Path(scratch, "views").absolute()).mkdir(mode=0o700)
            with connect(copy if redact else db) as connection:
                _write_views(connection, made, format)
        made.replace(output)


def _copy(reader: Reader, path: Path, scrub: Scrub | None) -> None:
    bring_up_to_date(path)
    tables = "SELECT table_name FROM duckdb_tables() WHERE table_name <> '_migrations'"
    with connect(path, write=True) as connection:
        for (table,) in reader.connection.execute(tables).fetchall():
            rows = _rows(reader.connection, table)
            insert(connection, table, (scrub.row(table, row) for row in rows) if scrub else rows)


def _rows(connection: Connection, table: str) -> Iterator[dict[str, Any]]:
    cursor = connection.execute(f"SELECT to_json(t) FROM {table} t")
    while rows := cursor.fetchmany(1000):
        yield from (json.loads(row) for (row,) in rows)


def _write_views(connection: Connection, folder: Path, format: str) -> None:
    views = "SELECT view_name FROM duckdb_views() WHERE NOT internal AND view_name[1] <> '_'"
    for (view,) in connection.execute(views).fetchall():
        columns = connection.execute(f"SELECT column_name, column_type FROM (DESCRIBE {view})")
        shown = (
            f"{_cell(name, kind) if format == 'csv' else _quoted(name)} AS {_quoted(name)}"
            for name, kind in columns.fetchall()
        )
        connection.execute(
            f"COPY (SELECT {', '.join(shown)} FROM {view}) TO $file ({_OPTIONS[format]})",
            {"file": str(folder / f"{view}.{format}")},
        )


def _cell(name: str, kind: str) -> str:
    if kind == "VARCHAR":
        return _INERT.format(_quoted(name))
    nested = kind.endswith("]") or kind.startswith("STRUCT")
    return f"to_json({_quoted(name)})" if nested else _quoted(name)


def _quoted(name: str) -> str:
    return f'"{name}"'
