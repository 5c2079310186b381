"""PostgreSQL's large values, as they lie in its pages and its WAL: compressed, and in chunks.

They are found by their own headers, so those of a tuple that nothing points to are found too.
"""

import struct
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

_LONGEST_CHUNK = 2000
_LONGEST_TUPLE = 8192
_FIRST_USER_OID = 16_384
_SIZE = (1 << 30) - 1
_SHORTEST = 32


def values(data: bytes, *, aligned: bool) -> Iterator[bytes]:
    """In a page a value starts at a multiple of four bytes. In the WAL it may start anywhere."""
    import numpy as np

    chunks: dict[int, dict[int, bytes]] = defaultdict(dict)
    for shift in range(1 if aligned else 4) if len(data) > _SHORTEST else ():
        words = np.frombuffer(data, "<u4", (len(data) - shift) // 4, shift)
        is_header = (words > 4 << 2) & (words < _LONGEST_TUPLE << 2)
        starts = np.flatnonzero(is_header[2:-1]) + 2
        sizes, flags = words[starts] >> 2, words[starts] & 3
        # A chunk follows its value's id and its own number. The first and the later ones are full.
        numbers, ids = words[starts - 1], words[starts - 2]
        is_chunk = (flags == 0) & (sizes <= _LONGEST_CHUNK) & (ids >= _FIRST_USER_OID)
        is_chunk &= (numbers < 1 << 19) & (
            np.isin(ids, ids[is_chunk & (sizes == _LONGEST_CHUNK)]) | (numbers == 0)
        )
        raw = words[starts + 1] & _SIZE
        is_inline = (flags == 2) & (sizes > _SHORTEST) & (raw > sizes) & (raw < 256 * sizes)
        for at in (4 * starts[is_chunk & ((sizes > _SHORTEST) | (numbers > 0))] + shift).tolist():
            id, number, header = struct.unpack_from("<III", data, at - 8)
            chunks[id][number] = data[at + 4 : at + (header >> 2)]
        for at in (4 * starts[is_inline] + shift).tolist():
            [header] = struct.unpack_from("<I", data, at)
            yield from _unpacked(data[at + 4 : at + (header >> 2)])
    for own in chunks.values():
        whole = b"".join(own[number] for number in sorted(own))
        if len(own) > 1:
            yield whole
        if 0 in own:
            yield from _unpacked(whole)


def _unpacked(packed: bytes) -> Iterator[bytes]:
    """Its first four bytes give its size and its method."""
    import lz4.block

    method, size = divmod(int.from_bytes(packed[:4], "little"), _SIZE + 1)
    if len(packed) < size < 256 * len(packed):
        if method == 0 and len(unpacked := _pglz(packed[4:], size)) >= len(packed):
            yield unpacked
        elif method == 1:
            with suppress(lz4.block.LZ4BlockError):
                yield lz4.block.decompress(packed[4:], size)


def _pglz(packed: bytes, size: int) -> bytes:
    """As far as it reads. Each bit of a control byte announces a literal, or a repetition."""
    done, at = bytearray(), 0
    with suppress(IndexError):
        while len(done) < size:
            control, at = packed[at], at + 1
            for bit in range(8):
                if not control >> bit & 1:
                    done.append(packed[at])
                    at += 1
                    continue
                length, back = (packed[at] & 0x0F) + 3, (packed[at] & 0xF0) << 4 | packed[at + 1]
                at += 2
                if length == 18:
                    length, at = length + packed[at], at + 1
                if not 0 < back <= len(done):
                    return bytes(done)
                done += (done[-back:][:length] * (length // back + 1))[:length]
    return bytes(done)
