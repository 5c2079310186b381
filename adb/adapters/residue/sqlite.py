"""Reading a SQLite file's rows, and telling its free space from its live content."""

import sqlite3
import struct
import tempfile
from collections.abc import Iterator
from contextlib import closing, suppress
from functools import cached_property
from pathlib import Path

_FILE_HEADER = 100
_LOG_HEADER, _FRAME_HEADER = 32, 24
# The size of a b-tree page's header, by its first byte.
_PAGE_HEADERS = {2: 12, 5: 12, 10: 8, 13: 8}


def is_database(data: bytes) -> bool:
    return data.startswith(b"SQLite format 3\0") and len(data) >= _FILE_HEADER


def is_log(data: bytes) -> bool:
    return data.startswith((b"\x37\x7f\x06\x82", b"\x37\x7f\x06\x83"))


def frame_at(log: bytes, offset: int) -> int:
    return (offset - _LOG_HEADER) // (int.from_bytes(log[8:12]) + _FRAME_HEADER) + 1


def cells(data: bytes, log: bytes) -> Iterator[tuple[str, bytes]]:
    """Each text and blob, with its place. A copy is opened, since opening may checkpoint."""
    with tempfile.TemporaryDirectory(prefix="adb-") as folder:
        Path(folder, "copy").write_bytes(data)
        Path(folder, "copy-wal").write_bytes(log)
        # What can't be read as rows, in a file caught mid-write, is still searched as bytes.
        with closing(sqlite3.connect(Path(folder, "copy"))) as copy, suppress(sqlite3.Error):
            copy.text_factory = bytes
            copy.execute("PRAGMA synchronous = OFF")
            # A virtual table has no page. Its content is in ordinary tables beside it.
            tables = "SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage > 0"
            for (name,) in copy.execute(tables).fetchall():
                with suppress(sqlite3.Error):
                    yield from _cells_of(copy, name.decode(errors="replace"))


def _cells_of(connection: sqlite3.Connection, table: str) -> Iterator[tuple[str, bytes]]:
    quoted = table.replace('"', '""')
    rows = connection.execute(f'SELECT * FROM "{quoted}"')
    for number, row in enumerate(rows, 1):
        for (column, *_), value in zip(rows.description, row, strict=True):
            if value is not None:
                spelt = value if isinstance(value, bytes) else str(value).encode()
                yield f"table {table}, row {number}, column {column}", spelt


class Pages:
    """The layout is that of sqlite.org/fileformat.html."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        size = int.from_bytes(data[16:18])
        self._size = size if size > 1 else 65536

    def number_at(self, offset: int) -> int:
        return offset // self._size + 1

    def is_free(self, offset: int) -> bool:
        """Whether this byte is on a page of the free list, or in the unused part of another."""
        number = self.number_at(offset)
        if number in self._free_list:
            return True
        page, offset = self._page(number), offset % self._size
        start = _FILE_HEADER if number == 1 else 0
        if len(page) < self._size or page[start] not in _PAGE_HEADERS:
            return False
        block, cells, content = struct.unpack_from(">HHH", page, start + 1)
        if start + _PAGE_HEADERS[page[start]] + 2 * cells <= offset < (content or 65536):
            return True
        while 0 < block <= offset:  # Free blocks are chained in rising order.
            following, size = (int.from_bytes(page[n : n + 2]) for n in (block, block + 2))
            if offset < block + size:
                return True
            block = following if following > block else 0
        return False

    @cached_property
    def _free_list(self) -> set[int]:
        free: set[int] = set()
        trunk = int.from_bytes(self._data[32:36])
        while trunk and trunk not in free:
            page = self._page(trunk)
            numbers = [int.from_bytes(page[n : n + 4]) for n in range(0, self._size, 4)] + [0, 0]
            free.update([trunk, *numbers[2 : 2 + numbers[1]]])
            trunk = numbers[0]
        return free

    def _page(self, number: int) -> bytes:
        return self._data[(number - 1) * self._size : number * self._size]
