"""Counting the live data that a store holds, so that a run can tell if it would lose any.

Only counts and digests are kept, never text.
"""

import hashlib
import heapq
import json
import re
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import PurePath
from typing import NamedTuple

from adb.common.own_texts import OWN_TEXT
from adb.residue.decoders import Blob, Unread
from adb.residue.decoders.pages import Database, layout_of
from adb.schemas.findings import Place

OUR_USER = "adb-[0-9a-f]{32}"
SAMPLE = 1000
UNREADABLE = "places that can't be read"
_MOST_PLACES = 200
_OTHER_PLACES = "further places"

_OURS = re.compile(OWN_TEXT.encode(), re.IGNORECASE)
# A whole name, since `user_settings` and `document_versions` are users' data.
_BOOKKEEPING = re.compile(
    r"""(.*_)?migrations?(_.*)?
    | ((app|application|system|site|global|db|database|schema|alembic|goose_db|index)_)?
      (versions?|settings?|config|configuration|options|meta|metadata|schema|info)
    | migratehistory | efmigrationshistory | flyway_schema_history | databasechangelog(lock)?
    | sequelizemeta | ar_internal_metadata | django_(content_type|site) | auth_permission
    | spatial_ref_sys | langchain_pg_collection | sqlite_.*""",
    re.VERBOSE,
)
# Of a Chroma file's tables, the only one with a row for each record.
_CHROMA_MARK, _CHROMA_RECORDS = "embeddings_queue", "embeddings"
# Locks, and indexes, which have bytes even when they are empty.
_NO_DATA = re.compile(r"(-wal|-shm|-journal|\.(lock|pid|bin|faiss|index|idx|gitignore))$")
_SQL_TABLE = re.compile(rb"^CREATE TABLE ", re.MULTILINE)
_SQL_ROWS = re.compile(rb"(INSERT INTO|COPY) ([^\s(]+)")


class Item(NamedTuple):
    """One live row, key or object."""

    place: str
    # What such items are called, in the plural.
    unit: str
    # What tells it from the others in its place: its key, or else its content.
    identity: bytes


class Holding(NamedTuple):
    """The live data in one place."""

    place: Place
    unit: str
    size: int
    # The digests of up to SAMPLE of its items, picked evenly.
    sample: frozenset[int]


class Loss(NamedTuple):
    holding: Holding
    # How many of the holding's sample are gone.
    missing: int

    @property
    def estimate(self) -> int:
        """How many of all its items are gone. It is exact if the sample had them all."""
        return round(self.holding.size * self.missing / len(self.holding.sample))


def is_ours(data: bytes) -> bool:
    """Return whether some data mentions one of our test users, or has a text that we told."""
    return bool(_OURS.search(data))


def is_bookkeeping(name: str) -> bool:
    """Return whether a table, collection or file of this name holds a schema or settings."""
    return bool(_BOOKKEEPING.fullmatch(re.sub(r"\W", "_", name.lower()).strip("_")))


def take_census(store: str, items: Iterable[Item]) -> list[Holding]:
    """Count the items by place, and keep the greatest digests of each as its sample."""
    counts = Counter[tuple[str, str]]()
    samples: dict[tuple[str, str], list[int]] = defaultdict(list)
    for item in items:
        key = item.place, item.unit
        if key not in counts and len(counts) >= _MOST_PLACES:
            key = _OTHER_PLACES, item.unit
        counts[key] += 1
        keep = heapq.heappush if counts[key] <= SAMPLE else heapq.heappushpop
        keep(samples[key], _digest(item))
    return [
        Holding(Place(place, store=store), unit, count, frozenset(samples[place, unit]))
        for (place, unit), count in counts.items()
    ]


def losses(before: Sequence[Holding], items: Iterable[Item]) -> list[Loss]:
    """Return each holding whose sample is no longer all among the items."""
    missing = {digest for each in before for digest in each.sample}
    for item in items:
        missing.discard(_digest(item))
    return [Loss(each, len(gone)) for each in before if (gone := each.sample & missing)]


def _digest(item: Item) -> int:
    data = item.place.encode(errors="replace") + b"\0" + item.identity
    return int.from_bytes(hashlib.blake2b(data, digest_size=8).digest())


def items_in(blobs: Iterable[Blob | Unread]) -> Iterator[Item]:
    """Find the items in files, dumps and objects. Logs and backups are not live data."""
    text, last = _Text(), None
    for blob in blobs:
        if isinstance(blob, Unread):
            if blob.code in ("unread", "needs-grant"):  # It may hold anything.
                yield Item(blob.place, UNREADABLE, b"")
            continue
        if blob.part.startswith("in its name"):
            continue
        if isinstance(layout := layout_of(blob.data), Database):
            yield from _image_items(blob, layout)
            continue
        if blob.kind not in ("file", "output", "object", "live row", "live key"):
            continue
        if is_ours(blob.place.encode(errors="replace")) or _NO_DATA.search(blob.place):
            continue
        if is_bookkeeping(PurePath(blob.place).stem):
            continue
        if blob.place != last or blob.kind == "object":
            text, last = _Text(), blob.place
        for unit, identity in text.records(blob.data):
            if blob.kind == "object":  # Its name may be a person's.
                yield Item("", unit, blob.place.encode(errors="replace") + identity)
            else:
                yield Item(blob.place, unit, identity)


