"""`--search mysql://` and `mariadb://`: rows, what the server derives from them, and its logs."""

import re
import shlex
from base64 import b64decode
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, groupby
from operator import itemgetter
from typing import Any, NamedTuple

from adb.residue.decoders import Blob, Unread
from adb.residue.sources.base import SourceContext, SourceError, batched, missing_extra
from adb.residue.sources.census import UNREADABLE, Item, is_ours
from adb.residue.sources.mysql_binlog import BINLOG, Binlog
from adb.residue.sources.mysql_session import GONE, REFUSED, Session, connected, literal, quoted
from adb.residue.sources.records import may_hold_others, record_items
from adb.residue.sources.server import Server, addresses_of
from adb.schemas.residue import Kind

_THE_SERVERS_OWN = ("information_schema", "performance_schema", "mysql", "sys")
_REMOTE_ENGINES = ("FEDERATED", "SPIDER", "SPHINX")
_UNKNOWN_COLUMN = 1054
_DATABASES = "SELECT schema_name FROM information_schema.schemata"
_TABLES = """
SELECT table_name, table_type, engine, create_options, table_comment
FROM information_schema.tables WHERE table_schema = {} AND table_type NOT LIKE '%VIEW'
"""
# `*` would leave out the invisible ones.
_COLUMNS = """
SELECT table_name, column_name, column_key, generation_expression,
    column_type, column_default, column_comment
FROM information_schema.columns WHERE table_schema = {} ORDER BY ordinal_position
"""
_FULL_TEXT = """
SELECT table_name FROM information_schema.statistics
WHERE table_schema = {} AND index_type = 'FULLTEXT'
"""
_DELETED_WORDS = """
SELECT doc_id, word FROM (
    SELECT doc_id, word FROM information_schema.innodb_ft_index_cache
    UNION ALL SELECT doc_id, word FROM information_schema.innodb_ft_index_table
) words WHERE doc_id IN (SELECT doc_id FROM information_schema.innodb_ft_deleted) ORDER BY doc_id
"""
# What keeps the text of past statements, by table and column. A server may lack any of them.
_STATEMENTS = {
    "mysql.general_log": "argument",
    "mysql.slow_log": "sql_text",
    "performance_schema.events_statements_summary_by_digest": "query_sample_text",
    "performance_schema.events_statements_history": "sql_text",
    "performance_schema.events_statements_history_long": "sql_text",
}
_HISTOGRAMS = """
SELECT schema_name, table_name, column_name, histogram FROM information_schema.column_statistics
"""
_MARIADB_HISTOGRAMS = """
SELECT db_name, table_name, column_name, concat_ws(' ', min_value, max_value, histogram)
FROM mysql.column_stats
"""
_IN_BASE64 = re.compile(rb'"base64:type\d+:([^"]*)"')
_VARIABLES = (
    *("version", "read_only", "innodb_read_only", "log_bin", "datadir", "socket", "port"),
    *("mysqlx_port", "log_output", "general_log", "general_log_file", "slow_query_log"),
    *("slow_query_log_file", "innodb_ft_aux_table"),
)


class _Table(NamedTuple):
    database: str
    name: str
    engine: str
    columns: list[str]
    key: list[str]
    # In a table that MariaDB keeps versions of, the column with the end of a row's life.
    row_end: str
    has_full_text: bool
    is_encrypted: bool
    # Names, comments, defaults and the values of enums.
    definition: list[str]

    @property
    def place(self) -> str:
        return f"table {self.database}.{self.name}"

    def select(self) -> str:
        columns = ", ".join(map(quoted, self.columns))
        return f"SELECT {columns} FROM {quoted(self.database, self.name)}"


