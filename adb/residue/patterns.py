"""The patterns of bytes in which a text or an embedding may be stored."""

import re
import string
from collections.abc import Iterator, Mapping
from functools import cache, cached_property
from itertools import accumulate
from typing import Any, NamedTuple

from adb.residue.decoders.blobs import BINARY, CONTROLS, classes
from adb.residue.decoders.folding import fold

# A numpy array. Numpy isn't imported, as most commands never need it.
Vector = Any

_ASCII_LETTERS = (string.ascii_letters + string.digits).encode()
_LOWER = bytes(range(256)).lower()
# Below these sizes a text is found only as a token of its own. From the last, it may be cut.
_SHORT, _SHORT_HEX, _LONG = 6, 12, 8
_WIDEST_GAP = 64
_CONTEXT = 40
# A letter that continues a word. Some scripts have no spaces, or add their particles directly.
_LETTER = r"[^\W_\u0e00-\u0eff\u1100-\u11ff\u2e80-\U0003ffff]"
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
# What makes a number part of a UUID, a float, a date or a time. What stands before it comes first.
_LARGER = (
    r"(?:(?<![g-z])[0-9a-f]{4}-|\d\.|(?<![^\s\[,(-])\.|(?<![a-z\d])\d+[:/-]|\d:\d\d,"
    r"|\d:\d\d(?:\.\d+)? ?[+-]"
    r"|\dt\d\d:|\de[+-]|&#)\Z",
    # In a row's bytes, the next column may follow a sentence's full stop: an id, say, or a date.
    r"-[0-9a-f]{4}(?![g-z])|\.\d++(?:e[+-]?\d++)?(?![a-z-])|[:/-]\d",
)
_BEFORE_A_YEAR = rf"(?:\b{_MONTH}[ ./-]+(?:\d\d?,? )?|\d:\d\d (?:[a-z]{{3,4}} )?)\Z"
# An amount's cents, or a date's time.
_HARMLESS = r"\.00?(?!\d)|t\d\d:"

_compiled = cache(re.compile)


class _Alphabet(NamedTuple):
    signs: bytes
    classes: bytes


def _alphabet(letters: bytes) -> _Alphabet:
    return _Alphabet(bytes(range(256)).translate(None, letters), classes(a=letters))


# In raw bytes only ASCII counts. In folded text, all that isn't ASCII is a letter.
_RAW, _FOLDED = _alphabet(_ASCII_LETTERS), _alphabet(_ASCII_LETTERS + bytes(range(128, 256)))


class Letters:
    """The letters and digits of some data, with nothing between them, and where each was."""

    def __init__(self, data: bytes, *, folded: bool = False) -> None:
        self.data = data
        self._alphabet = _FOLDED if folded else _RAW
        self.joined = data.translate(_LOWER, self._alphabet.signs)

    @cached_property
    def mask(self) -> bytes:
        return self.data.translate(self._alphabet.classes)

    def spans(self, letters: bytes) -> Iterator[tuple[int, int]]:
        offset, counted, index = 0, 0, -1
        while (index := self.joined.find(letters, index + 1)) >= 0:
            offset, counted = self.mask.find(b"a", self._after(offset, index - counted)), index
            yield offset, self._after(offset, len(letters))

    def _after(self, offset: int, count: int) -> int:
        while count:
            start = self.mask.find(b"a", offset)
            offset = start + count
            count -= self.mask.count(b"a", start, offset)
        return offset


