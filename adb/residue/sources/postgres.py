"""`--search postgresql://`: rows and statistics, and where the role may, pages and the WAL.

A world's secret can only be in what was written since the run began. So the server leaves out rows
by their `xmin` and pages by their LSN, and the WAL is read from where it then stood.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from adb.errors import InputError
from adb.residue.decoders import Blob, Unread, toast
from adb.residue.sources.base import (
    WINDOW,
    Source,
    SourceContext,
    SourceError,
    missing_extra,
    passwords_of,
    split_url,
)
from adb.schemas.residue import Kind

_OLDEST = 13
_PAGES_AT_ONCE = 4096
_MOST_ROWS_AT_ONCE = 2000
_WAL_OVERLAP = 1 << 15
_WAL_HEADER, _WAL_FIRST_HEADER = 24, 40

_SERVER = """
SELECT
    current_setting('server_version_num')::int,
    split_part(current_setting('server_version'), ' ', 1),
    pg_is_in_recovery(), current_setting('is_superuser')::bool,
    has_function_privilege('pg_read_binary_file(text, bigint, bigint, boolean)', 'EXECUTE'),
    EXISTS (SELECT FROM pg_roles WHERE rolname = 'pg_checkpoint' AND pg_has_role(oid, 'USAGE')),
    (SELECT extnamespace::regnamespace::text FROM pg_extension WHERE extname = 'pageinspect'),
    (SELECT count(*) FROM pg_database WHERE NOT datistemplate AND datname <> current_database()
        AND datname <> 'postgres')
"""
_SETTINGS = """
SELECT name, setting FROM pg_settings WHERE name IN
    ('block_size', 'segment_size', 'wal_block_size', 'wal_segment_size', 'wal_compression')
"""
_START = """
SELECT
    (pg_snapshot_xmin(pg_current_snapshot())::text::numeric % 4294967296)::text,
    (pg_current_wal_insert_lsn() - '0/0')::bigint