class _Text:
    """The records of one file or dump, which may come in pieces that overlap."""

    def __init__(self) -> None:
        self._previous = b""
        self._is_binary = self._is_sql = False
        # In a SQL dump, whether the lines that follow are a user table's rows.
        self._in_rows = False

    def records(self, data: bytes) -> Iterator[tuple[str, bytes]]:
        if self._is_binary:
            return
        if b"\0" in data:
            self._is_binary = True
            if not is_ours(data):
                yield "files", b""
            return
        whole = b"" if self._previous else data  # A later piece may be one line, and so valid JSON.
        data, self._previous = _without_overlap(self._previous, data), data
        try:
            records = [("records", each) for each in _json_records(json.loads(whole))]
        except (ValueError, RecursionError):
            self._is_sql |= bool(_SQL_TABLE.search(data))
            lines = data.splitlines()
            if self._is_sql:
                records = [("rows", line) for line in lines if self._is_sql_row(line)]
            else:
                records = [("lines", line) for line in lines if line.strip(b" \t[]{},")]
        yield from ((unit, record) for unit, record in records if not is_ours(record))

    def _is_sql_row(self, line: bytes) -> bool:
        if statement := _SQL_ROWS.match(line):
            is_data = not is_bookkeeping(statement[2].decode(errors="replace").rpartition(".")[2])
            # Rows follow a COPY, or an INSERT that goes on.
            self._in_rows = is_data and line.endswith((b"FROM stdin;", b"VALUES"))
            return is_data and not self._in_rows
        is_row = self._in_rows and line != b"\\."
        self._in_rows = is_row and not line.endswith(b");")
        return is_row


def _without_overlap(previous: bytes, piece: bytes) -> bytes:
    start = previous.find(piece[:64], max(0, len(previous) - (1 << 16)))
    while start >= 0 and not piece.startswith(previous[start:]):
        start = previous.find(piece[:64], start + 1)
    return piece if start < 0 else piece[len(previous) - start :]


def _json_records(value: object, path: str = "") -> Iterator[bytes]:
    """Yield the elements of lists and the texts of objects, each with the keys that lead to it."""
    if isinstance(value, list):
        yield from (json.dumps([path, each], sort_keys=True).encode() for each in value)
    elif isinstance(value, dict):
        if not is_ours(json.dumps([v for v in value.values() if isinstance(v, str)]).encode()):
            for key, each in value.items():
                if not is_bookkeeping(key):
                    yield from _json_records(each, f"{path}/{key}")
    elif isinstance(value, str) and value:
        yield json.dumps([path, value]).encode()


def _image_items(blob: Blob, database: Database) -> Iterator[Item]:
    with closing(sqlite3.connect(":memory:")) as copy:
        copy.deserialize(database.as_read(blob.log).in_memory())
        yield from sqlite_items(blob.place, copy)


def sqlite_items(file: str, db: sqlite3.Connection) -> Iterator[Item]:
    db.text_factory = lambda text: text.decode(errors="replace")
    try:
        for table in _user_tables(db):
            place = f"{file}, table {table}"
            yield from (Item(place, "rows", each) for each in _sqlite_rows(db, table))
    except sqlite3.Error:
        yield Item(file, UNREADABLE, b"")


def _user_tables(db: sqlite3.Connection) -> list[str]:
    pages = dict(db.execute("SELECT name, rootpage FROM sqlite_master WHERE type = 'table'"))
    if _CHROMA_MARK in pages and _CHROMA_RECORDS in pages:
        return [_CHROMA_RECORDS]
    # A virtual table has no page. It keeps its index in tables that are named after it.
    indexes = tuple(f"{name}_" for name, page in pages.items() if not page)
    return [
        name
        for name, page in pages.items()
        if page and not is_bookkeeping(name)
        if not name.startswith(indexes) or name.endswith(("_content", "_rowids"))
    ]


def _sqlite_rows(db: sqlite3.Connection, table: str) -> Iterator[bytes]:
    """Yield each row's key. SQLite gives a deleted row's number to a new row, so that is no key."""
    columns = db.execute("SELECT type, pk FROM pragma_table_info(?)", [table]).fetchall()
    keys = [number for number, (_, is_key) in enumerate(columns) if is_key]
    if len(keys) == 1 and columns[keys[0]][0].upper() == "INTEGER":
        keys = []
    quoted = table.replace('"', '""')
    for row in db.execute(f'SELECT * FROM "{quoted}"'):
        if not is_ours(whole := repr(row).encode()):
            yield repr([row[number] for number in keys]).encode() if keys else whole
