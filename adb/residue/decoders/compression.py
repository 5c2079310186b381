"""Compressed streams, found by their magic anywhere in some data, and blocks that have none."""

import heapq
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, Literal, NamedTuple

from adb.residue.decoders.blobs import CONTROLS, Budget, Part, Unread, holds

_LONGEST_READ, _LONGEST_WRITE = 1 << 14, 1 << 22
# What a false start costs, so that data made of magics is refused and not searched for hours.
_ATTEMPT = 4096
# A chance magic gives a few bytes before it fails.
_CONVINCING = 32
_SNAPPY = b"\xff\x06\x00\x00sNaPpY"
_LITERALS = bytes(range(0, 256, 4))


class _Stream(NamedTuple):
    data: bytes
    end: int
    state: Literal["complete", "truncated", "damaged"]


class _Codec(NamedTuple):
    name: str
    magic: bytes
    read: Callable[[bytes, int, Budget], _Stream]
    # What must follow a magic that is too common by itself.
    header: bytes = b""


def streams(data: bytes, budget: Budget, whole: bool) -> Iterator[Part | Unread]:
    """Streams that follow one another are one, as in a log that was appended to."""
    starts = [_starts(data, n) for n, codec in enumerate(_CODECS) if holds(data, codec.magic)]
    if whole and _has_small_window(data):
        starts.append(iter([(0, _CODECS.index(_ZLIB))]))
    done = 0
    for start, which in heapq.merge(*starts) if starts else ():
        if start < done:
            continue
        codec = _CODECS[which]
        read = [codec.read(data, start, budget)]
        while read[-1].state == "complete":
            done = read[-1].end
            if not data.startswith(codec.magic, done):
                break
            read.append(codec.read(data, done, budget))
        unpacked, state = b"".join(each.data for each in read), read[-1].state
        if state != "complete":
            budget.spend(_ATTEMPT + read[-1].end - max(start, done))
        first = whole and start == 0
        if unpacked:
            cut = read[0].state != "complete"
            yield Part(codec.name, unpacked, "stored" if first else "value", "member", cut=cut)
        strong = codec.name not in ("zlib", "lzma") or len(unpacked) >= _CONVINCING
        if first and strong and state == "truncated":
            yield Unread("", f"its {codec.name} data has no end", truncated=True, code="damaged")
        elif first and strong and state == "damaged":
            yield Unread("", f"it is damaged {codec.name} data", code="damaged")


def _starts(data: bytes, which: int) -> Iterator[tuple[int, int]]:
    codec = _CODECS[which]
    for found in re.finditer(re.escape(codec.magic) + codec.header, data, re.DOTALL):
        yield found.start(), which


def _has_small_window(data: bytes) -> bool:
    """A zlib header other than the usual ones, as old versions of git wrote."""
    return data[0] & 0x8F == 8 and data[0] != 0x78 and int.from_bytes(data[:2]) % 31 == 0


def _read(new: Callable[[], Any], data: bytes, start: int, budget: Budget) -> _Stream:
    stream, good = _feed(new(), data, start, len(data), budget)
    if stream.state == "damaged":
        # The call that fails loses its output, so that stretch is read again byte by byte.
        budget.spend(-len(stream.data))
        stream, _ = _feed(new(), data, start, good, budget)
    return stream


def _feed(reader: Any, data: bytes, start: int, slow: int, budget: Budget) -> tuple[_Stream, int]:
    """Also gives the offset up to which there was no error."""
    pieces, position, size = [], start, 64
    while not reader.eof and position < len(data):
        chunk = data[position : max(position + 1, min(position + size, slow))]
        pending, size = chunk, min(2 * size, _LONGEST_READ)
        while not reader.eof:
            try:
                pieces.append(reader.decompress(pending, _LONGEST_WRITE))
            except Exception:  # Each library has its own, and lz4's is RuntimeError.
                return _Stream(b"".join(pieces), position + len(chunk), "damaged"), position
            budget.spend(len(pieces[-1]))
            if len(pieces[-1]) < _LONGEST_WRITE:
                break
            pending = getattr(reader, "unconsumed_tail", b"")
        position += len(chunk)
    end = position - len(reader.unused_data or b"")
    return _Stream(b"".join(pieces), end, "complete" if reader.eof else "truncated"), position


def _bz2() -> Any:
    import bz2

    return bz2.BZ2Decompressor()


def _lzma() -> Any:
    import lzma

    return lzma.LZMADecompressor(memlimit=1 << 28)


def _zstd() -> Any:
    import pyzstd

    return pyzstd.ZstdDecompressor()


def _lz4() -> Any:
    import lz4.frame

    return lz4.frame.LZ4FrameDecompressor()


