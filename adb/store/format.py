"""The format version, and the migrations that lead to it."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path

import duckdb
import filelock

from adb.common.scratch import scratch_folder
from adb.errors import InputError
from adb.store.connection import Connection, connect, is_blank

# Format N is what the first N files make. A released file is never edited: add the next one.
MIGRATIONS = sorted(
    (file.name.removesuffix(".sql"), file.read_text("utf-8"))
    for file in (files("adb.store") / "migrations").iterdir()
    if file.name.endswith(".sql")
)

_LEDGER = """CREATE TABLE IF NOT EXISTS _migrations (
    format INTEGER NOT NULL,
    name VARCHAR NOT NULL,
    adb_version VARCHAR NOT NULL,
    applied_at TIMESTAMP NOT NULL
);
"""


def ddl() -> str:
    """The SQL that makes the current format from nothing."""
    steps = [f"-- Migration {name}\n{sql}" for name, sql in MIGRATIONS]
    return "\n".join([f'-- Format {len(MIGRATIONS)}. Written by "adb schemas".', _LEDGER, *steps])


@contextmanager
def connect_to_read(path: Path, alone: bool = False) -> Iterator[Connection]:
    """To a database of today's format."""
    with connect(path, alone=alone) as connection:
        if _format_of(path, connection) == len(MIGRATIONS):
            yield connection
            return
    bring_up_to_date(path)
    with connect(path, alone=alone) as connection:
        yield connection


def bring_up_to_date(path: Path) -> None:
    """Create or migrate the database. The work is done on a copy, so a failure loses nothing."""
    if is_blank(path):
        _migrate_a_copy(path.resolve(), 0)
    elif _found_in(path) < len(MIGRATIONS):
        # Or a second reader could swap its copy in over what an audit has since written.
        with filelock.FileLock(f"{path.resolve()}.migration.lock", mode=0o600):
            if (found := _found_in(path)) < len(MIGRATIONS):
                _migrate_a_copy(path.resolve(), found)


def _migrate_a_copy(path: Path, found: int) -> None:
    with scratch_folder(path.parent) as folder:
        copy = Path(folder, path.name)
        if found:
            # A write connection folds in the log that a crash may have left beside the file.
            with connect(path, write=True) as connection:
                connection.execute("CHECKPOINT")
            shutil.copyfile(path, copy)
        with connect(copy, write=True) as connection:
            migrate(connection, found, len(MIGRATIONS))
        copy.chmod(0o600)  # It holds the targets.
        copy.replace(path)


def migrate(connection: Connection, found: int, wanted: int) -> None:
    connection.begin()
    connection.execute(_LEDGER)
    for number, (name, sql) in enumerate(MIGRATIONS[found:wanted], found + 1):
        connection.execute(sql)
        connection.execute(
            "INSERT INTO _migrations VALUES (?, ?, ?, now())",
            [number, name, version("afterdeletebench")],
        )
    connection.commit()


def _found_in(path: Path) -> int:
    with connect(path) as connection:
        return _format_of(path, connection)


def _format_of(path: Path, connection: Connection) -> int:
    try:
        [(found, writer)] = connection.execute(
            "SELECT format, adb_version FROM _migrations ORDER BY format DESC LIMIT 1"
        ).fetchall()
    except (duckdb.CatalogException, duckdb.BinderException, ValueError):
        raise InputError(
            f"{path} is a DuckDB database, but not one of adb's. Name another file with --db."
        ) from None
    if found > len(MIGRATIONS):
        raise InputError(
            f"{path} has format {found}, written by adb {writer}. This adb reads formats up to "
            f"{len(MIGRATIONS)}: upgrade afterdeletebench."
        )
    return int(found)
