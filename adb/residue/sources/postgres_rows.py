"""What a query can read in one PostgreSQL database. The catalog says what there is to read."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, groupby
from operator import itemgetter
from typing import Any, Literal, NamedTuple

from adb.common.own_texts import OWN_TEXT
from adb.residue.decoders import Blob, Unread
from adb.residue.sources.base import WINDOW, batched
from adb.residue.sources.census import UNREADABLE, Item, is_bookkeeping
from adb.residue.sources.postgres_session import Session

LARGE_OBJECTS = "table pg_catalog.pg_largeobject"
_MOST_ROWS_AT_ONCE = 5000
_LARGEST_OBJECT = 100_000_000
_MOST_DIMENSIONS = 16_000

# Each column comes with the function that gives its bytes, which a domain has from its base type,
# and with those of all the types that are nested in it.
_TABLES = """
WITH RECURSIVE tables AS (
    SELECT * FROM pg_class WHERE relkind IN ('r', 'm', 'f') AND oid >= 16384
        AND relpersistence <> 't' AND (relkind <> 'm' OR relispopulated)
), nested(type, inside) AS (
    SELECT atttypid, atttypid FROM pg_attribute JOIN tables ON oid = attrelid AND attnum > 0
    UNION
    SELECT type, unnest(ARRAY[typbasetype, typelem]
        || ARRAY(SELECT atttypid FROM pg_attribute WHERE attrelid = typrelid AND attnum > 0))
    FROM nested JOIN pg_type ON oid = inside
), types AS (
    SELECT type, array_agg(typsend::text) AS sends FROM nested JOIN pg_type ON oid = inside
    GROUP BY 1
)
SELECT
    format('%I.%I', nspname, relname), relname,
    (SELECT srvname FROM pg_foreign_table JOIN pg_foreign_server s ON s.oid = ftserver
        WHERE ftrelid = c.oid),
    has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT'),
    row_security_active(c.oid), relam = (SELECT oid FROM pg_am WHERE amname = 'heap'),
    ARRAY(SELECT quote_ident(attname) FROM pg_index JOIN pg_attribute
        ON attrelid = indrelid AND attnum = ANY(indkey) WHERE indrelid = c.oid AND indisprimary),
    (SELECT json_agg(json_build_array(quote_ident(attname), typsend::text, sends) ORDER BY attnum)
        FROM pg_attribute JOIN pg_type t ON t.oid = atttypid JOIN types ON type = atttypid
        WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped)
FROM tables c JOIN pg_namespace n ON n.oid = relnamespace ORDER BY 1
"""
# Names, comments, labels and functions' bodies. These catalogs have an object's id first, and
# what the server came with has a low one. Those that hold credentials are left alone.
_CATALOGS = """
SELECT relname, first.attname, string_agg(quote_ident(a.attname), ', ')
FROM pg_class c
JOIN pg_attribute first ON first.attrelid = c.oid AND attnum = 1 AND atttypid = 'oid'::regtype
JOIN pg_attribute a ON a.attrelid = c.oid AND a.atttypid IN ('text'::regtype, 'name'::regtype)
WHERE relnamespace = 'pg_catalog'::regnamespace AND relkind = 'r' AND NOT relisshared
    AND has_table_privilege(c.oid, 'SELECT')
GROUP BY 1, 2
"""
_STATISTICS = """
SELECT format('%I.%I.%I', schemaname, tablename, attname),
    concat_ws(' ', most_common_vals::text, histogram_bounds::text, most_common_elems::text)
FROM pg_stats WHERE schemaname NOT IN ('pg_catalog', 'information_schema')
"""
# The views of these show only what the role owns.
_EXTENDED_STATISTICS = """
SELECT format('%s.%I', stxnamespace::regnamespace, stxname), concat_ws(' ',
    (SELECT string_agg(i.values::text, ' ') FROM pg_mcv_list_items(stxdmcv) i), {expressions})
FROM pg_statistic_ext s JOIN pg_statistic_ext_data ON stxoid = s.oid
"""
_BESIDE_TABLES = """
SELECT
    EXISTS (SELECT FROM pg_largeobject_metadata), has_table_privilege('pg_largeobject', 'SELECT'),
    EXISTS (SELECT FROM pg_statistic_ext), has_table_privilege('pg_statistic_ext_data', 'SELECT'),
    EXISTS (SELECT FROM pg_index WHERE indexprs IS NOT NULL
        AND NOT has_table_privilege(indexrelid, 'SELECT')),
    EXISTS (SELECT FROM pg_class WHERE relpersistence = 't' AND relkind = 'r')