def _zip_entry(data: bytes, start: int, budget: Budget) -> _Stream:
    """By its local header, for a zip file that is cut off or lies within other data."""
    name, extra = (int.from_bytes(data[n : n + 2], "little") for n in (start + 26, start + 28))
    return _read(partial(zlib.decompressobj, -15), data, start + 30 + name + extra, budget)


def _snappy_frames(data: bytes, start: int, budget: Budget) -> _Stream:
    """Chunk by chunk, since the library gives all or nothing."""
    pieces: list[bytes] = []
    while (kind := data[start : start + 1]) and kind in b"\x00\x01\xfe\xff":
        end = start + 4 + int.from_bytes(data[start + 1 : start + 4], "little")
        if kind == b"\xff" and not _SNAPPY.startswith(data[start : start + len(_SNAPPY)]):
            return _Stream(b"".join(pieces), start, "damaged")
        if end == start + 4:  # Zeros that follow the stream.
            break
        if end > len(data):
            return _Stream(b"".join(pieces), len(data), "truncated")
        if kind in b"\x00\x01":
            body = data[start + 8 : end]
            if not (piece := _snappy(body, budget) if kind == b"\0" else body):
                return _Stream(b"".join(pieces), end, "damaged")
            budget.spend(len(piece))
            pieces.append(piece)
        start = end
    return _Stream(b"".join(pieces), start, "complete")


_ZLIB = _Codec("zlib", b"x\x9c", partial(_read, zlib.decompressobj))
_CODECS = (
    _Codec("gzip", b"\x1f\x8b\x08", partial(_read, partial(zlib.decompressobj, 31))),
    _ZLIB,
    *(_ZLIB._replace(magic=magic) for magic in (b"x\x01", b"x\x5e", b"x\xda")),
    _Codec("bz2", b"BZh", partial(_read, _bz2), rb"[1-9](?:1AY&SY|\x17rE8P)"),
    _Codec("xz", b"\xfd7zXZ\0", partial(_read, _lzma)),
    _Codec("lzma", b"]\0\0", partial(_read, _lzma), rb"(?!\0\0)..(?:\xff{8}|[^\0]...\0{4})\0"),
    _Codec("zstd", b"\x28\xb5\x2f\xfd", partial(_read, _zstd)),
    _Codec("lz4", b"\x04\x22\x4d\x18", partial(_read, _lz4)),
    _Codec("snappy", _SNAPPY, _snappy_frames),
    _Codec("zip", b"PK\x03\x04", _zip_entry, rb"(?=....\x08\0.{20})"),
)


def block(data: bytes, budget: Budget) -> Part | None:
    """A format with no magic is known only by the whole of the data being valid in it."""
    head = data[:256]
    if len(data) < 8 or (head.isascii() and head.translate(None, CONTROLS) == head):
        return None
    for name, unpack in _BLOCKS:
        # Even what doesn't compress grows only by a few bytes.
        if len(unpacked := unpack(data, budget)) > len(data) // 2:
            budget.spend(len(unpacked))
            return Part(name, unpacked, "stored", "member")
    return None


def _snappy(data: bytes, budget: Budget) -> bytes:
    import cramjam

    with suppress(cramjam.DecompressionError):
        size = cramjam.snappy.decompress_raw_len(data)
        # No more than this is possible, and the first thing after the size is a literal.
        if size <= 22 * len(data) and data[:6][(size.bit_length() + 6) // 7 :][:1] in _LITERALS:
            if size > budget.left:
                budget.spend(size)
            return bytes(cramjam.snappy.decompress_raw(data))
    return b""


def _lz4_block(data: bytes, budget: Budget) -> bytes:
    """With its size before it, as Python's library writes it, or without."""
    import lz4.block

    most = min(255 * len(data), budget.left + 1)
    if 0 < int.from_bytes(data[:4], "little") <= most:
        with suppress(lz4.block.LZ4BlockError):
            return bytes(lz4.block.decompress(data))
    with suppress(lz4.block.LZ4BlockError):
        return bytes(lz4.block.decompress(data, most))
    return b""


def _deflate(data: bytes, budget: Budget) -> bytes:
    reader = zlib.decompressobj(-15)
    with suppress(zlib.error):
        unpacked = reader.decompress(data, budget.left + 1)
        if len(unpacked) > budget.left or (reader.eof and not reader.unused_data):
            return unpacked
    return b""


def _brotli(data: bytes, budget: Budget) -> bytes:
    import cramjam

    try:
        return bytes(cramjam.brotli.decompress(data, max_output_size=budget.left))
    except cramjam.OutputLimitExceededError:
        budget.spend(budget.left + 1)
    except cramjam.DecompressionError:
        pass
    return b""


_BLOCKS = (("snappy", _snappy), ("lz4", _lz4_block), ("deflate", _deflate), ("brotli", _brotli))
