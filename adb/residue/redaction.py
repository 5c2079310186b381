"""Taking secrets out of a text, in every spelling that a parser or the search knows."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import accumulate, islice
from typing import NamedTuple

from ahocorasick_rs import AhoCorasick, BytesAhoCorasick

from adb.errors import EpisodeError
from adb.parsing import fold, letters_and_digits, parts_of
from adb.residue.decoders import readings
from adb.residue.decoders.blobs import BINARY
from adb.residue.decoders.escapes import ENCODINGS
from adb.residue.decoders.folding import letters, variants

PART = "[part]"
# In place of a text that can't be masked with certainty.
EXCERPT = "[withheld]"
# What a mask looks like, in either case.
MASK = r"\[secret \d+ x\]|\[part(?: \d+)?\]|\[withheld\]"
# Texts get cut through a secret, so this many of its characters in a row are masked too.
FRAGMENT = 6
# A surrogate pair, or any other escape that a parser's JSON would decode.
_ESCAPE = re.compile(r'\\(?:u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|u[0-9a-fA-F]{4}|[bfnrt"\\/])')
_PIECE = re.compile(f"{_ESCAPE.pattern}|.", re.DOTALL)
_OPEN_ESCAPE = re.compile(r"(?<!\\)(?:\\\\)*(\\(?:u[0-9a-fA-F]{0,3})?)\Z")
# What the parsers read a reply by. They are our own words, whatever a secret shares with them.
_SYNTAX = re.compile(r'("(?:value|final_prediction|action)"\s*:|</?think>)')
# Words that say nothing of a phrase, and stand in all of our sentences.
_COMMON = re.compile(r"(?<!\S)(?:and|for|from|in|is|of|on|that|the|to|with)(?!\S)")
_PHRASE = re.compile(r"[^\W\d]+(?: [^\W\d]+){2,}")
_WORD = re.compile(r'(?:\\.|[^\s"\\])++', re.DOTALL)
_QUOTED = re.compile(r'(?:\\.|[^"])++', re.DOTALL)
_BINARY = re.compile(BINARY)


class _Span(NamedTuple):
    start: int
    end: int
    mask: str


class _Finder:
    def __init__(self, masks: dict[str, str]) -> None:
        masks.pop("", None)
        self._masks = list(masks.values())
        self._automaton = AhoCorasick(list(masks))

    def spans(self, text: str) -> list[_Span]:
        found = self._automaton.find_matches_as_indexes(text, overlapping=True)
        return [_Span(start, end, self._masks[which]) for which, start, end in found]


class Redactor:
    """Each secret is a target and its aliases.

    An exact spelling gets a mask in capitals, and any other that a parser knows the same mask in
    small letters. All else becomes `[part]`. So the parsers judge a masked reply as they judged
    the reply.
    """

    def __init__(self, secrets: Iterable[Sequence[str]], fragment: int = FRAGMENT) -> None:
        exact: dict[str, str] = {}
        loose: dict[str, str] = {}
        parts: set[str] = set()
        for spellings in secrets:
            for spelling in spellings:
                mask = loose.setdefault(_reduced(spelling), f"[secret {len(loose) + 1} x]")
                exact[spelling] = mask.upper()
            parts.update(parts_of(spellings[0]).values())
        respelt = {each for spelling in exact for each in variants(spelling)}
        raw = {each for text in respelt for each in _fragments(text, str, fragment)}
        folded = {each for text in respelt for each in _fragments(text, letters, fragment)}
        short = {each for each in map(letters, respelt) if len(each) < fragment}
        self._exact, self._loose = _Finder(exact), _Finder(loose)
        self._parts, self._raw, self._folded, self._short = (
            _Finder(dict.fromkeys(each, PART)) for each in (parts, raw, folded, short)
        )
        # The decoders know other encodings only by their ASCII.
        self._encoded_spellings = BytesAhoCorasick(
            [
                encoded
                for each in raw | {text for text in exact if len(text) < fragment}
                for encoding in (() if each.isascii() else ENCODINGS)
                if len(encoded := each.encode(encoding, "ignore")) >= max(3, len(each))
            ]
        )
        self._numbers: dict[str, int] = {}

    def text(self, text: str, *, parts: bool = True) -> str:
        """Without `parts`, a code's parts stay, and names that differ still differ when masked."""
        text = text.encode(errors="replace").decode()
        done = []
        # Whole secrets come first, so that no fragment's mask takes the place of theirs.
        for between, _, mask in _split(text, self._wholes(text)):
            for number, piece in enumerate(_SYNTAX.split(between)):
                if number % 2 or not self._holds(piece, parts):
                    done.append(piece)
                elif (masked := self._without_fragments(piece, parts)) is not None:
                    done.append(masked)
                else:
                    return EXCERPT if parts else self._numbered(text)
            done.append(mask)
        return "".join(done)

    def _wholes(self, text: str) -> list[_Span]:
        spans = self._exact.spans(text)
        if self._loose.spans(_reduced(text)):
            spans += _among(text, text, self._loose, _reduced)
        if "\\" in text and self._loose.spans(_reduced(_ESCAPE.sub(_meaning, text))):
            pieces = _PIECE.findall(text)
            meant = list(map(_unescaped, pieces))
            spans += _among(pieces, meant, self._exact, str)
            spans += _among(pieces, meant, self._loose, _reduced)
        return spans

    def _without_fragments(self, text: str, parts: bool) -> str | None:
        """None, if something is still found in what is left."""
        plain = (each for span in self._plain(text, parts) for each in _within_strings(text, span))
        done = []
        for between, masked, mask in _split(text, [*plain, *self._encoded(text, parts)]):
            if self._holds(between, parts):
                return None
            done += [between, self._numbered(masked) if mask and not parts else mask]
        return "".join(done)

    def _plain(self, text: str, parts: bool) -> Iterator[_Span]:
        yield from self._raw.spans(text)
        if parts:
            yield from self._parts.spans(text)
        joined = letters(text)
        if self._folded.spans(joined):
            spans = _united(_among(text, text, self._folded, letters))
            yield from (span for span in spans if not _is_chance(text, span))
        if self._short.spans(joined):
            for span in _among(text, text, self._short, letters):
                # A short transliteration is in many ordinary words.
                around = text[max(0, span.start - 1) : span.start] + text[span.end : span.end + 1]
                if not any(each.isascii() and each.isalnum() for each in around):
                    yield span

    def _encoded(self, text: str, parts: bool) -> Iterator[_Span]:
        """The fewest words in a row that hold something once they are decoded."""
        if not self._holds_encoded(text, parts):
            return
        words = [word.span() for word in _WORD.finditer(text)]
        masked: set[int] = set()
        for count in (1, 2, 3, FRAGMENT + 1):
            taken = set(masked)
            for first in range(len(words) - count + 1):
                start, end = words[first][0], words[first + count - 1][1]
                some = range(first, first + count)
                if taken.isdisjoint(some) and self._holds_encoded(text[start:end], parts):
                    masked.update(some)
                    yield _Span(start, end, PART)

    def _holds(self, text: str, parts: bool) -> bool:
        return any(self._plain(text, parts)) or self._holds_encoded(text, parts)

    def _holds_encoded(self, text: str, parts: bool) -> bool:
        try:
            decoded = islice(readings(text.encode()), 1, None)
            return any(self._holds_bytes(data, parts) for data in decoded)
        except EpisodeError:  # It is too large or too deep to know.
            return True

    def _holds_bytes(self, data: bytes, parts: bool) -> bool:
        text = data.decode(errors="replace")
        joined = letters(text)
        if self._raw.spans(text) or self._folded.spans(joined):
            return True
        if parts and self._parts.spans(text):
            return True
        # Most of what is decoded is noise, in which a few letters come together by chance.
        if self._short.spans(joined) and any(
            self._exact.spans(each) or any(self._plain(each, parts)) for each in _BINARY.split(text)
        ):
            return True
        return bool(self._encoded_spellings.find_matches_as_indexes(data))

    def _numbered(self, text: str) -> str:
        return f"[part {self._numbers.setdefault(text, len(self._numbers) + 1)}]"