"""
_CHUNKS = """
SELECT loid, data FROM pg_largeobject
WHERE loid IN (SELECT loid FROM pg_largeobject WHERE {new}) ORDER BY loid, pageno
"""


class _Table(NamedTuple):
    name: str
    short_name: str
    foreign_server: str | None
    may_select: bool
    hides_rows: bool
    is_heap: bool
    key: list[str]
    columns: list[tuple[str, str, list[str]]] | None


class _Cell(NamedTuple):
    """One way of reading a column, as bytes."""

    column: str
    expression: str
    holds: Literal["values", "vectors", "lexemes"] = "values"


class Rows:
    def __init__(self, session: Session, amount: Counter[str], since: str | None = None) -> None:
        """With `since`, a transaction's id, only what was written from then on is read."""
        self._session, self._amount, self._since = session, amount, since
        self._new = f"age(xmin) <= age('{since}'::xid)" if since else "true"

    def read(self) -> Iterator[Blob | Unread]:
        import psycopg

        for table in self._tables():
            place = f"table {table.name}"
            if table.foreign_server:
                why = f"it is a foreign table of {table.foreign_server}"
                yield Unread(place, why, code="held-elsewhere")
            elif not table.may_select:
                yield Unread(place, self._grant(table.name), code="needs-grant")
            else:
                if table.hides_rows:
                    grant = f"ALTER ROLE {self._session.access.role} BYPASSRLS;"
                    yield Unread(place, grant, code="needs-grant")
                with suppress(psycopg.errors.UndefinedTable):  # It has been dropped since.
                    yield from self._table(table, place)
        yield from self._catalogs()
        yield from self._beside_tables()

    def items(self) -> Iterator[Item]:
        """Yield a digest of each row's primary key, or of the row if it has none."""
        import psycopg

        for table in self._tables():
            if table.foreign_server or is_bookkeeping(table.short_name):
                continue
            place, whole = f"table {table.name}", "ROW(t.*)::text"
            key = f"ROW({', '.join(table.key)})::text" if table.key else whole
            query = (
                f"SELECT sha256(textsend({key})) FROM ONLY {table.name} t "
                f"WHERE {whole} !~* '{OWN_TEXT}'"
            )
            if table.may_select and not table.hides_rows:
                with suppress(psycopg.errors.UndefinedTable):
                    for rows in self._fetch(query):
                        yield from (Item(place, "rows", digest) for (digest,) in rows)
            else:  # It may hold anything.
                yield Item(place, UNREADABLE, b"")
        for rows in self._fetch("SELECT oidsend(oid) FROM pg_largeobject_metadata"):
            yield from (Item(LARGE_OBJECTS, "large objects", oid) for (oid,) in rows)

    def _tables(self) -> list[_Table]:
        return [_Table(*row) for row in self._session.all(_TABLES)]

    def _table(self, table: _Table, place: str) -> Iterator[Blob | Unread]:
        cells = []
        for name, send, nested in table.columns or ():
            cells += _cells(name, send, nested)
            if "record_send" in nested and any(s.endswith("sparsevec_send") for s in nested):
                yield Unread(place, "it has a sparse vector in a composite", part=f"column {name}")
        if not cells:
            return
        # Another access method may have no xmin.
        query = (
            f"SELECT {', '.join(cell.expression for cell in cells)} FROM ONLY {table.name} "
            f"WHERE {self._new if table.is_heap else 'true'}"
        )
        for rows in self._fetch(query):
            self._amount["rows"] += len(rows)
            for cell, column in zip(cells, zip(*rows, strict=True), strict=True):
                part, values = f"column {cell.column}", filter(None, column)
                if cell.holds == "lexemes":
                    for value in values:
                        yield Blob("live row", place, terms_of(value), form="terms", part=part)
                elif self._since:  # A value that is alone is recognised in the next pass.
                    yield from (Blob("live row", place, each, part=part) for each in values)
                elif cell.holds == "vectors":
                    yield Blob("live row", place, b"".join(values), part=part)
                else:
                    yield from batched("live row", place, part, values)

    def _catalogs(self) -> Iterator[Blob]:
        query = " UNION ALL ".join(
            f"SELECT '{name}'::text, textsend(concat_ws(' ', {columns})) FROM {name} "
            f"WHERE {first} >= 16384 AND {self._new}"
            for name, first, columns in self._session.all(_CATALOGS)
        )
        for name, rows in groupby(chain.from_iterable(self._fetch(query)), itemgetter(0)):
            yield from batched("live row", f"table pg_catalog.{name}", "", map(itemgetter(1), rows))

    def _beside_tables(self) -> Iterator[Blob | Unread]:
        session = self._session
        [(has_objects, reads_objects, has_extended, reads_extended, hidden, has_temporary)] = (
            session.all(_BESIDE_TABLES)
        )
        if has_objects and reads_objects:
            yield from self._large_objects()
        elif has_objects:
            yield Unread(LARGE_OBJECTS, self._grant("pg_largeobject"), code="needs-grant")
        statistics = session.all(_STATISTICS)
        if has_extended and reads_extended:
            expressions = "stxdexpr::text" if session.access.number >= 140_000 else "''"
            statistics += session.all(_EXTENDED_STATISTICS.format(expressions=expressions))
        if hidden or (has_extended and not reads_extended):
            yield Unread("pg_stats", self._grant("pg_statistic_ext_data"), code="needs-grant")
        for part, values in statistics:
            yield Blob("statistics", "pg_stats", values.encode(), part=part)
        if has_temporary:
            why = "only the session that made one can read it"
            yield Unread("temporary tables", why, code="server-internals")

    def _large_objects(self) -> Iterator[Blob | Unread]:
        """Yield each object whole, since a row holds only 2 kB of it."""
        chunks = chain.from_iterable(self._fetch(_CHUNKS.format(new=self._new)))
        for oid, own in groupby(chunks, itemgetter(0)):
            self._amount["large objects"] += 1
            data = bytearray()
            for _, chunk in own:
                data += chunk
                if len(data) > _LARGEST_OBJECT:
                    why = f"it holds over {_LARGEST_OBJECT:,} bytes"
                    yield Unread(LARGE_OBJECTS, why, part=f"object {oid}")
                    break
            yield Blob("live row", LARGE_OBJECTS, bytes(data), part="column data")

    def _fetch(self, query: str) -> Iterator[list[Any]]:
        """Yield the rows of a query, a few megabytes at a time."""
        with self._session.transaction() as db, db.cursor("adb", binary=True) as cursor:
            cursor.execute(query)
            count = 10
            while rows := cursor.fetchmany(count):
                size = sum(len(c) for row in rows[::10] for c in row if isinstance(c, bytes)) * 10
                yield rows
                if len(rows) < count:
                    return
                count = max(1, min(4 * count, _MOST_ROWS_AT_ONCE, count * 4 * WINDOW // (size + 1)))

    def _grant(self, table: str) -> str:
        access = self._session.access
        if access.number >= 140_000:
            return f"GRANT pg_read_all_data TO {access.role};"
        return f"GRANT SELECT ON {table} TO {access.role};"


def terms_of(lexemes: bytes) -> bytes:
    """Return the words of a tsvector's lexemes, as the data of a blob of terms."""
    return re.sub(rb"[^\w\x80-\xff]+", b"\0", lexemes)


def _cells(name: str, send: str, nested: list[str]) -> list[_Cell]:
    """Choose how to read a column. As text, bytes are hex and a vector has too few digits."""
    text = _Cell(name, f"textsend({name}::text)")
    sparse = next((each for each in nested if each.endswith("sparsevec_send")), None)
    binary = {each.rpartition(".")[2] for each in nested}
    match send.rpartition(".")[2]:
        case "byteasend":
            return [_Cell(name, f"{name}::bytea")]
        case "tsvectorsend":
            words = f"textsend(array_to_string(tsvector_to_array({name}), ' '))"
            return [_Cell(name, words, "lexemes")]
        case "vector_send" | "halfvec_send":
            return [_Cell(name, f"{send}({name})", "vectors")]
        case "sparsevec_send":
            return [_Cell(name, _dense(name, send), "vectors")]
        case "array_send" if sparse and "record_send" not in nested:
            each = f"SELECT string_agg({_dense('e', sparse)}, '') FROM unnest({name}) e"
            return [_Cell(name, f"({each})", "vectors")]
        case "array_send" | "record_send" if binary & {"byteasend", "vector_send", "halfvec_send"}:
            return [text, _Cell(name, f"{send}({name})")]
    return [text]


def _dense(value: str, send: str) -> str:
    """Return SQL for a sparse vector's bytes, with its zeros if a vector can be that long."""
    schema = send.removesuffix("sparsevec_send")
    return (
        f"CASE WHEN split_part({value}::text, '/', 2)::int <= {_MOST_DIMENSIONS} "
        f"THEN {schema}vector_send({value}::{schema}vector) ELSE {send}({value}) END"
    )
