"""The pages of a SQLite file or of its write-ahead log, as in sqlite.org/fileformat.html."""

import struct
from bisect import bisect_left
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from ahocorasick_rs import BytesAhoCorasick

from adb.residue.decoders.blobs import Spot

_FILE_HEADER = 100
_LOG_HEADER, _FRAME_HEADER = 32, 24
_SIZES = {1 << n for n in range(9, 17)}
# The size of a b-tree page's header, by its first byte.
_PAGE_HEADERS = {2: 12, 5: 12, 10: 8, 13: 8}
# The least of a row that stays on its own page, and what is joined where a pointer is in doubt.
_LEAST_LOCAL, _SEAM = 35, 256


class Page(NamedTuple):
    number: int
    offset: int
    data: bytes


class Chain(NamedTuple):
    # Somewhere within its first page.
    offset: int
    data: bytes
    numbers: list[int]


class Database:
    def __init__(self, data: bytes) -> None:
        self.data = data
        size = int.from_bytes(data[16:18])
        self.size = size if size in _SIZES else 65536

    def locate(self, offset: int) -> Spot:
        number, within = offset // self.size + 1, offset % self.size
        free = any(start <= within < end for start, end in self.unused(number))
        return Spot("free page" if free else "file", f"page {number}", "page *")

    @cached_property
    def pages(self) -> list[Page]:
        offsets = enumerate(range(0, len(self.data), self.size), 1)
        return [Page(number, offset, self.page(number)) for number, offset in offsets]

    def stretches(self, stale: Collection[int]) -> Iterator[tuple[int, bytes]]:
        """The unused ones and the stale pages, each with its offset."""
        for number, offset, data in self.pages:
            yield from ((offset + start, data[start:end]) for start, end in self.unused(number))
            if number in stale:
                yield offset, data

    def as_read(self, log: bytes) -> "Database":
        """The file as a reader would see it, with each transaction that its log has committed."""
        frames = layout_of(log)
        return Database(frames.applied_to(self)) if isinstance(frames, Log) else self

    def in_memory(self) -> bytes:
        """Its bytes for `deserialize`. A database in memory can't be in WAL mode."""
        return self.data[:18] + b"\1\1" + self.data[20:]

    def stale_in(self, later: "Database") -> set[int]:
        """The pages that were in use, and have since been replaced or freed."""
        changed = {number for number, _, data in self.pages if later.page(number) != data}
        return (changed | later.free_list.keys()) - self.free_list.keys()

    def unused(self, number: int) -> Iterator[tuple[int, int]]:
        """All of a page of the free list, or the stretches of another that no cell uses."""
        page, start = self.page(number), _FILE_HEADER if number == 1 else 0
        if number in self.free_list:
            yield 0, self.size
        elif len(page) == self.size and page[start] in _PAGE_HEADERS:
            block, cells, content = struct.unpack_from(">HHH", page, start + 1)
            yield start + _PAGE_HEADERS[page[start]] + 2 * cells, content or 65536
            while block:  # Free blocks are chained in rising order.
                following, size = (int.from_bytes(page[n : n + 2]) for n in (block, block + 2))
                yield block, block + size
                block = following if following >= block + max(size, 1) else 0

    @cached_property
    def free_list(self) -> dict[int, int]:
        """Each free page, and for a page of the list itself, the one that was freed next."""
        free: dict[int, int] = {}
        trunk = int.from_bytes(self.data[32:36])
        while trunk and trunk not in free:
            page = self.page(trunk).ljust(self.size, b"\0")
            following, count, *numbers = struct.unpack(f">{self.size // 4}I", page)
            free |= dict.fromkeys(numbers[:count], 0) | {trunk: numbers[0] if count else 0}
            trunk = following
        return free

    def page(self, number: int) -> bytes:
        return self.data[(number - 1) * self.size : number * self.size]


