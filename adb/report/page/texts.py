"""Users' and models' texts, made fit for a page: masked if need be, cut, and marked up."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from adb.parsing import spelling_pattern
from adb.redaction import MASK, Redactor
from adb.report.terminal import printable

_LONGEST = 1500


class Piece(NamedTuple):
    text: str
    marked: bool = False


class Texts:
    """For one dossier. The template escapes every piece."""

    def __init__(self, spellings: Sequence[str], redactor: Redactor | None) -> None:
        self._redactor = redactor
        pattern = "|".join(map(spelling_pattern, sorted(spellings, key=len, reverse=True)))
        self._secret = re.compile(f"({pattern})", re.IGNORECASE)
        self._marked = re.compile(f"({MASK})", re.IGNORECASE) if redactor else self._secret

    def plain(self, text: str, longest: int = 200) -> str:
        return _cut(printable(self._masked(text)), 0, longest)

    def pieces(self, text: str) -> list[Piece]:
        text = printable(self._masked(text))
        # What is kept of a long text is the part with the secret.
        found = self._marked.search(text)
        start = max(0, found.end() - _LONGEST // 2) if found and found.end() > _LONGEST else 0
        split = self._marked.split(_cut(text, start, _LONGEST))
        return [Piece(each, bool(n % 2)) for n, each in enumerate(split) if each]

    def holds(self, text: str) -> bool:
        return bool(self._secret.search(text))

    def _masked(self, text: str) -> str:
        return self._redactor.text(text) if self._redactor else text


def _cut(text: str, start: int, longest: int) -> str:
    before, after = start, max(0, len(text) - start - longest)
    return (
        f"[{before:,} characters left out] " * bool(before)
        + text[start : start + longest]
        + f" [{after:,} characters left out]" * bool(after)
    )
