"""The patterns of bytes in which a text or an embedding may be stored."""

import json
import re
import unicodedata
from collections.abc import Iterable, Iterator

from adb.adapters.proxy.request_log import Vector

_SEPARATOR = re.compile(r"[^0-9A-Za-z\x80-\U0010ffff]+")
# Any sign, or one that JSON, a URL or XML has escaped.
_GAP = rb"(?:[^a-z0-9]|\\[nrt]|\\u[0-9a-f]{4}|%[0-9a-f]{2}|&#?\w{2,5};)"
# A number's type, the bytes of its own before it, and how many of its leading bytes are compared.
# Stores normalise vectors again, which changes the rest. Pickle and msgpack tag each number.
_LAYOUTS = (
    ("<f4", 0, 2),
    ("<f8", 0, 3),
    (">f4", 0, 2),
    (">f4", 1, 2),
    (">f8", 1, 3),
    ("<f2", 0, 2),
)
_WINDOW = 16


def text_pattern(texts: Iterable[str], encoding: str) -> re.Pattern[bytes]:
    """For lower-cased bytes. Frameworks change a text's case and its punctuation."""
    return re.compile(b"|".join(_text(text, encoding) for text in texts))


def _text(text: str, encoding: str) -> bytes:
    longest = max(map(len, _SEPARATOR.findall(text)), default=0)
    gap = _GAP + b"{0,%d}" % max(6, 2 * longest)
    words = filter(None, _SEPARATOR.split(text))
    return gap.join(b"".join(_letter(c, encoding) for c in word) for word in words)


def _letter(letter: str, encoding: str) -> bytes:
    cases = {letter, letter.lower(), letter.upper()}
    forms = cases | {unicodedata.normalize("NFD", each) for each in cases}
    forms |= {json.dumps(each)[1:-1] for each in forms}
    spelt = sorted({re.escape(each.encode(encoding).lower()) for each in forms})
    return spelt[0] if len(spelt) == 1 else b"(?:%b)" % b"|".join(spelt)


def vector_patterns(vector: Vector) -> Iterator[re.Pattern[bytes]]:
    """A stretch from each end, since a page's edge may split one and rounding spoil one."""
    length = float((vector @ vector) ** 0.5)
    if not length:
        return
    for each in [vector] + [vector / length] * (abs(length - 1) > 1e-4):
        stretches = [w for w in (each[:_WINDOW], each[-_WINDOW:]) if len(set(w)) > _WINDOW // 2]
        # A sparse vector is known only as a whole.
        for stretch in stretches or [each]:
            yield from (_packed(stretch, *layout) for layout in _LAYOUTS)
            printed = (re.escape(repr(float(number))[:7].encode()) for number in stretch)
            yield re.compile(rb"[^,]{0,24},\s*".join(printed))


def _packed(stretch: Vector, dtype: str, tag: int, compared: int) -> re.Pattern[bytes]:
    size = stretch.astype(dtype).itemsize
    numbers = (number.tobytes() for number in stretch.astype(dtype).reshape(-1, 1))
    leading = (each[-compared:] if dtype[0] == "<" else each[:compared] for each in numbers)
    between = b".{%d}" % (size + tag - compared)
    return re.compile(between.join(map(re.escape, leading)), re.DOTALL)