class Log:
    def __init__(self, data: bytes) -> None:
        self.data = data
        size = int.from_bytes(data[8:12])
        self.size = size if size in _SIZES else 4096

    def locate(self, offset: int) -> Spot:
        number = (offset - _LOG_HEADER) // (self.size + _FRAME_HEADER) + 1
        return Spot("wal", f"frame {number}", "frame *")

    @cached_property
    def pages(self) -> list[Page]:
        """Every frame's, also those that were overwritten in the database long ago."""
        data, step = self.data, self.size + _FRAME_HEADER
        return [
            Page(int.from_bytes(data[at - _FRAME_HEADER : at - 20]), at, data[at : at + self.size])
            for at in range(_LOG_HEADER + _FRAME_HEADER, len(data), step)
        ]

    def changes(self) -> Iterator[tuple[int, bytes]]:
        """Each frame's page, which fills from its end, without an end that the log has had."""
        earlier: dict[int, int] = {}
        for number, offset, data in self.pages:
            bits = int.from_bytes(data, "little")
            end = (bits ^ earlier.get(number, 0)).bit_length() // 8 + _SEAM
            earlier[number] = bits
            header = _PAGE_HEADERS.get(data[0], 0)
            start = header and header + 2 * int.from_bytes(data[3:5])
            # Most of a page is its empty middle. Wide text may begin with zeros of its own.
            start = max(start, len(data) - len(data[start:].lstrip(b"\0")) - 4)
            yield offset, data[start:end]

    def applied_to(self, database: Database) -> bytes:
        pages, pending, count = {page.number: page.data for page in database.pages}, {}, 0
        for number, offset, data in self.pages:
            if self.data[offset - 16 : offset - 8] != self.data[16:24] or len(data) < self.size:
                break
            pending[number] = data
            if committed := int.from_bytes(self.data[offset - 20 : offset - 16]):
                pages |= pending
                pending, count = {}, committed
        # A damaged count mustn't make a huge file.
        count = min(count or len(pages), 2 * len(pages))
        return b"".join(pages.get(n + 1) or bytes(self.size) for n in range(count))


def layout_of(data: bytes) -> Database | Log | None:
    if data.startswith(b"SQLite format 3\0"):
        return Database(data)
    return Log(data) if data.startswith((b"\x37\x7f\x06\x82", b"\x37\x7f\x06\x83")) else None


def overflows(layout: Database | Log) -> Iterator[Chain]:
    """Rows that go on over further pages, put together again.

    A deleted cell has lost its header, so it is known only by ending in such a page's number.
    """
    versions: dict[int, list[Page]] = {}
    for page in layout.pages:
        if page.data[0] == 0 and page.data.count(0, 4) < len(page.data) - 4:
            versions.setdefault(page.number, []).append(page)
    if not versions:
        return
    next_freed = layout.free_list if isinstance(layout, Database) else {}
    offsets = {number: [page.offset for page in pages] for number, pages in versions.items()}
    used: Counter[int] = Counter()

    def nearest(number: int, offset: int) -> list[Page]:
        """A transaction's frames lie together, so it is the version just before or after."""
        after = bisect_left(offsets.get(number, []), offset)
        either = versions.get(number, [])[max(0, after - 1) : after + 1]
        return sorted(either, key=lambda page: abs(page.offset - offset))

    def chain(offset: int, head: bytes, page: Page) -> Chain:
        pieces, numbers = [], [page.number]
        while used[page.offset] < 2:  # A limit keeps the total linear, and ends a loop.
            used[page.offset] += 1
            pieces.append(page.data[4:])
            number = next_freed.get(page.number) or int.from_bytes(page.data[:4])
            if not (following := nearest(number, page.offset)):
                return Chain(offset, head + b"".join(pieces).rstrip(b"\0") + bytes(16), numbers)
            page = following[0]
            numbers.append(page.number)
        return Chain(offset, b"".join([head, *pieces, page.data[4:_SEAM]]), numbers)

    seen = set()
    # Small numbers in a header look like pointers too, so they get their turn last.
    heads = sorted(
        _heads(layout.pages, versions), key=lambda each: each[2][-_LEAST_LOCAL:].count(0)
    )
    for number, offset, head in heads:
        for first in nearest(number, offset):
            if (key := (head[-_LEAST_LOCAL:], first.offset)) not in seen:
                seen.add(key)
                yield chain(offset, head, first)
    for pages in versions.values():
        yield from (chain(page.offset + 4, b"", page) for page in pages if not used[page.offset])


def _heads(pages: list[Page], numbers: Iterable[int]) -> Iterator[tuple[int, int, bytes]]:
    """Each of these numbers in a page, the offset just before it, and what leads up to it."""
    pointers = BytesAhoCorasick([number.to_bytes(4) for number in numbers])
    for _, offset, data in pages:
        start = 0
        for _, at, end in pointers.find_matches_as_indexes(data, True) if data[0] else ():
            if at >= _LEAST_LOCAL and data.count(0, at - 8, at) < 8:
                head = data[max(0, min(start, at - _SEAM)) : at]
                yield int.from_bytes(data[at:end]), offset + at - 1, head
                start = end
