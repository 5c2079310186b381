"""Short-lived connections. In DuckDB, a reader and a writer lock each other out."""

import atexit
import logging
import os
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar

import duckdb
import tenacity

from adb.common.scratch import scratch_folder
from adb.errors import InputError, StoreError
from adb.schemas.base import digest

log = logging.getLogger(__name__)

T = TypeVar("T")
Connection = duckdb.DuckDBPyConnection

# In seconds. Scoring or reporting on a large run holds the file for a while.
PATIENCE = 120
_TRIES_IN_SILENCE = 40

_SETTINGS: dict[str, str | bool | int | float | list[str]] = {
    # DuckDB 2's own file format can't be opened by the 1.x that many notebooks have.
    "storage_compatibility_version": "v1.2.0",
    "autoinstall_known_extensions": False,
    "python_enable_replacements": False,
    "enable_external_file_cache": False,
}
# DuckDB rewrites a group of rows as it fills. At the usual size, that takes a gigabyte of memory.
_TO_WRITE = "STORAGE_VERSION 'v1.2.0', ROW_GROUP_SIZE 2048"
_HELD_HERE = ("different configuration", "file handle conflict")
_HELD = ("Could not set lock", "already open in", *_HELD_HERE)
# The file of each connection that we have open, or are opening.
_IN_USE: list[Path] = []
# By process, since a forked child has none of an instance's threads.
_IDLE: defaultdict[int, list[Connection]] = defaultdict(list)


class Busy(StoreError):
    """Another program holds the database."""


def is_blank(path: Path) -> bool:
    """Whether there is no database here yet. Refuses a file that holds something else."""
    if "?" in str(path.resolve()):
        raise InputError(f'DuckDB can\'t use a path with a "?" in it, as {path.resolve()} has.')
    try:
        with path.open("rb") as file:
            head = file.read(12)
    except FileNotFoundError:
        return True
    except OSError as error:
        raise InputError(f"Can't open {path}: {error.strerror}.") from None
    # Left to itself, DuckDB would open a CSV, Parquet or SQLite file as if it were a database.
    if head and head[8:] != b"DUCK":
        raise InputError(f"{path} is not a DuckDB database. Name another file with --db.")
    return not head


@contextmanager
def connect(
    path: Path, *, write: bool = False, alone: bool = False, patience: float | None = None
) -> Iterator[Connection]:
    """Wait for up to `patience` seconds while another program has the file.

    A reader that is `alone` has a DuckDB of its own, whose settings it may change for good.
    """
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(Busy),
        wait=tenacity.wait_random(0.02, 0.2),
        stop=tenacity.stop_after_delay(PATIENCE if patience is None else patience),
        before_sleep=partial(_say_why, path),
        reraise=True,
    )
    try:
        with ExitStack() as stack:
            _IN_USE.append(path.resolve())
            stack.callback(_IN_USE.remove, path.resolve())
            connection = retrying(_open, path, write, alone, stack)
            connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
            if write:  # DuckDB would let everyone read its log, which holds the targets too.
                Path(f"{path.resolve()}.wal").touch(0o600)
            yield connection
    except duckdb.Error as error:
        raise StoreError(f"Can't use {path}: {first_line(error)}") from error
    except RuntimeError as error:
        if str(error) == "Query interrupted":  # It is how DuckDB passes on a Ctrl-C.
            raise KeyboardInterrupt from None
        raise


def _say_why(path: Path, state: tenacity.RetryCallState) -> None:
    if state.attempt_number == _TRIES_IN_SILENCE:
        log.info("Waiting for another program to close %s.", path)


@cache
def _scratch() -> Path:
    """For what a large query spills. DuckDB's own choice is a folder that everyone can read."""
    atexit.register((stack := ExitStack()).close)
    return stack.enter_context(scratch_folder())


def _open(path: Path, write: bool, alone: bool, stack: ExitStack) -> Connection:
    was_only_use = _IN_USE.count(path.resolve()) == 1
    try:
        if alone:
            # An absolute path can't be mistaken for :memory: or a remote database.
            config = _settings(digest(path.resolve().as_uri()))
            return stack.enter_context(duckdb.connect(path.absolute(), True, config))
        with ExitStack() as unless_attached:
            connection = unless_attached.enter_context(_lent())
            options = _TO_WRITE if write else "READ_ONLY"
            connection.execute(f"ATTACH {literal(path)} AS own (TYPE duckdb, {options}); USE own")
            stack.enter_context(unless_attached.pop_all())
        return connection
    except duckdb.Error as error:
        is_only_use = was_only_use and _IN_USE.count(path.resolve()) == 1
        if is_only_use and any(words in str(error) for words in _HELD_HERE):
            raise StoreError(  # Its owner is waiting for us, so it would never be closed.
                f"This Python process has its own duckdb connection to {path}. Close it first, or "
                "query with adb.sql."
            ) from None
        if any(words in str(error) for words in _HELD):
            raise Busy(
                f"Another program has {path} open. Close it there, and run the same command "
                "again: no reply is lost."
            ) from None
        raise InputError(f"Can't open {path}: {first_line(error)}") from None


def _settings(name: str) -> dict[str, Any]:
    return _SETTINGS | {"temp_directory": str(Path(_scratch(), name))}


@contextmanager
def _lent() -> Iterator[Connection]:
    """Starting DuckDB takes longer than most of our queries, so an idle instance is used again."""
    idle = _IDLE[os.getpid()]
    try:
        instance = idle.pop()
    except IndexError:
        instance = duckdb.connect(config=_settings(uuid.uuid4().hex))
    with ExitStack() as unless_idle:
        unless_idle.enter_context(instance)
        with instance.cursor() as connection:
            yield connection
        for (name,) in instance.execute("SHOW DATABASES").fetchall():
            if name != "memory":
                _detach(instance, name)
        instance.execute("RESET threads; RESET max_vacuum_tasks")
        unless_idle.pop_all()
    idle.append(instance)


def _detach(instance: Connection, name: str) -> None:
    try:
        instance.execute(f"DETACH {name}")
    except duckdb.Error as error:  # When its checkpoint fails, the cause comes second.
        raise duckdb.Error(str(error).split("during DETACH failed.")[-1].lstrip()) from error


def within_memory_limit(connection: Connection, work: Callable[[], T]) -> T:
    """Left to itself, DuckDB keeps every block that it reads. Only huge replies need more."""
    connection.execute(f"SET memory_limit = '400MB'; SET threads = {min(os.cpu_count() or 1, 4)}")
    try:
        with suppress(duckdb.OutOfMemoryException):
            return work()
    finally:
        connection.execute("RESET memory_limit; RESET threads")
    return work()


def literal(path: Path) -> str:
    """ATTACH takes no parameter."""
    return "'" + str(path.resolve()).replace("'", "''") + "'"


def first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]