"""
_TABLES = """
SELECT
    c.oid, format('%I.%I', nspname, relname),
    CASE
        WHEN relkind = 'f' THEN 'it is a foreign table'
        WHEN NOT (has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT'))
            THEN 'the role lacks SELECT on it, which pg_read_all_data gives'
        WHEN row_security_active(c.oid) THEN 'row security hides rows, without BYPASSRLS'
    END,
    ARRAY(
        SELECT ARRAY[quote_ident(attname), coalesce(base.typname, t.typname)::text,
            coalesce(base.typsend, t.typsend)::text]
        FROM pg_attribute JOIN pg_type t ON t.oid = atttypid
        LEFT JOIN pg_type base ON base.oid = t.typbasetype
        WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum
    )
FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
WHERE relkind IN ('r', 'm', 'f') AND relpersistence <> 't' AND (relkind <> 'm' OR relispopulated)
    AND (nspname NOT IN ('pg_catalog', 'information_schema')
        OR relname = 'pg_largeobject' AND EXISTS (SELECT FROM pg_largeobject_metadata))
ORDER BY 2
"""
_STATISTICS = """
SELECT format('%I.%I.%I', schemaname, tablename, attname),
    concat_ws(' ', most_common_vals::text, histogram_bounds::text, most_common_elems::text)
FROM pg_stats WHERE schemaname NOT IN ('pg_catalog', 'information_schema')
UNION ALL
SELECT format('%I.%I', statistics_schemaname, statistics_name), concat(most_common_vals::text)
FROM pg_stats_ext
"""
# A table, its TOAST table and its indexes.
_RELATIONS = """
SELECT c.oid::regclass::text, c.relkind = 'i', c.relpersistence = 'p',
    pg_relation_filepath(c.oid), pg_relation_size(c.oid)
FROM pg_class c, pg_class own
WHERE own.oid = %s AND c.relkind <> 'f' AND (c.oid IN (own.oid, own.reltoastrelid)
    OR c.oid IN (SELECT indexrelid FROM pg_index WHERE indrelid = own.oid))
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
_READ_FILES = "EXECUTE on pg_read_binary_file(text, bigint, bigint, boolean)"


class _Table(NamedTuple):
    oid: int
    name: str
    why_unreadable: str | None
    # Each one's name, type, and the function that gives its bytes.
    columns: list[list[str]]


class Postgres(Source):
    incremental = True
    lasting: tuple[Kind, ...] = ("wal",)

    def __init__(self, address: str, context: SourceContext) -> None:
        super().__init__(address, context)
        try:
            import psycopg
        except ImportError:
            raise missing_extra("postgres") from None
        url = split_url(address)
        try:
            self._given = psycopg.conninfo.conninfo_to_dict(
                f"postgresql://{address.partition('://')[2]}"
            )
        except psycopg.Error:  # Its message quotes the address.
            raise InputError(
                "Give --search as postgresql://USER:PASSWORD@HOST:PORT/DATABASE, with each sign in "
                "the password percent-encoded."
            ) from None
        self.passwords = passwords_of(url)
        host, port, database = (self._given.get(key, "") for key in ("host", "port", "dbname"))
        self.name = f"postgresql://{host}{f':{port}' * bool(port)}/{database}"

    def open(self) -> None:
        with self._connected() as db:
            number, version, standby, superuser, reads_files, checkpoints, pageinspect, others = (
                db.execute(_SERVER).fetchone()
            )
            if standby or number < _OLDEST * 10_000:
                raise SourceError(f"Name a primary server, of PostgreSQL {_OLDEST} or later.")
            self._settings = dict(db.execute(_SETTINGS).fetchall())
            self._first_xid, self._first_lsn = db.execute(_START).fetchone()
            unreadable = [each for each in self._tables(db) if each.why_unreadable]
            info = db.info
            self.addresses = [f"{info.hostaddr or 'localhost'}:{info.port}"]
        if self.context.checkpoint and not (reads_files and (superuser or checkpoints)):
            raise SourceError(f"--checkpoint needs the role pg_checkpoint, and {_READ_FILES}.")
        self.version = f"PostgreSQL {version}"
        self._wal_read_to = self._first_lsn
        self._reads_files = reads_files
        self._pageinspect = pageinspect if superuser and not self.context.checkpoint else None
        self._describe(unreadable, others)

    def _describe(self, unreadable: list[_Table], other_databases: int) -> None:
        pages = "dead tuples and index files"
        up_to_date = self._pageinspect or self.context.checkpoint
        self.searched = ["live rows", "pg_stats"]
        self.not_searched = [
            f"the table {t.name}, since {t.why_unreadable}" for t in unreadable[:5]
        ]
        if not self._reads_files:
            self.not_searched.append(
                f"dead tuples, index files and the WAL, which need a superuser or {_READ_FILES}"
            )
        else:
            self.searched += [pages + " as last written to disk" * (not up_to_date), "the WAL"]
            if not up_to_date:
                self.not_searched.append(
                    f"{pages} that are only in the server's buffers, which need --checkpoint, or a "
                    "superuser and the extension pageinspect"
                )
            if self._settings["wal_compression"] != "off":
                self.not_searched.append("the WAL's compressed images of whole pages")
        self.not_searched += ["the server's other databases"] * bool(other_databases)
        self.not_searched.append(
            "its log, replicas and backups, unless another --search names them"
        )

    def read(self, everything: bool) -> Iterator[Blob | Unread]:
        import psycopg

        with self._connected() as db:
            if self._reads_files:  # First, since a checkpoint recycles its files.
                yield from self._wal(db)
            if self.context.checkpoint:
                db.execute("CHECKPOINT")
            for table in self._tables(db):
                if table.why_unreadable:
                    yield Unread(f"table {table.name}", table.why_unreadable)
                with suppress(psycopg.errors.UndefinedTable):  # It has been dropped since.
                    if table.columns and not table.why_unreadable:
                        yield from self._rows(db, table, everything)
                    if self._reads_files:
                        yield from self._pages(db, table, everything)
            for column, values in db.execute(_STATISTICS):
                yield Blob("statistics", f"pg_stats, {column}", values.encode())

    def _tables(self, db: Any) -> list[_Table]:
        return [_Table(*row) for row in db.execute(_TABLES)]

    def _rows(self, db: Any, table: _Table, everything: bool) -> Iterator[Blob]:
        cells = ", ".join(_as_bytes(*column) for column in table.columns)
        new = "" if everything else f"WHERE age(xmin) <= age('{self._first_xid}'::xid)"
        with db.transaction(), db.cursor("adb", binary=True) as cursor:
            cursor.execute(f"SELECT {cells} FROM ONLY {table.name} {new}")
            count = 10
            while rows := cursor.fetchmany(count):
                size = 0
                for (name, kind, _), column in zip(
                    table.columns, zip(*rows, strict=True), strict=True
                ):
                    place, values = f"table {table.name}, column {name}", list(filter(None, column))
                    size += sum(map(len, values))
                    if everything and kind != "bytea":  # Decoding each alone costs many times more.
                        yield Blob("live row", place, b"\n".join(values))
                    elif kind == "tsvector":
                        terms = (re.sub(rb"[^\w\x80-\xff]+", b"\0", each) for each in values)
                        yield from (Blob("live row", place, each, form="terms") for each in terms)
                    else:
                        yield from (Blob("live row", place, each) for each in values)
                count = max(
                    1, min(4 * count, _MOST_ROWS_AT_ONCE, len(rows) * 4 * WINDOW // (size + 1))
                )

    def _pages(self, db: Any, table: _Table, everything: bool) -> Iterator[Blob]:
        block, segment = int(self._settings["block_size"]), self._settings["segment_size"]
        page, head = (_FILE_PAGE.format(segment=segment, block=block, size=n) for n in (block, 20))
        if self._pageinspect:
            page = head = f"{self._pageinspect}.get_raw_page(%(name)s, n::int)"
        for name, is_index, is_logged, path, size in db.execute(_RELATIONS, [table.oid]).fetchall():
            kind: Kind = "index" if is_index else "dead tuple"
            place = f"table {table.name}, {f'index {name}' if is_index else 'dead tuples'}"
            since = self._first_lsn if is_logged and not everything else 0
            for first in range(0, (size or 0) // block, _PAGES_AT_ONCE):
                last = min(first + _PAGES_AT_ONCE, size // block) - 1
                given = {"name": name, "path": path, "first": first, "last": last, "since": since}
                found = db.execute(_PAGES.format(page=page, head=head), given, binary=True)
                pages = [each for (each,) in found if each]
                yield from (Blob(kind, place, each) for each in pages)
                for value in () if is_index else toast.values(b"".join(pages), aligned=True):
                    yield Blob(kind, place, value)

    def _wal(self, db: Any) -> Iterator[Blob | Unread]:
        block, segment = (int(self._settings[f"wal_{n}_size"]) for n in ("block", "segment"))
        [end] = db.execute("SELECT (pg_current_wal_lsn() - '0/0')::bigint").fetchone()
        start, before = self._wal_read_to, b""
        while start < end:
            stop = min(end, start - start % WINDOW + WINDOW)
            [data] = db.execute(
                "SELECT pg_read_binary_file("
                "'pg_wal/' || pg_walfile_name('0/1'::pg_lsn + %s::numeric), %s, %s, true)",
                [start - start % segment, start % segment, stop - start],
                binary=True,
            ).fetchone()
            if data is None:
                yield Unread("pg_wal", "a part of it was recycled before it could be read")
            else:
                # A record runs on over the pages' headers.
                records = before + b"".join(
                    data[max(page + header - start, 0) : page + block - start]
                    for page in range(start - start % block, stop, block)
                    for header in [_WAL_HEADER if page % segment else _WAL_FIRST_HEADER]
                )
                for each in (records, *toast.values(records, aligned=False)):
                    yield Blob("wal", "pg_wal", each)
                before = records[-_WAL_OVERLAP:]
            start = stop
        self._wal_read_to = start

    @contextmanager
    def _connected(self) -> Iterator[Any]:
        import psycopg

        limit = str(max(1, round(1000 * self.context.timeout)))
        own: dict[str, Any] = {"connect_timeout": max(2, min(round(self.context.timeout), 30))}
        own |= {"application_name": "adb"} | self._given | {"client_encoding": "UTF8"}
        settings = {"default_transaction_read_only": "on", "statement_timeout": limit}
        settings |= {"search_path": "pg_catalog", "jit": "off"}
        try:
            with psycopg.connect(autocommit=True, prepare_threshold=None, **own) as db:
                for setting in settings.items():
                    db.execute("SELECT pg_catalog.set_config(%s, %s, false)", setting)
                yield db
        except psycopg.errors.QueryCanceled:
            raise SourceError(
                f"A statement took over {self.context.timeout:g} s, or was cancelled. "
                "Raise --timeout."
            ) from None
        except psycopg.DataError as error:  # Its message may quote a row.
            raise SourceError(f"A value could not be read (SQLSTATE {error.sqlstate}).") from None
        except psycopg.Error as error:
            raise SourceError(str(error).partition("\n")[0].rstrip(".") + ".") from None


def _as_bytes(name: str, kind: str, send: str) -> str:
    """A vector is printed with too few digits to be known again."""
    if kind == "bytea":
        return f"{name}::bytea"
    return f"{send}({name})" if kind in ("vector", "halfvec") else f"textsend({name}::text)"