class TextPattern:
    """A spelling's letters are found first, and what stands between and around them is judged."""

    def __init__(self, spelling: str, *, word: bool = False) -> None:
        self._spelling = fold(spelling).encode()
        self.letters = self._spelling.translate(None, _FOLDED.signs)
        self._is_hex = not self.letters.strip(b"0123456789abcdef")
        # A character of Chinese or Japanese says as much as three letters.
        self._size = sum(3 if c >= "\u2e80" else 1 for c in self.letters.decode())
        self._is_token = word or self._size < (_SHORT_HEX if self._is_hex else _SHORT)
        self.is_long = not self._is_token and self._size >= _LONG

    def spans(self, text: Letters) -> Iterator[tuple[int, int]]:
        if self.letters and self.letters in text.joined:
            for start, end in text.spans(self.letters):
                gaps = _gaps(text.data[start:end], text.mask[start:end])
                if self._allows(gaps) and (
                    not self._is_token or self.stands_alone(text.data, start, end, gaps)
                ):
                    yield start, end

    @cached_property
    def _own_gaps(self) -> dict[int, bytes]:
        spelt = self._spelling.strip(_FOLDED.signs)
        return _gaps(spelt, spelt.translate(_FOLDED.classes))

    def _allows(self, gaps: dict[int, bytes]) -> bool:
        if not gaps or gaps == self._own_gaps:
            return True
        widest = max(6, 2 * max(map(len, self._own_gaps.values()), default=0))
        if not self.is_long:
            return all(self._allows_gap(at, gap, widest) for at, gap in gaps.items())
        # With zeros between all letters it is UTF-16 or UTF-32, which is found as that.
        if sum(b"\0" in gap for gap in gaps.values()) == len(self.letters) - 1:
            return False
        # A list of small numbers is no long one, unless it is merely spelt out.
        if self._is_hex and len(gaps) > len(self.letters) // 2 and set(gaps.values()) != {b" "}:
            return False
        return max(map(len, gaps.values())) <= max(widest, _WIDEST_GAP)

    def _allows_gap(self, at: int, gap: bytes, widest: int) -> bool:
        if (own := self._own_gaps.get(at)) is not None:
            if not self._is_token or gap == own:
                return len(gap) <= widest
            return len(gap) <= 3 and _is_text(gap) and not (self._is_hex and b":" in gap)
        if not (self._is_hex or self.letters[at - 1 : at + 1].isdigit()):
            return False
        # Digits in groups. With few of them, a hyphen makes a date and a point a float.
        digits = len(self.letters[at:]) - len(self.letters[at:].lstrip(string.digits.encode()))
        thousands = (b",", b"'", b"_", b".") if self._size > 6 else (b",", b"'", b"_")
        return (
            gap == b" " or (gap == b"-" and self._size > 5) or (gap in thousands and not digits % 3)
        )

    def stands_alone(self, data: bytes, start: int, end: int, gaps: dict[int, bytes]) -> bool:
        leading, trailing = data[max(0, start - _CONTEXT) : start], data[end : end + _CONTEXT]
        before, after = (fold(x.decode(errors="surrogateescape")) for x in (leading, trailing))
        own, letter = self.letters.decode(), _compiled(_LETTER).match
        if self._own_gaps and _compiled(_HARMLESS).match(after):
            after = ""
        if (letter(before[-1:]) and letter(own)) or (letter(after) and letter(own[-1])):
            return False
        if end - start < 5 and not _is_placed(leading, trailing, end - start):
            return False
        if not self._is_hex:
            return True
        if _compiled(_LARGER[0]).search(before) or _compiled(_LARGER[1]).match(after):
            return False
        if len(own) == 4 and own[:2] in ("19", "20") and _compiled(_BEFORE_A_YEAR).search(before):
            return False
        # Groups that go on are a list, or another number.
        signs = {gap.decode() for at, gap in gaps.items() if gap != self._own_gaps.get(at)}
        return not any(
            (before.endswith(sign) and before.removesuffix(sign)[-1:].isdigit())
            or (after.startswith(sign) and after.removeprefix(sign).lstrip("-")[:1].isdigit())
            for sign in signs
        )


def whole_words(words: Mapping[str, TextPattern], data: bytes) -> Iterator[str]:
    """The names of the ASCII words that stand in some data. It is fast on a miss."""
    # Only wide forms and accents need folding, and a binary file has neither.
    plain = data.isascii() or b"\0" in data
    lower = data.lower() if plain else fold(data.decode(errors="surrogateescape")).encode()
    for name, word in words.items():
        start = lower.find(word.letters)
        while start >= 0 and not word.stands_alone(lower, start, start + len(word.letters), {}):
            start = lower.find(word.letters, start + 1)
        if start >= 0:
            yield name