class MySQL(Server):
    default_port = 3306
    password_variables = ("MYSQL_PWD",)
    # An application's URL often has `charset`, which doesn't matter here.
    known_options = ("ssl_ca", "ssl_cert", "ssl_key", "unix_socket", "charset")
    lasting: tuple[Kind, ...] = ("wal",)

    def __init__(self, address: str, context: SourceContext) -> None:
        super().__init__(address, context)
        try:
            import mysql.connector  # noqa: F401
        except ImportError:
            raise missing_extra("mysql") from None
        self._settings: dict[str, Any] = {k: v for k, v in self.options.items() if k != "charset"}
        self._settings |= {"host": self.host, "port": self.port}
        self._settings |= {"user": self.user, "password": self.password}
        if "ssl_ca" in self.options:
            self._settings |= {"ssl_verify_cert": True, "ssl_verify_identity": True}

    def open(self) -> None:
        from mysql.connector import Error

        # The server refuses a database that doesn't exist, which would seem to hold nothing.
        named = {"database": self.scope} if self.scope else {}
        with connected(self._settings | named, self.context.timeout) as session:
            variables = _variables(session)
            if "ON" in (variables["read_only"], variables["innodb_read_only"]):
                raise SourceError("It is read-only, as a replica is, and may lag. Name its source.")
            user, _, host = session.all("SELECT current_user()")[0][0].rpartition("@")
            self._account = f"{quoted(user)}@{quoted(host)}"
            self._is_mariadb = "MariaDB" in variables["version"]
            self._binlog = Binlog(self.context.whole_history, self._is_mariadb)
            self.searched = ["live rows", "histograms", "logged statements"]
            if variables["log_bin"] == "ON":
                with suppress(Error):  # Each pass gives the gap.
                    self._binlog.open(session)
                    self.searched.append("the binary log")
        make = "MariaDB" if self._is_mariadb else "MySQL"
        self.version = f"{make} {variables['version'].partition('-')[0]}"
        self.addresses = addresses_of(self.host, self.port)
        # Behind a forwarded port, the server's other ways in are not this machine's.
        if variables["port"] == str(self.port):
            self.addresses.append(variables["socket"])
            if variables["mysqlx_port"]:
                self.addresses += addresses_of(self.host, int(variables["mysqlx_port"]))

    def read(self, everything: bool) -> Iterator[Blob | Unread]:
        with connected(self._settings, self.context.timeout) as session:
            variables = _variables(session)
            for table in self._tables(session):
                if isinstance(table, Unread):
                    yield table
                    continue
                rows = self._table(session, table)
                yield from self._if_allowed(table.place, rows, "SELECT", quoted(table.database))
                if table.has_full_text and table.engine == "InnoDB":
                    words = _deleted_words(session, table, variables["innodb_ft_aux_table"])
                    yield from self._if_allowed(table.place, words, "PROCESS")
            yield from self._if_allowed("histograms", self._histograms(session), "SELECT")
            yield from self._if_allowed("logged statements", _statements(session), "SELECT")
        if variables["log_bin"] == "ON":
            # Only the client that is written in Python lets its packets be read.
            with connected(self._settings | {"use_pure": True}, self.context.timeout) as session:
                events = self._binlog.read(session, self.amount)
                yield from self._if_allowed(BINLOG, events, "REPLICATION SLAVE, REPLICATION CLIENT")
        yield from self._files(variables)

    def items(self) -> Iterator[Item]:
        from mysql.connector import Error

        with connected(self._settings, self.context.timeout) as session:
            if not session.may_select(self.scope):
                yield Item("", UNREADABLE, b"")
            for table in self._tables(session):
                if isinstance(table, Unread) or table.engine in _REMOTE_ENGINES:
                    continue
                if is_ours(table.database.encode()) or not may_hold_others(table.name):
                    continue
                key = itemgetter(*map(table.columns.index, table.key or table.columns))
                rows = chain.from_iterable(session.fetch(table.select()))
                try:
                    yield from record_items(table.place, "rows", ((key(r), r) for r in rows))
                except Error as error:
                    if error.errno not in (*REFUSED, *GONE):
                        raise

    def _tables(self, session: Session) -> Iterator[_Table | Unread]:
        """Yield each table to search, or what is left out."""
        # A grant on all databases may be revoked for some, which are then not listed.
        revoked = [row[0] for row in session.all("SHOW GRANTS") if row[0].startswith("REVOKE ")]
        if not session.may_select() or any("SELECT" in each for each in revoked):
            yield self._refused("other databases", "SELECT")
        listed = [name for (name,) in session.all(_DATABASES) if name not in _THE_SERVERS_OWN]
        for database in dict.fromkeys([*listed, *filter(None, [self.scope])]):
            place = f"database {database}"
            if self.covers(database):
                if not session.may_select(database):
                    yield self._refused(place, "SELECT", quoted(database))
                yield from _tables_of(session, database)
            elif not self.is_left_to_another(database) and any(_tables_of(session, database)):
                yield self.left_out(place)

    def _table(self, session: Session, table: _Table) -> Iterator[Blob | Unread]:
        definition = (each.encode() for each in table.definition)
        yield from batched("live row", table.place, "in its name or definition", definition)
        if table.engine in _REMOTE_ENGINES:
            yield Unread(table.place, f"its engine is {table.engine}", code="held-elsewhere")
            return
        if table.is_encrypted:
            yield Unread(table.place, "its file is encrypted", code="server-internals")
        if not table.columns:  # The user may read none of them.
            return
        queries: dict[Kind, str] = {"live row": table.select()}
        if table.row_end:
            # Every current row has the same end, whether that is a time or a transaction.
            end = quoted(table.row_end)
            current = f"SELECT {end} FROM {quoted(table.database, table.name)} LIMIT 1"
            history = f"FOR SYSTEM_TIME ALL WHERE NOT {end} <=> ({current})"
            queries["old version"] = f"{table.select()} {history}"
        for kind, query in queries.items():
            for rows in session.fetch(query):
                self.amount["rows"] += len(rows)
                for name, cells in zip(table.columns, zip(*rows, strict=True), strict=True):
                    values = map(bytes, filter(None, cells))
                    yield from batched(kind, table.place, f"column {name}", values)

    def _histograms(self, session: Session) -> Iterator[Blob]:
        query = _MARIADB_HISTOGRAMS if self._is_mariadb else _HISTOGRAMS
        for *names, histogram in chain.from_iterable(session.fetch(query)):
            part = b".".join(names).decode(errors="replace")
            whole = bytes(histogram or b"")
            texts = (b64decode(each.replace(b"\\n", b"")) for each in _IN_BASE64.findall(whole))
            yield from batched("statistics", "histograms", part, [whole, *texts])

    def _files(self, variables: dict[str, str]) -> Iterator[Unread]:
        folder = variables["datadir"]
        if not self.is_in_a_folder(folder, "ibdata*"):
            flag = f"--search {shlex.quote(folder)}"
            yield Unread("the tables' files and the redo log", flag, code="server-files")
        for log in ("general_log", "slow_query_log"):
            if variables[log] == "ON" and "FILE" in variables["log_output"]:
                inside, _, name = variables[f"{log}_file"].rpartition("/")
                if not self.is_in_a_folder(inside or folder, name):
                    flag = f"--search {shlex.quote(inside or folder)}"
                    yield Unread(f"the files of {log}", flag, code="server-files")

    def _if_allowed(
        self, place: str, found: Iterable[Blob | Unread], rights: str, database: str = "*"
    ) -> Iterator[Blob | Unread]:
        from mysql.connector import Error

        try:
            yield from found
        except Error as error:
            # Without REPLICATION SLAVE, MariaDB answers as it does to a wrong password.
            if error.errno in (*REFUSED, 1045):
                yield self._refused(place, rights, database)
            elif error.errno not in GONE:
                raise

    def _refused(self, place: str, rights: str, database: str = "*") -> Unread:
        grant = f"GRANT {rights} ON {database}.* TO {self._account};"
        return Unread(place, grant, code="needs-grant")


