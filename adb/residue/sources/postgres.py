"""`--search postgresql://`: rows and statistics, and where the role may, pages and the WAL.

A fresh secret can only be in what was written since the run began. So the server leaves out rows
by their `xmin` and pages by their LSN, and the WAL is read from where it then stood.
"""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import quote

from adb.errors import InputError
from adb.residue.decoders import Blob, Unread
from adb.residue.sources.base import (
    Source,
    SourceContext,
    SourceError,
    missing_extra,
    passwords_of,
    split_url,
)
from adb.residue.sources.census import Item
from adb.residue.sources.postgres_files import Pages, Wal
from adb.residue.sources.postgres_rows import Rows
from adb.residue.sources.postgres_session import READ_FILES, Access, Session
from adb.schemas.residue import Kind

_OLDEST = 13
_EVERY_DATABASE = "*"
# Templates, and what managed servers keep for themselves.
_NOT_THE_USERS = ("template0", "template1", "rdsadmin", "cloudsqladmin", "azure_maintenance")

_FIRST_XID = "SELECT (pg_snapshot_xmin(pg_current_snapshot())::text::numeric % 4294967296)::text"
_DATABASES = """
SELECT datname, quote_ident(datname), datallowconn AND has_database_privilege(oid, 'CONNECT')
FROM pg_database WHERE datname <> current_database() AND datname <> ALL(%s) ORDER BY 1
"""
_HOLDS_DATA = """
SELECT EXISTS (SELECT FROM pg_class WHERE oid >= 16384 AND relkind IN ('r', 'm', 'f'))
    OR pg_relation_size('pg_largeobject') > 0
"""
_LOGS_DATA = """
SELECT current_setting('log_statement') IN ('mod', 'all')
    OR current_setting('log_min_duration_statement') = '0'
"""
_SUBSCRIBERS = """
SELECT slot_name FROM pg_replication_slots
WHERE slot_type = 'logical' AND database = current_database()
"""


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
        self._server = ":".join(str(self._given[k]) for k in ("host", "port") if k in self._given)
        self._database = str(self._given.get("dbname", ""))
        self.name = f"postgresql://{self._server}/{self._database}"
        if self._database == _EVERY_DATABASE:
            self._given["dbname"] = "postgres"
        self._wal: Wal | None = None
        # The server's other databases that have been seen to hold tables.
        self._in_use: set[str] = set()

    def open(self) -> None:
        with self._connected() as session:
            access = session.access
            if access.is_standby or access.number < _OLDEST * 10_000:
                raise SourceError(f"Name a primary server, of PostgreSQL {_OLDEST} or later.")
            if self.context.checkpoint and not (access.reads_files and access.checkpoints):
                raise SourceError(f"--checkpoint needs: {_file_grants(access)}")
            self._first_xid = session.one(_FIRST_XID)
            self.searched = ["live rows", "large objects", "statistics"]
            # Aurora has no WAL, and refuses to say where it stands.
            if access.reads_files:
                self._wal = Wal(session, self.context.whole_history)
                self.searched += ["dead tuples", "index files", "the WAL"]
            self.addresses = [f"{session.info.hostaddr or 'localhost'}:{session.info.port}"]
        self.version = f"PostgreSQL {access.version}"
        if self._database != _EVERY_DATABASE:
            self._database = access.database

    def read(self, everything: bool) -> Iterator[Blob | Unread]:
        with self._connected() as session:
            if session.one(_LOGS_DATA) and not self.is_in_a_folder(None, "*.log"):
                hint = "--search with the folder of its log"
                yield Unread("the server's log files", hint, code="server-files")
            for prefix, each in self._databases(session):
                if isinstance(each, Unread):
                    yield each
                    continue
                yield from _within(prefix, self._rows(each, everything))
                if self._wal and each.access.reads_files:  # Before a checkpoint recycles it.
                    yield from self._wal.read(each)
                yield from _within(prefix, self._pages(each, everything))

    def items(self) -> Iterator[Item]:
        with self._connected() as session:
            for prefix, each in self._databases(session):
                if isinstance(each, Session):
                    items = Rows(each, self.amount).items()
                    yield from (item._replace(place=prefix + item.place) for item in items)

    def _rows(self, session: Session, everything: bool) -> Iterator[Blob | Unread]:
        yield from Rows(session, self.amount, None if everything else self._first_xid).read()
        for (slot,) in session.all(_SUBSCRIBERS):
            why = "its subscriber gets a copy of each change"
            yield Unread(f"replication slot {slot}", why, code="held-elsewhere")

    def _pages(self, session: Session, everything: bool) -> Iterator[Blob | Unread]:
        if not (self._wal and session.access.reads_files):
            grants = _file_grants(session.access)
            yield Unread("dead tuples, indexes and the WAL", grants, code="needs-file-grant")
            return
        # After the rows, since reading one marks it as live in its page.
        if self.context.checkpoint:
            with session.transaction() as db:
                db.execute("CHECKPOINT")
        since = 0 if everything else self._wal.opened_at
        yield from Pages(session, self.amount, since, self.context.checkpoint).read()

    def _databases(self, session: Session) -> Iterator[tuple[str, Session | Unread]]:
        """Yield each database to search, with a prefix for its places, or why it is left out."""
        every = self._database == _EVERY_DATABASE
        yield f"database {session.access.database}, " if every else "", session
        for name, quoted, may_connect in session.all(_DATABASES, [list(_NOT_THE_USERS)]):
            place = f"database {name}"
            if self._is_named_by_another(name):
                continue
            if every and may_connect:
                with self._connected(name) as other:
                    yield f"{place}, ", other
            elif every:
                grant = f"GRANT CONNECT ON DATABASE {quoted} TO {session.access.role};"
                yield "", Unread(place, grant, code="needs-grant")
            elif not may_connect or self._may_hold_data(name):
                url = f"postgresql://{quote(session.info.user)}@{self._server}/{_EVERY_DATABASE}"
                flag = f"--search {shlex.quote(url)} in place of this store"
                yield "", Unread(place, flag, code="needs-search")

    def _is_named_by_another(self, database: str) -> bool:
        return any(
            isinstance(each, Postgres)
            and (each._server == self._server or each.addresses == self.addresses)
            and each._database in (database, _EVERY_DATABASE)
            and (each._database == database or self._database != _EVERY_DATABASE)
            for each in self.others
        )

    def _may_hold_data(self, database: str) -> bool:
        """Read only the catalog, since the user did not name this database."""
        if database not in self._in_use:
            with suppress(SourceError), self._connected(database) as session:
                if not session.one(_HOLDS_DATA):
                    return False
            self._in_use.add(database)
        return True

    @contextmanager
    def _connected(self, database: str | None = None) -> Iterator[Session]:
        import psycopg

        own: dict[str, Any] = {"connect_timeout": max(2, min(round(self.context.timeout), 30))}
        own |= self._given | {"client_encoding": "UTF8"}
        if database:
            own["dbname"] = database
        try:
            # A prepared statement would stay on a pooled connection.
            with psycopg.connect(autocommit=True, prepare_threshold=None, **own) as connection:
                yield Session(connection, self.context.timeout)
        except psycopg.errors.QueryCanceled:
            raise SourceError(
                f"A statement took over {self.context.timeout:g} s, or was cancelled. "
                "Raise --timeout."
            ) from None
        except psycopg.DataError as error:  # Its message may quote a row.
            raise SourceError(f"A value could not be read (SQLSTATE {error.sqlstate}).") from None
        except psycopg.Error as error:
            raise SourceError(str(error).partition("\n")[0].rstrip(".") + ".") from None


def _within(prefix: str, found: Iterator[Blob | Unread]) -> Iterator[Blob | Unread]:
    return (each._replace(place=prefix + each.place) for each in found) if prefix else found


def _file_grants(access: Access) -> str:
    grants = f"GRANT EXECUTE ON FUNCTION {READ_FILES} TO {access.role};"
    if access.number >= 150_000:
        grants += f" GRANT pg_checkpoint TO {access.role};"
    return grants
