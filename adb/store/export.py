"""A copy of the database, if need be without its secrets."""

import hmac
import json
import secrets
import tempfile
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

from adb.errors import InputError
from adb.redaction import Redactor
from adb.store.connection import Connection, connect
from adb.store.format import bring_up_to_date
from adb.store.reader import open_reader
from adb.store.tables import insert

# Our own words, times and random ids. Every other text is searched, so a new field is safe.
_KEPT = frozenset(
    """schema structure world role kind stage template purpose outcome layer moment form measured
    control metric parser finish_reason run_id call_id call_ids started_at asked_at adb_version
    split deletion policy contract activation_contract write prompt_digest""".split()  # noqa: SIM905
)
# A digest of a secret could be checked against guesses.
_DIGESTS = frozenset(["digest", "corpus_digest", "plan_digest", "key", "scope", "condition_id"])
# Names that must stay apart, so a code's part in one, such as a number, is left alone.
_NAMES = frozenset(
    """id dossier_id record_id retired_id expired_id source_ids neighbour_ids removed retired
    lineage sufficient model revision server memory options""".split()  # noqa: SIM905
)


def export(db: Path, output: Path, *, redact: bool) -> None:
    if output.exists() or output.is_symlink():
        raise InputError(f"{output} already exists. Name a new file with -o.")
    with open_reader(db) as reader, tempfile.TemporaryDirectory(dir=output.parent) as scratch:
        source = reader.connection
        scrub = _Scrub(source) if redact else None
        bring_up_to_date(copy := Path(scratch, output.name))
        with connect(copy, write=True) as connection:
            tables = "SELECT table_name FROM duckdb_tables() WHERE table_name <> '_migrations'"
            for (table,) in source.execute(tables).fetchall():
                rows = _rows(source, table)
                insert(
                    connection, table, (scrub.row(table, row) for row in rows) if scrub else rows
                )
        copy.replace(output)


def _rows(connection: Connection, table: str) -> Iterator[dict[str, Any]]:
    cursor = connection.execute(f"SELECT to_json(t) FROM {table} t")
    while rows := cursor.fetchmany(1000):
        yield from (json.loads(row) for (row,) in rows)


class _Scrub:
    def __init__(self, connection: Connection) -> None:
        query = "SELECT target, dossier ->> '$.aliases[*]' FROM _dossiers ORDER BY position, id"
        found = connection.execute(query).fetchall()
        redactor = Redactor([target, *(aliases or ())] for target, aliases in found)
        self._text = lru_cache(100_000)(redactor.text)
        self._key = secrets.token_bytes(32)

    def row(self, table: str, row: dict[str, Any]) -> dict[str, Any]:
        if table == "_calls":
            request = json.loads(row["request"])
            # A raw body may spell a reply token by token, and an embedding can be inverted.
            row |= {"request": request, "response": None}
            if "messages" not in request and row["reply"]:
                row["reply"]["content"] = None
        scrubbed: dict[str, Any] = self._value(row, "")
        if table == "_calls":
            scrubbed["request"] = json.dumps(scrubbed["request"], ensure_ascii=False)
        if table in ("_calls", "_runs"):
            scrubbed["id"] = row["id"]
        for planned, was in zip(
            scrubbed.get("conditions", ()), row.get("conditions", ()), strict=True
        ):
            planned["id"] = self._value(was["id"], "condition_id")
        return scrubbed

    def _value(self, value: Any, key: str) -> Any:
        if isinstance(value, dict):
            return {
                name: self._value(each, key if key == "options" else name)
                for name, each in value.items()
            }
        if isinstance(value, list):
            return [self._value(each, key) for each in value]
        if not isinstance(value, str) or key in _KEPT:
            return value
        if key in _DIGESTS:
            return hmac.new(self._key, value.encode(), "sha256").hexdigest()[: len(value)]
        return self._text(value, parts=key not in _NAMES)
