"""The patterns of bytes in which a text may be stored."""

import re
import string
from collections.abc import Callable, Iterable, Iterator
from functools import cache, cached_property
from itertools import accumulate
from operator import itemgetter
from typing import Any, Generic, NamedTuple, TypeVar

from ahocorasick_rs import BytesAhoCorasick, Implementation

from adb.residue.decoders.blobs import BINARY, CONTROLS, classes
from adb.residue.decoders.folding import fold

# A numpy array. Numpy isn't imported, as most commands never need it.
Vector = Any
T = TypeVar("T")

_ASCII_LETTERS = (string.ascii_letters + string.digits).encode()
_SIGNS_AS_SPACES = bytes(n if n in _ASCII_LETTERS else 32 for n in range(256))
_LOWER = bytes(range(256)).lower()
# Below these sizes a text is found only as a token of its own. From the last, it may be cut.
_SHORT, _SHORT_HEX, _LONG = 6, 12, 8
_WIDEST_GAP = 64
# From this many digits, a number is found however they are grouped, and after a dialling code.
_PHONE = 9
_GROUPING = re.compile(rb"[ ()./-]{1,3}")
_NUMBER_BEFORE = re.compile(rb"(?:[0-9A-Za-z]|\d[.:/ -])\Z")
_DIALLING_CODE = re.compile(
    rb"(?<![0-9A-Za-z.])(?:(?:\+|%2[Bb]|00)\d{1,3}|1)[ (./-]{0,2}(?:0\) ?)?\Z"
)
_NUMBER_AFTER = re.compile(rb"[0-9A-Za-z]|[:/-]\d|\.0*+[1-9]")
_SAME_CLASS = re.compile(rb"[A-Za-z][a-z]|[A-Z]{2}|\d\d")
_CONTEXT = 40
_BYTES_SEARCHED_PER_KEY_BUILT = 1000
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

    def spans(self, found: Iterable[tuple[int, int]]) -> Iterator[tuple[int, int]]:
        """Turn spans of `joined`, by rising start, into spans of the data."""
        offset, counted = 0, 0
        for start, end in found:
            offset, counted = self.mask.find(b"a", self._after(offset, start - counted)), start
            yield offset, self._after(offset, end - start)

    def _after(self, offset: int, count: int) -> int:
        while count:
            start = self.mask.find(b"a", offset)
            offset = start + count
            count -= self.mask.count(b"a", start, offset)
        return offset


class TextPattern:
    """A spelling's letters are found first, and what stands between and around them is judged."""

    def __init__(self, spelling: str, *, word: bool = False, bounded: bool = False) -> None:
        """A `word` must be a token. One that is `bounded` mustn't be inside a longer word."""
        self._is_bounded = bounded
        self._spelling = fold(spelling).encode()
        self.letters = self._spelling.translate(None, _FOLDED.signs)
        self._is_hex = not self.letters.strip(b"0123456789abcdef")
        # A character of Chinese or Japanese says as much as three letters.
        self._size = sum(3 if c >= "\u2e80" else 1 for c in self.letters.decode())
        self._is_token = word or self._size < (_SHORT_HEX if self._is_hex else _SHORT)
        self._is_phone = self.letters.isdigit() and self._size >= _PHONE
        self.is_long = not self._is_token and self._size >= _LONG

    def accepts(self, text: Letters, start: int, end: int) -> bool:
        """Return whether a span that has its letters is this spelling."""
        gaps = _gaps(text.data[start:end], text.mask[start:end])
        if self._is_phone and _is_grouped_number(text.data, start, end, gaps):
            return True
        if self._is_bounded and _goes_on(text.data, start, end):
            return False
        return self._allows(gaps) and (
            not self._is_token or self.stands_alone(text.data, start, end, gaps)
        )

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
        if (self._own_gaps or self._size > _SHORT) and _compiled(_HARMLESS).match(after):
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


