"""Bytes that are written as text: base64, base32 and hex, in runs anywhere in some data."""

import binascii
import re
import string
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from adb.residue.decoders.blobs import Part, classes

NAMES = ("base64", "base32", "hex")

_ALPHABET = (string.ascii_letters + string.digits + "+/-_").encode()
_HEX_DIGITS = string.hexdigits.encode()
_BASE64_CLASSES = classes(a=_ALPHABET, n=b"\r\n", s=b" \t")
_HEX_CLASSES = classes(h=_HEX_DIGITS, n=b"\r\n", s=b" :", p=b".", d=b"-")
# Four bytes are the least that is read. A run goes on after a line that is long enough.
_BASE64 = rb"aaaaaaa*+(?:(?<=a{16})n[ns]*+a++)*+"
# A float's decimals are left out, as a printed vector has thousands.
_HEX = rb"hhhhhhhh(?<![hp]h{8})h*+(?:(?<=h{16})n[ns]*+h++)*+"
_SPACED_HEX = rb"hhshhshh(?<!hhhshhshh)(?:[sn]{1,2}hh(?!h))++"
_UUID = b"hhhhhhhhdhhhhdhhhhdhhhhdhhhhhhhhhhhh"
_USUAL_WIDTHS = (60, 64, 76)
_STANDARD = bytes.maketrans(b"-_", b"+/")
_BASE32_ALPHABET = (string.ascii_uppercase + "234567").encode()
_BASE32_DIGITS = bytes.maketrans(
    _BASE32_ALPHABET, (string.digits + "abcdefghijklmnopqrstuv").encode()
)
_PRINTABLE = bytes(range(32, 127))
# From this many bytes, a run may be a packed value, and is decoded on its own.
_VALUE = 33


class _Run(NamedTuple):
    end: int
    name: str
    # One for each alignment, as other letters may stand right before it. The first is its own.
    decoded: tuple[bytes, ...]


def parts(data: bytes) -> Iterator[Part]:
    """Most runs are ids and most alignments are noise, so those are searched together."""
    rest: dict[str, dict[bytes, None]] = {}
    seen = set()
    for end, name, decoded in _runs(data):
        if len(decoded[0]) >= _VALUE:
            if decoded[0] not in seen:
                seen.add(decoded[0])
                # An escape, or the data's own structure, may have ended the run early.
                cut = data[end : end + 1] not in b"=\"' \r\n,;)]}<" or data[end : end + 2] == b"=\n"
                yield Part(name, decoded[0], "value", cut=cut)
            decoded = decoded[1:]
        rest.setdefault(name, {}).update(dict.fromkeys(decoded))
    for name, pieces in rest.items():
        yield Part(name, b"\0".join(pieces), "bytes", cut=True)


def _runs(data: bytes) -> Iterator[_Run]:
    for found in _compiled(_BASE64).finditer(data.translate(_BASE64_CLASSES)):
        start, end = found.span()
        run = data[start:end]
        for name, decoded in _token(run) if end - start < 80 else _readings(run):
            yield _Run(end, name, decoded)
    mask = data.translate(_HEX_CLASSES).replace(_UUID, b"." * len(_UUID))
    for found in (*_compiled(_HEX).finditer(mask), *_compiled(_SPACED_HEX).finditer(mask)):
        digits = data[found.start() : found.end()].translate(None, b" :\r\n")
        if digits.strip(digits[:1]):  # A row of threes decodes to another, without end.
            yield _Run(found.end(), "hex", (_hex(digits), _hex(digits[1:])))


def is_all_of(part: Part, data: bytes) -> bool:
    """Whether some data is nothing but the base64 of this part."""
    return part.role == "value" and len(data.translate(None, b'"=\r\n')) * 3 // 4 == len(part.data)


def _readings(run: bytes) -> tuple[tuple[str, tuple[bytes, ...]], ...]:
    lines = run.split()
    run = b"".join(lines)
    if len(run) > 12 and not run.translate(None, _HEX_DIGITS + b"-"):
        return ()
    decoded = [_base64(run[skipped:]) for skipped in range(4)]
    if len(lines) > 1 and len(lines[0]) not in _USUAL_WIDTHS:
        decoded += map(_base64, lines)
    if run[1:].islower() or run.isdigit() or (run.isupper() and b"-" in run[1:-1]):
        # Nearly always a word, a name or a code. The rare base64 that looks so is of plain text.
        decoded = [each for each in decoded if each[5:] and not each.translate(None, _PRINTABLE)]
    found = [("base64", tuple(decoded))] if decoded else []
    if not run.translate(None, _BASE32_ALPHABET):
        found.append(("base32", _base32(run)))
    return tuple(found)


# Words and ids come again and again.
_token = lru_cache(20_000)(_readings)
_compiled = lru_cache(re.compile)


def _base64(run: bytes) -> bytes:
    whole = run[: len(run) - (len(run) % 4 == 1)]
    return binascii.a2b_base64(whole.translate(_STANDARD) + b"==")


def _base32(run: bytes) -> tuple[bytes, ...]:
    """At every bit's offset. `base64.b32decode` is a loop in Python, and knows only one."""
    number, bits = int(run.translate(_BASE32_DIGITS), 32), 5 * len(run)
    shifts = ((bits + n) % 8 for n in range(8))
    return tuple((number >> shift).to_bytes((bits - shift + 7) // 8) for shift in shifts)


def _hex(digits: bytes) -> bytes:
    return binascii.a2b_hex(digits[: len(digits) & ~1])