def _variables(session: Session) -> dict[str, str]:
    """Return the server's settings. One that it doesn't have is empty."""
    names = ", ".join(f"'{each}'" for each in _VARIABLES)
    rows = session.all(f"SHOW GLOBAL VARIABLES WHERE variable_name IN ({names})")
    return dict.fromkeys(_VARIABLES, "") | {row[0]: row[1] for row in rows}


def _tables_of(session: Session, database: str) -> Iterator[_Table]:
    columns = defaultdict(list)
    for table, *column in session.all(_COLUMNS.format(literal(database))):
        columns[table].append(column)
    full_text = {name for (name,) in session.all(_FULL_TEXT.format(literal(database)))}
    for name, kind, engine, options, comment in session.all(_TABLES.format(literal(database))):
        own = columns[name]
        row_end = next((each[0] for each in own if each[2] == "ROW END"), "ROW_END")
        yield _Table(
            database,
            name,
            engine,
            columns=[each[0] for each in own],
            key=[each[0] for each in own if each[1] == "PRI"],
            row_end=row_end if kind == "SYSTEM VERSIONED" else "",
            has_full_text=name in full_text,
            is_encrypted=bool(re.search(r"ENCRYPT\w+\W+Y", options, re.IGNORECASE)),
            definition=[database, name, comment, *chain.from_iterable(own)],
        )


def _deleted_words(session: Session, table: _Table, shown: str) -> Iterator[Blob | Unread]:
    """A server shows one table's full-text index at a time, and to pick it would be a change."""
    name, part = f"{table.database}/{table.name}", "full-text index"
    if shown != name:
        text = name.replace("'", "''")
        setting = f"SET GLOBAL innodb_ft_aux_table = '{text}';"
        yield Unread(table.place, setting, code="needs-grant", part=part)
        return
    for _, own in groupby(chain.from_iterable(session.fetch(_DELETED_WORDS)), itemgetter(0)):
        words = b"\0".join(word for _, word in own)
        yield Blob("index", table.place, words, form="terms", part=part)


def _statements(session: Session) -> Iterator[Blob]:
    from mysql.connector import Error

    for table, column in _STATEMENTS.items():
        try:
            for rows in session.fetch(f"SELECT {column} FROM {table}"):
                texts = (bytes(text) for (text,) in rows if text)
                yield from batched("log", f"table {table}", "", texts)
        except Error as error:
            if error.errno not in (*GONE, _UNKNOWN_COLUMN):
                raise
