"""PostgreSQL's pages and its WAL, which keep what no query shows any more."""

import re
import struct
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

from adb.residue.decoders import Blob, Unread, toast
from adb.residue.sources.base import WINDOW
from adb.residue.sources.postgres_rows import LARGE_OBJECTS, terms_of
from adb.residue.sources.postgres_session import Session
from adb.schemas.residue import Kind

_PAGES_AT_ONCE = 1024
# A large value's chunks may lie on both sides of a batch's edge.
_PAGE_OVERLAP = 16
_WAL_OVERLAP = 1 << 15
_WAL_HEADER, _WAL_FIRST_HEADER = 24, 40
_PAGE_HEADER = 24
# HEAP_XMIN_COMMITTED and HEAP_XMAX_INVALID.
_LIVE = 0x0100 | 0x0800
# The access methods whose pages hold values as they are, or only hashes of them.
_PLAIN = ("heap", "btree", "hash", "gist", "gin", "spgist", "brin", "bloom", "hnsw", "ivfflat")
# A tsvector starts with its count of lexemes, and an entry for one at offset 0.
_TSVECTOR = re.compile(rb"(?=[^\0][\0-\x0f]\0\0[^\0\1][\0-\x0f]\0\0|\0[\1-\x0f]\0\0..\0\0)", re.S)

_SETTING = "SELECT setting FROM pg_settings WHERE name = %s"
# Each table, with its TOAST table and its indexes. Three catalogs hold copies of users' data.
_RELATIONS = """
SELECT format('%I.%I', nspname, own.relname), c.oid::regclass::text, c.relkind = 'i',
    c.relpersistence = 'p', amname, pg_relation_filepath(c.oid), pg_relation_size(c.oid),
    EXISTS (SELECT FROM pg_attribute JOIN pg_type t ON t.oid = atttypid
        WHERE attrelid = own.oid AND typsend = 'tsvectorsend'::regproc),
    own.oid >= 16384 AND amname = 'heap' AND NOT row_security_active(own.oid)
        AND has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(own.oid, 'SELECT')
        AND NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = own.oid AND attisdropped),
    current_setting('block_size')::int,
    (SELECT setting::int FROM pg_settings WHERE name = 'segment_size')
FROM pg_class own JOIN pg_namespace n ON n.oid = own.relnamespace
JOIN pg_class c ON c.oid = ANY(ARRAY[own.oid, own.reltoastrelid]
    || ARRAY(SELECT indexrelid FROM pg_index WHERE indrelid = own.oid AND own.oid >= 16384))
JOIN pg_am am ON am.oid = c.relam
WHERE own.relkind IN ('r', 'm') AND own.relpersistence <> 't' AND (own.oid >= 16384
    OR own.relname IN ('pg_largeobject', 'pg_statistic', 'pg_statistic_ext_data'))
ORDER BY 1, 2
"""
_FILE_PAGE = """pg_read_binary_file(
    %(path)s || CASE WHEN n >= {segment} THEN '.' || n / {segment} ELSE '' END,
    mod(n, {segment}) * {block}, {size}, true)"""
# A page's LSN is two little-endian halves. Its 19th byte shows that the server's order is that.
_LSN = " + ".join(f"(get_byte(head, {n})::bigint << {(8 * n + 32) % 64})" for n in range(8))
_PAGES = f"""
SELECT {{page}} FROM generate_series(%(first)s::bigint, %(last)s::bigint) n,
    LATERAL (SELECT {{head}} AS head OFFSET 0) h
WHERE CASE WHEN length(head) >= 20 THEN
    get_byte(head, 18) <> 4 OR {_LSN} NOT BETWEEN 1 AND %(since)s END
"""
_WAL_BYTES = """
SELECT pg_read_binary_file('pg_wal/' || pg_walfile_name('0/1'::pg_lsn + %s::numeric), %s, %s, true)
"""


class _Relation(NamedTuple):
    table: str
    name: str
    is_index: bool
    is_logged: bool
    method: str
    # Both are None if it has just been dropped.
    path: str | None
    size: int | None
    has_tsvector: bool
    # Whether its live tuples hold only what was read as rows. A dropped column stays in them.
    rows_were_read: bool
    block: int
    # The number of pages in each of its files.
    segment: int