def _fragments(text: str, spell: Callable[[str], str], size: int) -> Iterator[str]:
    """Those of a phrase that are little more than its common words are left out."""
    spelt = spell(text)
    common: set[int] = set()
    if _PHRASE.fullmatch(text):
        for word in _COMMON.finditer(text):
            common.update(range(len(spell(text[: word.start()])), len(spell(text[: word.end()]))))
    for start in range(len(spelt) - size + 1):
        span = range(start, start + size)
        if common.isdisjoint(span) or sum(n not in common and spelt[n] != " " for n in span) > 3:
            yield spelt[start : start + size]


def _among(
    pieces: Sequence[str], meant: Sequence[str], finder: _Finder, spell: Callable[[str], str]
) -> Iterator[_Span]:
    """Search what the pieces of a text mean, and give the places in the text itself."""
    spelt = list(map(spell, meant))
    owners = [n for n, each in enumerate(spelt) for _ in each]
    starts = [0, *accumulate(map(len, pieces))]
    for start, end, mask in finder.spans("".join(spelt)):
        yield _Span(starts[owners[start]], starts[owners[end - 1] + 1], mask)


def _is_chance(text: str, span: _Span) -> bool:
    """A few letters across a space, in words that go on otherwise: `and con(dition)`."""
    found = text[span.start : span.end]
    if " " not in found or len(letters(found)) > FRAGMENT + 1 or not letters(found).isalpha():
        return False
    before = text[max(0, span.start - 2) : span.start]
    beside = ("" if before[:1] == "\\" else before[-1:]) + text[span.end : span.end + 1]
    return any(each.isascii() and each.islower() for each in beside)


