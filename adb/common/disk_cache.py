"""Records by key, on disk, so that a run's memory does not grow with its size."""

import sqlite3
import weakref
from collections.abc import Iterable
from typing import Generic, TypeVar

import msgspec

from adb.errors import StoreError

T = TypeVar("T")


class DiskCache(Generic[T]):
    """It lasts as long as this object. Past 32 MB it spills to a private file with no name."""

    def __init__(self, kind: type[T]) -> None:
        self._decode = msgspec.json.Decoder(kind).decode
        self._sqlite = sqlite3.connect("", isolation_level=None, check_same_thread=False)
        weakref.finalize(self, self._sqlite.close)
        self._sqlite.executescript(
            "PRAGMA journal_mode = OFF; PRAGMA cache_size = -32000; "
            "CREATE TABLE cache (key PRIMARY KEY, record); BEGIN"
        )

    def put(self, records: Iterable[tuple[str | int, T]]) -> None:
        """A key keeps its first record."""
        rows = ((key, msgspec.json.encode(record)) for key, record in records)
        try:
            self._sqlite.executemany("INSERT OR IGNORE INTO cache VALUES (?, ?)", rows)
        except sqlite3.OperationalError as error:
            raise _full(error) from None

    def get(self, key: str | int) -> T | None:
        try:
            row = self._sqlite.execute("SELECT record FROM cache WHERE key = ?", [key]).fetchone()
        except sqlite3.OperationalError as error:  # A read can make it spill too.
            raise _full(error) from None
        return self._decode(row[0]) if row else None


def _full(error: Exception) -> StoreError:
    return StoreError(f"Can't write a temporary file: {error}. Free some space, or set TMPDIR.")