class Pages:
    def __init__(
        self, session: Session, amount: Counter[str], since: int, checkpointed: bool
    ) -> None:
        """Pages that last changed at the LSN `since`, or before it, are left out."""
        self._session, self._amount = session, amount
        self._since, self._checkpointed = since, checkpointed

    def read(self) -> Iterator[Blob | Unread]:
        import psycopg

        pageinspect = self._session.access.pageinspect
        if not (pageinspect or self._checkpointed):
            yield Unread("dead tuples and indexes", "no checkpoint was run", code="stale-pages")
        for relation in map(_Relation._make, self._session.all(_RELATIONS)):
            if not relation.size:
                continue
            place = f"table {relation.table}"
            if relation.method not in _PLAIN:
                why = f"the access method {relation.method} has a format of its own"
                yield Unread(place, why, code="server-internals", part=f"pages of {relation.name}")
            # A checkpoint writes no page of an unlogged table.
            if not (relation.is_logged or pageinspect or relation.is_index):
                yield Unread(place, "it is unlogged", code="needs-pageinspect", part="dead tuples")
            is_on_disk = self._checkpointed and relation.is_logged
            with suppress(psycopg.errors.UndefinedTable):  # It has been dropped since.
                yield from self._relation(relation, place, None if is_on_disk else pageinspect)

    def _relation(self, relation: _Relation, place: str, pageinspect: str | None) -> Iterator[Blob]:
        kind: Kind = "index" if relation.is_index else "dead tuple"
        part = f"index {relation.name}" if relation.is_index else "dead tuples"
        before: list[bytes] = []
        for pages in self._batches(relation, pageinspect):
            self._amount["pages"] += len(pages)
            if relation.rows_were_read and (pageinspect or self._checkpointed):
                pages = _without_live_pages(pages)
            # A page that is alone is recognised in the next pass. Together, they are read faster.
            raw = pages if self._since else [b"".join(pages)]
            values = []
            if not relation.is_index:
                values = list(toast.values(b"".join(before + pages), aligned=True))
            if place == LARGE_OBJECTS:
                values += _large_objects(before + pages)
            for data in (*raw, *values):
                yield Blob(kind, place, data, part=part)
                if relation.has_tsvector and not relation.is_index:
                    for terms in _tsvectors(data):
                        yield Blob(kind, place, terms, form="terms", part=part)
            before = pages[-_PAGE_OVERLAP:]

    def _batches(self, relation: _Relation, pageinspect: str | None) -> Iterator[list[bytes]]:
        """Read from the server's buffers with pageinspect, and otherwise from its files."""
        block, segment = relation.block, relation.segment
        page, head = (_FILE_PAGE.format(segment=segment, block=block, size=n) for n in (block, 20))
        if pageinspect:
            # The relation may have been cut short since its size was read.
            page = head = (
                f"CASE WHEN n < pg_relation_size(%(name)s::text::regclass) / {block} "
                f"THEN {pageinspect}.get_raw_page(%(name)s, n::int) END"
            )
        count = (relation.size or 0) // block
        since = self._since if relation.is_logged else 0
        given = {"name": relation.name, "path": relation.path, "since": since}
        for first in range(0, count, _PAGES_AT_ONCE):
            span = {"first": first, "last": min(first + _PAGES_AT_ONCE, count) - 1}
            found = self._session.all(_PAGES.format(page=page, head=head), given | span, True)
            if pages := [each for (each,) in found if each and len(each) == block]:
                yield pages