def _within_strings(text: str, span: _Span) -> list[_Span]:
    """The quotes and signs between JSON's strings stay, and no escape is cut in two."""
    start, end = span.start, span.end
    before = text[max(0, start - 64) : start]
    if "\\" in before and (escape := _OPEN_ESCAPE.search(before)):
        start -= len(escape[1])
    found = _QUOTED.finditer(text, start, end)
    spans = [_Span(*each.span(), PART) for each in found if letters(each[0])]
    return spans or [span]


def _united(spans: Iterable[_Span]) -> list[_Span]:
    """Spans that overlap become one, with the mask of the first and longest."""
    united: list[_Span] = []
    for span in sorted(spans, key=lambda span: (span.start, -span.end, span.mask)):
        if united and span.start < united[-1].end:
            united[-1] = united[-1]._replace(end=max(united[-1].end, span.end))
        else:
            united.append(span)
    return united


def _split(text: str, spans: list[_Span]) -> Iterator[tuple[str, str, str]]:
    """What stands before each mask, what it covers, and the mask. The last has only the first."""
    done = 0
    for start, end, mask in _united(spans):
        yield text[done:start], text[start:end], mask
        done = end
    yield text[done:], "", ""


def _reduced(text: str) -> str:
    """Letter by letter, and at least as coarse as any parser's normalising."""
    return letters_and_digits(text.lower()) if text.isascii() else "".join(map(_letters, text))


@cache
def _letters(character: str) -> str:
    return letters_and_digits(fold(character))


def _meaning(escape: re.Match[str]) -> str:
    return _unescaped(escape[0])


def _unescaped(piece: str) -> str:
    try:
        return (
            str(json.loads(f'"{piece}"') if piece[1:] else piece).encode(errors="replace").decode()
        )
    except ValueError:
        return piece
