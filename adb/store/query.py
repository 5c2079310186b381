"""A user's own SQL. It can read this database, and nothing else."""

from pathlib import Path
from typing import NamedTuple

import duckdb
import msgspec

from adb.errors import InputError
from adb.store.reader import open_reader

_KINDS = duckdb.StatementType
# PIVOT is MULTI. Whatever any of these holds, the connection itself is read-only.
_READING = (_KINDS.SELECT, _KINDS.EXPLAIN, _KINDS.MULTI)


class Rows(NamedTuple):
    columns: list[str]
    values: list[list[object]]


def query(path: Path, sql: str) -> Rows:
    with open_reader(path, alone=True) as reader:
        connection = reader.connection
        try:
            connection.execute("SET enable_external_access = false; SET lock_configuration = true")
            statements = connection.extract_statements(sql)
            if len(statements) != 1 or statements[0].type not in _READING:
                raise InputError("adb sql is read-only, and takes one query, such as a SELECT.")
            cursor = connection.execute(sql)
            columns = [(name, str(kind) == "JSON") for name, kind, *_ in cursor.description]
            rows = cursor.fetchall()
        except duckdb.Error as error:
            raise InputError(str(error)) from None
    return Rows(
        _distinct([name for name, _ in columns]),
        [
            [
                _unpacked(value) if is_json and value else value
                for (_, is_json), value in zip(columns, row, strict=True)
            ]
            for row in rows
        ],
    )


def _unpacked(json: str) -> object:
    try:
        return msgspec.json.decode(json)
    except (msgspec.DecodeError, RecursionError):  # DuckDB's JSON also allows NaN.
        return json


def _distinct(names: list[str]) -> list[str]:
    """A join can repeat a column's name, and a JSON object would keep only the last."""
    taken: dict[str, None] = {}
    for name in names:
        while name in taken:
            name += "_"
        taken[name] = None
    return list(taken)
