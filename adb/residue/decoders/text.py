"""Bytes that are written as text: base64, base32 and hex, in runs anywhere in some data."""

import binascii
import re
import string
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

from adb.residue.decoders.blobs import Part, classes

NAMES = ("base64", "base32", "hex")

_ALPHABET = (string.ascii_letters + string.digits + "+/-_").encode()
_HEX_DIGITS = string.hexdigits.encode()
_HEX_GAPS = b" :\r\n"
_BASE64_CLASSES = classes(a=_ALPHABET, n=b"\r\n", s=b" \t")
_HEX_CLASSES = classes(h=_HEX_DIGITS, n=b"\r\n", s=b" :", p=b".", d=b"-")
# Four bytes are the least that is read. A run goes on after a line that is long enough.
_BASE64 = rb"aaaaaaa*+(?:(?<=a{16})n[ns]*+a++)*+"
# In large data only runs with a capital inside are read, unless that is the T of a time.
_LARGE = 4096
_RUN_CLASSES = classes(a=_ALPHABET)
_MIXED_CLASSES = classes(
    a=_ALPHABET, n=b"\r\n", s=b" \t", U=string.ascii_uppercase.encode(), d=b"0123456789", h=b"-"
)
_MIXED = rb"U(?<=[aUdh]U)(?<!hddU)[aUdh]*+(?<=[aUdh]{7})(?:(?<=[aUdh]{16})n[ns]*+[aUdh]++)*+"
# A float's decimals are left out, as a printed vector has thousands.
_HEX = rb"hhhhhhhh(?<!h{9})(?:(?<!ph{8})|(?=h{16}))h*+(?:(?<=h{16})n[ns]*+h++)*+"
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
    hex_spans = _hex_spans(data)
    short = [data[start:end] for start, end in hex_spans if end - start < 2 * _VALUE]
    long = [(start, end) for start, end in hex_spans if end - start >= 2 * _VALUE]
    for end, name, decoded in chain(_base64_runs(data), _hex_runs(data, long)):
        if len(decoded[0]) >= _VALUE:
            if decoded[0] not in seen:
                seen.add(decoded[0])
                # An escape, or the data's own structure, may have ended the run early.
                cut = data[end : end + 1] not in b"=\"' \r\n,;)]}<" or data[end : end + 2] == b"=\n"
                yield Part(name, decoded[0], "value", cut=cut)
            decoded = decoded[1:]
        rest.setdefault(name, {}).update(dict.fromkeys(decoded))
    if together := _hex_together(short):
        rest.setdefault("hex", {})[together] = None
    for name, pieces in rest.items():
        yield Part(name, b"\0".join(pieces), "bytes", cut=True)


def _base64_runs(data: bytes) -> Iterator[_Run]:
    seen = set()
    for start, end in _base64_spans(data):
        if (run := data[start:end]) in seen:
            continue
        seen.add(run)
        for name, decoded in _token(run) if end - start < 80 else _readings(run):
            yield _Run(end, name, decoded)


def _hex_spans(data: bytes) -> list[tuple[int, int]]:
    mask = data.translate(_HEX_CLASSES)
    if b"-" in data:
        mask = mask.replace(_UUID, b"." * len(_UUID))
    runs = chain(_compiled(_HEX).finditer(mask), _compiled(_SPACED_HEX).finditer(mask))
    return list(map(re.Match.span, runs))


def _hex_runs(data: bytes, spans: list[tuple[int, int]]) -> Iterator[_Run]:
    for start, end in spans:
        digits = data[start:end].translate(None, _HEX_GAPS)
        if digits.strip(digits[:1]):  # A row of threes decodes to another, without end.
            yield _Run(end, "hex", (_hex(digits), _hex(digits[1:])))


def _hex_together(runs: list[bytes]) -> bytes:
    """Decode many ids and digests in two calls. Each is in line with its bytes in one of them."""
    varied = [run for run in dict.fromkeys(runs) if run.strip(run[:1])]
    digits = b"0000".join(varied).translate(None, _HEX_GAPS)
    return _hex(digits) + b"\0" + _hex(digits[1:]) if digits else b""


def _base64_spans(data: bytes) -> Iterator[tuple[int, int]]:
    if len(data) < _LARGE:
        runs = _compiled(_BASE64).finditer(data.translate(_BASE64_CLASSES))
        return (found.span() for found in runs)
    mixed = list(_compiled(_MIXED).finditer(data.translate(_MIXED_CLASSES)))
    mask = data.translate(_RUN_CLASSES) if mixed else b""
    return ((mask.rfind(b".", 0, found.start()) + 1, found.end()) for found in mixed)


def plain_base64(text: bytes) -> Iterator[bytes]:
    """Give the rare base64 of a text that looks like a word, and is not decoded in large data."""
    for skipped in range(3):
        whole = text[skipped : len(text) - (len(text) - skipped) % 3]
        encoded = binascii.b2a_base64(whole, newline=False)
        if len(encoded) >= 8 and len(whole) >= len(text) - 2 and encoded[1:] == encoded[1:].lower():
            yield encoded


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