def _gaps(data: bytes, mask: bytes) -> dict[int, bytes]:
    """What stands between letters, by how many come before it."""
    spans = [found.span() for found in _compiled(rb"\.+").finditer(mask)]
    skipped = accumulate((end - start for start, end in spans), initial=0)
    return {start - n: data[start:end] for (start, end), n in zip(spans, skipped, strict=False)}


def _is_placed(leading: bytes, trailing: bytes, size: int) -> bool:
    """A few bytes turn up in any large binary file, but seldom in text or as a value."""
    if not leading or trailing[:1] in b"\0" or leading[-1] in (0, size, 0xA0 + size):
        return True
    before, after = (each.decode(errors="replace") for each in (leading, trailing))
    beside = (_compiled(BINARY).split(each, maxsplit=1)[0] for each in (before[::-1], after))
    return size + sum(map(len, beside)) >= _SHORT


def _is_text(data: bytes) -> bool:
    return data.isascii() and data.translate(None, CONTROLS) == data


# A number's type, the bytes of its own before it, and how many of its leading bytes are compared.
# Stores normalise vectors again, which changes the rest. Pickle and msgpack tag each number.
_LAYOUTS = (
    ("<f4", 0, 2),
    ("<f8", 0, 3),
    (">f4", 0, 2),
    (">f4", 1, 2),
    (">f8", 1, 3),
    ("<f2", 0, 2),
    (">f2", 0, 2),
)
_WINDOW = 16


class _Packed(NamedTuple):
    """Found by one number that isn't zero, and then compared with a stride."""

    anchor: bytes
    anchor_at: int
    stride: int
    # The first compared byte of every number, then the second, and so on.
    lanes: tuple[bytes, ...]

    def offsets(self, data: bytes) -> Iterator[int]:
        found = -1
        while (found := data.find(self.anchor, found + 1)) >= 0:
            if self.may_be_at(data, found):
                yield found - self.anchor_at

    def may_be_at(self, data: bytes, anchor: int) -> bool:
        at, size = anchor - self.anchor_at, self.stride * (len(self.lanes[0]) - 1) + 1
        for lane in self.lanes:
            if at < 0 or data[at : at + size : self.stride] != lane:
                return False
            at += 1
        return True


class _Printed(NamedTuple):
    anchor: bytes
    pattern: bytes
    # The most that it can stretch on either side of its anchor.
    reach: int

    def offsets(self, data: bytes) -> Iterator[int]:
        return (found.start() for found in re.finditer(self.pattern, data))

    def may_be_at(self, data: bytes, anchor: int) -> bool:
        return bool(
            _compiled(self.pattern).search(data, max(0, anchor - self.reach), anchor + self.reach)
        )


VectorPattern = _Packed | _Printed


def vector_patterns(vector: Vector) -> Iterator[VectorPattern]:
    """A stretch from each end, since a page's edge may split one and rounding spoil one."""
    length = float((vector @ vector) ** 0.5)
    if not length:
        return
    for each in [vector] + [vector / length] * (abs(length - 1) > 1e-4):
        stretches = [w for w in (each[:_WINDOW], each[-_WINDOW:]) if len(set(w)) > _WINDOW // 2]
        # A sparse vector is known only as a whole.
        for stretch in stretches or [each]:
            largest = int(abs(stretch).argmax())
            yield from (_packed(stretch, largest, *layout) for layout in _LAYOUTS)
            printed = [repr(number).removesuffix(".0")[:7].encode() for number in stretch.tolist()]
            yield _Printed(
                printed[largest],
                rb"[^,]{0,24},\s*".join(map(re.escape, printed)),
                64 * len(printed),
            )


def _packed(stretch: Vector, largest: int, dtype: str, tag: int, compared: int) -> _Packed:
    packed, size = stretch.astype(dtype).tobytes(), int(dtype[2])
    first = size - compared if dtype[0] == "<" else 0
    lanes = tuple(packed[first + n :: size] for n in range(compared))
    return _Packed(
        bytes(lane[largest] for lane in lanes), largest * (size + tag), size + tag, lanes
    )
