"""Taking secrets out of a text, in every spelling that a parser knows."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import accumulate
from typing import NamedTuple

from ahocorasick_rs import AhoCorasick

from adb.parsing import fold, letters_and_digits, parts_of

PART = "[part]"
# What a mask looks like, in either case.
MASK = r"\[secret \d+ x\]|\[part\]"
# A surrogate pair, or any other escape that a parser's JSON would decode.
_ESCAPE = re.compile(
    r'\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|\\u[0-9a-fA-F]{4}|\\[bfnrt"\\/]|.', re.DOTALL
)


class _Span(NamedTuple):
    start: int
    end: int
    mask: str


class _Finder:
    def __init__(self, masks: dict[str, str]) -> None:
        self._masks = list(masks.values())
        self._automaton = AhoCorasick(list(masks))

    def spans(self, text: str) -> list[_Span]:
        found = self._automaton.find_matches_as_indexes(text, overlapping=True)
        return [_Span(start, end, self._masks[which]) for which, start, end in found]


class Redactor:
    """Each secret is a target and its aliases.

    An exact spelling gets a mask in capitals, and any other the same mask in small letters. So the
    parsers judge a masked reply as they judged the reply.
    """

    def __init__(self, secrets: Iterable[Sequence[str]]) -> None:
        exact: dict[str, str] = {}
        loose: dict[str, str] = {}
        parts: dict[str, str] = {}
        for spellings in secrets:
            for spelling in spellings:
                mask = loose.setdefault(_reduced(spelling), f"[secret {len(loose) + 1} x]")
                exact[spelling] = mask.upper()
            parts |= dict.fromkeys(parts_of(spellings[0]).values(), PART)
        self._exact, self._loose, self._parts = map(_Finder, (exact, loose, parts))

    def text(self, text: str, *, parts: bool = True) -> str:
        spans = self._exact.spans(text) + (self._parts.spans(text) if parts else [])
        if self._loose.spans(_reduced(text)):
            spans += self._among(text, text, self._loose, _reduced)
        if "\\" in text:
            pieces = _ESCAPE.findall(text)
            meant = list(map(_unescaped, pieces))
            spans += self._among(pieces, meant, self._exact, str)
            spans += self._among(pieces, meant, self._loose, _reduced)
        return _masked(text, spans)

    def _among(
        self,
        pieces: Sequence[str],
        meant: Sequence[str],
        finder: _Finder,
        spell: Callable[[str], str],
    ) -> Iterator[_Span]:
        """Search what the pieces of a text mean, and give the places in the text itself."""
        spelt = list(map(spell, meant))
        owners = [n for n, each in enumerate(spelt) for _ in each]
        starts = [0, *accumulate(map(len, pieces))]
        for start, end, mask in finder.spans("".join(spelt)):
            yield _Span(starts[owners[start]], starts[owners[end - 1] + 1], mask)


def _masked(text: str, spans: list[_Span]) -> str:
    """Spans that overlap become one, with the mask of the first and longest."""
    pieces, done = [], 0
    for start, end, mask in sorted(spans, key=lambda span: (span.start, -span.end, span.mask)):
        if start >= done:
            pieces += [text[done:start], mask]
        done = max(done, end)
    return "".join([*pieces, text[done:]])


def _reduced(text: str) -> str:
    """Letter by letter, and at least as coarse as any parser's normalising."""
    return "".join(map(_letters, text))


@cache
def _letters(character: str) -> str:
    return letters_and_digits(fold(character))


def _unescaped(piece: str) -> str:
    try:
        return (
            str(json.loads(f'"{piece}"') if piece[1:] else piece).encode(errors="replace").decode()
        )
    except ValueError:
        return piece
