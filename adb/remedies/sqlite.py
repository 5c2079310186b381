"""Erasing what SQLite keeps of deleted rows."""

import sqlite3
from contextlib import closing
from os import PathLike
from pathlib import Path

from adb.errors import StoreError


def scrub(connection: sqlite3.Connection) -> None:
    """Rewrite the file without its free pages, and empty its write-ahead log."""
    connection.commit()
    connection.execute("VACUUM")  # Alone, it leaves the old pages in the log.
    [(busy, *_)] = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
    if busy:
        raise StoreError(
            "The rows are deleted, but a reader holds the write-ahead log, which may keep their "
            "text. Make the same call again once it has finished."
        )


def scrub_file(path: str | PathLike[str]) -> None:
    if Path(path).is_file():  # A database in memory has a name too.
        with closing(sqlite3.connect(path)) as connection:
            scrub(connection)


def has_table(connection: sqlite3.Connection, name: str) -> bool:
    return bool(connection.execute("SELECT 1 FROM sqlite_master WHERE name = ?", [name]).fetchall())