class Needles(Generic[T]):
    """Strings of bytes, each with its values, that are all found in one pass.

    An automaton can't grow, so the newest strings have a small one of their own.
    """

    def __init__(self) -> None:
        self._values: dict[bytes, list[T]] = {}
        self._keys: list[bytes] = []
        self._built = self._extra_bytes = 0
        # Each automaton, after the index of its first key.
        self._automata: list[tuple[int, BytesAhoCorasick]] = []

    def __bool__(self) -> bool:
        return bool(self._keys)

    def add(self, needle: bytes, value: T) -> None:
        if needle not in self._values:
            self._keys.append(needle)
        self._values.setdefault(needle, []).append(value)

    def remove(self, is_unwanted: Callable[[T], bool]) -> None:
        kept = ((key, [v for v in own if not is_unwanted(v)]) for key, own in self._values.items())
        self._values = {key: own for key, own in kept if own}
        if len(self._values) < len(self._keys):
            self._keys, self._automata, self._built = list(self._values), [], 0

    def find(self, data: bytes) -> list[tuple[int, int, list[T]]]:
        """Return the start, end and values of every occurrence, by rising start."""
        if self._built < len(self._keys):
            self._build()
        # Once the further passes have cost as much as building one automaton would, we do that.
        self._extra_bytes += len(data) * (len(self._automata) - 1)
        if self._extra_bytes > _BYTES_SEARCHED_PER_KEY_BUILT * len(self._keys):
            self._automata, self._built, self._extra_bytes = [], 0, 0
            self._build()
        found = [
            (start, end, self._values[self._keys[first + which]])
            for first, automaton in self._automata
            for which, start, end in automaton.find_matches_as_indexes(data, overlapping=True)
        ]
        return sorted(found, key=itemgetter(0))

    def _build(self) -> None:
        first, self._built = self._built, len(self._keys)
        # Each is larger than the next, so a key is seldom built again.
        while self._automata and first - self._automata[-1][0] <= self._built - first:
            first = self._automata.pop()[0]
        # For a few keys the library would pick a DFA, which takes long to build for a short life.
        kind = Implementation.ContiguousNFA if first else None
        self._automata.append((first, BytesAhoCorasick(self._keys[first:], implementation=kind)))


class Words:
    """ASCII words in small letters, which count only where they stand alone."""

    def __init__(self) -> None:
        self._needles: Needles[TextPattern] = Needles()

    def add(self, word: bytes) -> None:
        self._needles.add(b" %b " % word, TextPattern(word.decode(), word=True))

    def find(self, data: bytes, before: int = 0, after: int = 0) -> set[bytes]:
        """So many bytes `before` and `after` the rest are only its surroundings."""
        # Only wide forms and accents need folding, and a binary file has neither.
        plain = data.isascii() or b"\0" in data
        lower = data.lower() if plain else fold(data.decode(errors="surrogateescape")).encode()
        found = set()
        for start, _, (word, *_) in self._needles.find(b" %b " % lower.translate(_SIGNS_AS_SPACES)):
            end = start + len(word.letters)
            is_wanted = word.letters not in found and before <= start and end <= len(lower) - after
            if is_wanted and word.stands_alone(lower, start, end, {}):
                found.add(word.letters)
        return found


def _gaps(data: bytes, mask: bytes) -> dict[int, bytes]:
    """What stands between letters, by how many come before it."""
    spans = [found.span() for found in _compiled(rb"\.+").finditer(mask)]
    skipped = accumulate((end - start for start, end in spans), initial=0)
    return {start - n: data[start:end] for (start, end), n in zip(spans, skipped, strict=False)}


def _is_grouped_number(data: bytes, start: int, end: int, gaps: dict[int, bytes]) -> bool:
    """Return whether some digits are a whole number, as people write a phone's or a card's."""
    before = data[max(0, start - _CONTEXT) : start]
    if not all(map(_GROUPING.fullmatch, gaps.values())) or list(gaps.values()) == [b"."]:
        return False
    if _NUMBER_AFTER.match(data, end):
        return False
    if b" " in gaps.values() and data[end : end + 1] == b" " and data[end + 1 : end + 2].isdigit():
        return False
    return bool(_DIALLING_CODE.search(before) or not _NUMBER_BEFORE.search(before))


def _goes_on(data: bytes, start: int, end: int) -> bool:
    """Return whether a span of a text is part of a longer word or number.

    In binary data that can't be told: the next byte may be a length, or another column's.
    """
    around = data[max(0, start - _CONTEXT) : end + _CONTEXT]
    if around.translate(None, CONTROLS) != around:
        return False
    edges = data[max(0, start - 1) : start + 1], data[end - 1 : end + 1]
    return any(map(_SAME_CLASS.fullmatch, edges))


def _is_placed(leading: bytes, trailing: bytes, size: int) -> bool:
    """A few bytes turn up in any large binary file, but seldom in text or as a value."""
    if not leading or trailing[:1] in b"\0" or leading[-1] in (0, size, 0xA0 + size):
        return True
    before, after = (each.decode(errors="replace") for each in (leading, trailing))
    beside = (_compiled(BINARY).split(each, maxsplit=1)[0] for each in (before[::-1], after))
    return size + sum(map(len, beside)) >= _SHORT


def _is_text(data: bytes) -> bool:
    return data.isascii() and data.translate(None, CONTROLS) == data
