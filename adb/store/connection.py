"""Short-lived connections. In DuckDB, a reader and a writer lock each other out."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb
import tenacity

from adb.errors import InputError, StoreError

Connection = duckdb.DuckDBPyConnection

_SETTINGS: dict[str, str | bool | int | float | list[str]] = {
    # DuckDB 2's own file format can't be opened by the 1.x that many notebooks have.
    "storage_compatibility_version": "v1.2.0",
    "autoinstall_known_extensions": False,
    "python_enable_replacements": False,
}


class Busy(StoreError):
    """Another program holds the database."""


def is_blank(path: Path) -> bool:
    """Whether there is no database here yet. Refuses a file that holds something else."""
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
def connect(path: Path, *, write: bool = False, patience: float = 15) -> Iterator[Connection]:
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(Busy),
        wait=tenacity.wait_random(0.02, 0.2),
        stop=tenacity.stop_after_delay(patience),
        reraise=True,
    )
    try:
        with retrying(_open, path, write) as connection:
            connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
            yield connection
    except duckdb.Error as error:
        raise StoreError(f"Can't use {path}: {first_line(error)}") from error


def _open(path: Path, write: bool) -> Connection:
    try:
        # An absolute path can't be mistaken for :memory: or a remote database.
        return duckdb.connect(path.absolute(), read_only=not write, config=_SETTINGS)
    except duckdb.Error as error:
        held = ("Could not set lock", "already open in", "different configuration")
        if any(words in str(error) for words in held):
            raise Busy(
                f"Another program has {path} open. Close it there, and run the same command "
                "again: no reply is lost."
            ) from None
        raise InputError(f"Can't open {path}: {first_line(error)}") from None


def first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]
