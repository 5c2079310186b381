"""Redis's snapshots. Their short strings are plain bytes, and their longer ones are in LZF."""

import re
import struct
from collections.abc import Iterator
from itertools import pairwise, starmap
from operator import lt

from adb.residue.decoders.blobs import Budget, Part, Unread

_MAGIC = re.compile(rb"REDIS00\d\d|VALKEY0\d\d")
# An LZF string has its two lengths, and starts with a run of literals. Finding those, and not
# following the file's structure, serves every version and every module's type.
_LENGTH = rb"([\0-\x3f]|[\x40-\x7f].|\x80.{4})"
_COMPRESSED = re.compile(rb"\xc3(?=" + 2 * _LENGTH + rb"[\0-\x1f])", re.DOTALL)
_MOST_GROWTH = 90
# A set of integers has their width, their count, and then the integers in rising order.
_INTSET = re.compile(rb"([\4\x08])\0\0\0(.[\0-\x10])\0\0", re.DOTALL)


def is_snapshot(data: bytes) -> bool:
    """An append-only file may start with one."""
    return bool(_MAGIC.match(data))


def parts(data: bytes, budget: Budget) -> Iterator[Part | Unread]:
    unpacked = list(strings(data, budget))
    yield from unpacked
    numbers = (each for part in (data, *(p.data for p in unpacked)) for each in _set_members(part))
    if text := b", and ".join(b"%d" % number for number in numbers):
        yield Part("sets of numbers", text, "bytes", form="number")
    if data[-9:-8] != b"\xff" and not data.endswith(b"\r\n"):
        yield Unread("", "it is a Redis snapshot with no end", truncated=True, code="damaged")


def strings(data: bytes, budget: Budget) -> Iterator[Part]:
    import lzf

    done = 0
    for found in _COMPRESSED.finditer(data):
        start, packed, size = found.end(2), _length(found[1]), _length(found[2])
        if found.start() < done or start + packed > len(data):
            continue
        if packed < size <= _MOST_GROWTH * packed:
            budget.spend(size)
            try:
                unpacked = lzf.decompress(data[start : start + packed], size)
            except ValueError:
                continue
            if unpacked and len(unpacked) == size:
                done = start + packed
                yield Part("LZF", unpacked, "value")


def _set_members(data: bytes) -> Iterator[int]:
    for found in _INTSET.finditer(data):
        width, count = found[1][0], int.from_bytes(found[2], "little")
        members = data[found.end() : found.end() + width * count]
        if len(members) == width * count:
            numbers = struct.unpack(f"<{count}{'i' if width == 4 else 'q'}", members)
            if all(starmap(lt, pairwise(numbers))):
                yield from numbers


def _length(spelt: bytes) -> int:
    return int.from_bytes(bytes([spelt[0] & 0x3F]) + spelt[1:])