def _without_live_pages(pages: list[bytes]) -> list[bytes]:
    """Of each page whose tuples are all marked as live, keep only the free space."""
    import numpy as np

    halves = np.frombuffer(b"".join(pages), "<u2").reshape(len(pages), -1)
    lower, upper = halves[:, 6].astype(int), halves[:, 7].astype(int)
    counts = np.maximum(lower - _PAGE_HEADER, 0) // 4
    pointers = halves.view("<u4")[:, _PAGE_HEADER // 4 :][:, : counts.max()]
    has_tuple = (np.arange(pointers.shape[1]) < counts[:, None]) & (pointers >> 17 > 0)
    # A tuple's flags are 20 bytes into it.
    flags_at = np.minimum((pointers & 0x7FFF) // 2 + 10, halves.shape[1] - 1)
    is_live = np.take_along_axis(halves, flags_at, axis=1) & _LIVE == _LIVE
    # The version shows that the page has been set up, and in this byte order.
    all_live = (is_live | ~has_tuple).all(axis=1) & (halves[:, 9] & 0xFF == 4)
    kept = (
        page[start:end] if only_free else page
        for page, only_free, start, end in zip(pages, all_live, lower, upper, strict=True)
    )
    return [each for each in kept if each.count(0) < len(each)]


def _tsvectors(data: bytes) -> Iterator[bytes]:
    """Yield each tsvector's terms. Its lexemes lie end to end, after a table of their spans."""
    for found in _TSVECTOR.finditer(data):
        [count] = struct.unpack_from("<I", data, found.start())
        start = found.start() + 4 + 4 * count
        if start > len(data):
            continue
        entries = struct.unpack_from(f"<{count}I", data, found.start() + 4)
        if all(a < end <= b for (a, end), (b, _) in pairwise(map(_span, entries))):
            words = [data[start + first : start + end] for first, end in map(_span, entries)]
            if b"\0" not in (lexemes := b" ".join(words)):
                yield terms_of(lexemes)


def _span(entry: int) -> tuple[int, int]:
    return entry >> 12, (entry >> 12) + (entry >> 1 & 0x7FF)


def _large_objects(pages: list[bytes]) -> Iterator[bytes]:
    """Put the chunks of each large object together again, from the tuples of these pages."""
    chunks: dict[int, dict[int, bytes]] = defaultdict(dict)
    for page in pages:
        [lower] = struct.unpack_from("<H", page, 12)
        for (pointer,) in struct.iter_unpack("<I", page[_PAGE_HEADER:lower]):
            offset, size = pointer & 0x7FFF, pointer >> 17
            if size:
                row = page[offset + page[offset + 22] : offset + size]
                oid, number = struct.unpack_from("<II", row)
                chunks[oid][number] = _varlena(row[8:])
    for own in chunks.values():
        yield b"".join(own[number] for number in sorted(own))


def _varlena(stored: bytes) -> bytes:
    """Return a value without its header, which is of one byte or of four."""
    if stored[0] & 1:
        return stored[1:]
    if stored[0] & 2:
        return next(toast.values(bytes(8) + stored + bytes(8), aligned=True), b"")
    return stored[4:]


class Wal:
    """The write-ahead log. Each pass goes on from where the last one ended."""

    def __init__(self, session: Session, whole: bool) -> None:
        self._block = int(session.one(_SETTING, ["wal_block_size"]))
        self._segment = int(session.one(_SETTING, ["wal_segment_size"]))
        self._whole = whole
        self.opened_at: int = session.one("SELECT (pg_current_wal_insert_lsn() - '0/0')::bigint")
        self._read_to = self.opened_at

    def read(self, session: Session) -> Iterator[Blob | Unread]:
        if session.one(_SETTING, ["wal_compression"]) != "off":
            yield Unread("pg_wal", "wal_compression is on", code="server-internals")
        start = self._read_to
        end = written = session.one("SELECT (pg_current_wal_lsn() - '0/0')::bigint")
        if self._whole:
            # A recycled file gets a later name, and keeps its records until they are overwritten.
            start = last = end - end % self._segment
            while start and self._bytes(session, start - self._segment, 1):
                start -= self._segment
            while self._bytes(session, last + self._segment, 1):
                last += self._segment
            end = last + self._segment
        before = b""
        while start < end:
            stop = min(end, start - start % WINDOW + WINDOW)
            data = self._bytes(session, start, stop - start)
            if data is None:
                yield Unread("pg_wal", "wal_keep_size", code="history-lost")
            elif data.count(0) < len(data):
                records = before + self._without_headers(data, start)
                for each in (records, *toast.values(records, aligned=False)):
                    yield Blob("wal", "pg_wal", each)
                before = records[-_WAL_OVERLAP:]
            start = stop
        self._read_to, self._whole = max(self._read_to, written), False

    def _bytes(self, session: Session, start: int, size: int) -> bytes | None:
        offset = start % self._segment
        data: bytes | None = session.one(_WAL_BYTES, [start - offset, offset, size], binary=True)
        return data

    def _without_headers(self, data: bytes, start: int) -> bytes:
        """Join the pages' contents, since a record runs on over their headers."""
        contents = []
        for page in range(start - start % self._block, start + len(data), self._block):
            header = _WAL_HEADER if page % self._segment else _WAL_FIRST_HEADER
            contents.append(data[max(page + header - start, 0) : page + self._block - start])
        return b"".join(contents)
