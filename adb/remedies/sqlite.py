"""Erasing what SQLite keeps of deleted rows."""

import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from os import PathLike
from pathlib import Path

from adb.errors import StoreError

_PIN = "adb_keeps_row_ids_of_"
_WITHOUT_KEY_OR_INDEX = """
SELECT name, (SELECT name FROM pragma_table_info(each.name)) FROM sqlite_master each
WHERE type = 'table' AND rootpage > 0 AND name NOT GLOB 'sqlite_*'
    AND NOT EXISTS (SELECT 1 FROM pragma_table_info(each.name) WHERE pk)
    AND NOT EXISTS (SELECT 1 FROM pragma_index_list(each.name))
"""
_VIRTUAL = "SELECT name, sql FROM sqlite_master WHERE type = 'table' AND rootpage = 0"
_FULL_TEXT = re.compile(r"\bUSING\s+\W?fts[345]\b", re.IGNORECASE)
_CONTENTLESS = re.compile(r"""\bcontent\s*=\s*(''|"")""", re.IGNORECASE)


def scrub(connection: sqlite3.Connection) -> tuple[str, ...]:
    """Rewrite the file without its free pages, and empty its write-ahead log.

    Every row keeps its id. Full-text indexes lose the words of deleted rows, and those that this
    connection can't open are returned.
    """
    with as_store_error(connection):
        connection.commit()
        unreached = _compact_full_text(connection)
        with _row_ids_kept(connection):
            connection.execute("VACUUM")  # Alone, it leaves the old pages in the log.
        [(busy, *_)] = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
    if busy:
        raise StoreError(
            "The rows are deleted, but a reader holds the write-ahead log, which may keep their "
            "text. Make the same call again once it has finished."
        )
    return unreached


def scrub_file(path: str | PathLike[str]) -> tuple[str, ...]:
    if not Path(path).is_file():  # A database in memory has a name too.
        return ()
    with closing(sqlite3.connect(path)) as connection:
        return scrub(connection)


def has_table(connection: sqlite3.Connection, name: str) -> bool:
    return bool(connection.execute("SELECT 1 FROM sqlite_master WHERE name = ?", [name]).fetchall())


@contextmanager
def as_store_error(connection: sqlite3.Connection) -> Iterator[None]:
    """Report a full disk, or a lock that outlasted the connection's timeout."""
    try:
        yield
    except connection.OperationalError as error:  # The driver may be another build of sqlite3.
        raise StoreError(f"SQLite stopped the purge: {error}. Make the same call again.") from error


@contextmanager
def _row_ids_kept(connection: sqlite3.Connection) -> Iterator[None]:
    """VACUUM renumbers a table that has no key or index, so give each one an empty index.

    Rebuilding afterwards would mend only the indexes that we know, and not after a crash.
    """
    for table, column in connection.execute(_WITHOUT_KEY_OR_INDEX).fetchall():
        index = f"{_quoted(_PIN + table)} ON {_quoted(table)} ({_quoted(column)})"
        connection.execute(f"CREATE INDEX IF NOT EXISTS {index} WHERE 0")
    try:
        yield
    finally:
        pins = "SELECT name FROM sqlite_master WHERE type = 'index' AND name GLOB ?"
        for (name,) in connection.execute(pins, [f"{_PIN}*"]).fetchall():
            connection.execute(f"DROP INDEX IF EXISTS {_quoted(name)}")


def _compact_full_text(connection: sqlite3.Connection) -> tuple[str, ...]:
    unreached = []
    for name, definition in connection.execute(_VIRTUAL).fetchall():
        if not _FULL_TEXT.search(definition):
            continue
        index, sizes = _quoted(name), f"{name}_docsize"
        try:
            connection.execute(f"SELECT 1 FROM {index} LIMIT 0")
        except connection.OperationalError:  # It has a tokenizer of the application's.
            unreached.append(f"the full-text index {name}")
            continue
        # An index of another table's text is not told of a deletion unless a trigger does it.
        dangling = f"SELECT rowid FROM {_quoted(sizes)} EXCEPT SELECT rowid FROM {index}"
        stale = False
        if has_table(connection, sizes) and not _CONTENTLESS.search(definition):
            stale = bool(connection.execute(dangling).fetchall())
        with connection:
            command = "rebuild" if stale else "optimize"
            connection.execute(f"INSERT INTO {index} ({index}) VALUES (?)", [command])
    return tuple(unreached)


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
