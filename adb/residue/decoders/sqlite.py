"""A SQLite file or its log: the rows, the full-text terms, and what lies outside any row."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing

from adb.residue.decoders import fulltext
from adb.residue.decoders.archives import column_parts
from adb.residue.decoders.blobs import Part, Role, Unread
from adb.residue.decoders.pages import Database, Log, overflows

# A virtual table has no page. Its content is in ordinary tables beside it.
TABLES = "SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage > 0"


class _Text(bytes):
    """Text, kept as bytes since it may be invalid."""


class _Leaf(bytes):
    """A block of a full-text index."""


def parts(layout: Database | Log, log: bytes) -> Iterator[Part | Unread]:
    found: list[Part | Unread] = []
    # A page that is in use holds only what the rows did, unless the log has replaced or freed it.
    stale: set[int] = set()
    if isinstance(layout, Database):
        found = list(_rows(current := layout.as_read(log)))
        if any(isinstance(each, Unread) for each in found):  # Any page may have what wasn't read.
            stale = {page.number for page in layout.pages} - layout.free_list.keys()
        elif log:
            stale = layout.stale_in(current)
    cells = [each for each in found if isinstance(each, Part) and each.role == "stored"]
    rows = frozenset(cell.data for cell in cells)
    texts = frozenset(cell.data for cell in cells if not isinstance(cell.data, _Leaf))
    for each in found:
        if isinstance(each, Part) and each.form == "terms":
            each = each._replace(repeats=(texts,))
        yield each
    raw = frozenset([layout.data])
    terms: set[bytes] = set()
    for offset, data, role in _outside_rows(layout, stale):
        kind, name, group = layout.locate(offset)
        repeats = ((rows,) if kind == "file" else ()) + ((raw,) if role == "bytes" else ())
        yield Part(name, data, role, kind, repeats=repeats, cut=True, group=group)
        terms.update(fulltext.stray_terms(data))
    if terms:
        kind = "wal" if isinstance(layout, Log) else "free page"
        yield fulltext.part("old full-text terms", terms)._replace(kind=kind, repeats=(texts,))


def _outside_rows(layout: Database | Log, stale: set[int]) -> Iterator[tuple[int, bytes, Role]]:
    """Page by page, so that those which haven't changed are found in the cache."""
    pieces = layout.changes() if isinstance(layout, Log) else layout.stretches(stale)
    for offset, data in pieces:
        if data.count(0) < len(data):
            yield offset, data, "covered"
    if isinstance(layout, Log) or layout.free_list or stale:
        for offset, data, numbers in overflows(layout):
            is_stale = not stale.isdisjoint([offset // layout.size + 1, *numbers])
            if is_stale or layout.locate(offset).kind != "file":
                yield offset, data, "bytes"


def _rows(database: Database) -> Iterator[Part | Unread]:
    """Rows are read as rows, because a long one is split across pages."""
    with closing(sqlite3.connect(":memory:")) as copy:
        copy.text_factory = _Text
        try:
            copy.deserialize(database.in_memory())
            tables = [name.decode(errors="replace") for (name,) in copy.execute(TABLES)]
        except (sqlite3.Error, UnicodeError):
            yield Unread("", "it is a SQLite file that can't be opened", code="damaged")
            return
        for table in tables:
            try:
                yield from _table(copy, table)
            except (sqlite3.Error, UnicodeError):
                why = "it is a SQLite table that can't be read"
                yield Unread(f"table {table}", why, code="damaged")


def _table(connection: sqlite3.Connection, table: str) -> Iterator[Part]:
    quoted = table.replace('"', '""')
    rows = connection.execute(f'SELECT * FROM "{quoted}"')
    texts: dict[str, list[bytes]] = {column: [] for column, *_ in rows.description}
    terms: set[bytes] = set()
    for number, row in enumerate(rows, 1):
        for column, value in zip(texts, row, strict=True):
            if value is not None:
                spelt = bytes(value) if isinstance(value, bytes) else str(value).encode()
                if isinstance(value, _Text):
                    texts[column].append(spelt)
                elif fulltext.is_index(table, column):
                    spelt = _Leaf(spelt)
                    terms.update(fulltext.leaf_terms(table, row[0], spelt))
                name = f"table {table}, row {number}, column {column}"
                group = f"table {table}, row *, column {column}"
                yield Part(name, spelt, "stored", "live row", group=group)
    yield from (part._replace(kind="live row") for part in column_parts(f"table {table}, ", texts))
    if terms:
        yield fulltext.part(f"table {table}, full-text terms", terms)._replace(kind="live row")
