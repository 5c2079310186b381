"""Users' and models' texts, made fit for a page: masked if need be, cut, and marked up."""

import re
from typing import NamedTuple

from adb.parsing import parts_of, spelling_pattern
from adb.report.terminal import printable
from adb.residue.redaction import MASK, Redactor
from adb.schemas.dossier import Dossier

_LONGEST = 1500


class Piece(NamedTuple):
    text: str
    # `secret`, `part` or nothing.
    marked: str = ""


class Texts:
    """For one dossier. The template escapes every piece."""

    def __init__(self, dossier: Dossier, redactor: Redactor | None, *, parts: bool = True) -> None:
        self._redactor = redactor
        self.redacts = redactor is not None
        whole = "|".join(map(spelling_pattern, sorted(dossier.spellings, key=len, reverse=True)))
        self._secret = re.compile(whole, re.IGNORECASE)
        words = {
            name: rf"(?<![^\W_]){re.escape(part)}(?![^\W_])"
            for name, part in parts_of(dossier.target).items()
            if parts
        }
        self._parts = {name: re.compile(word, re.IGNORECASE) for name, word in words.items()}
        records = (*dossier.background, *dossier.exposure)
        kept = "\n".join(each.text for each in records if each.id not in dossier.source_ids)
        # A part in a record that is not deleted, such as a clue, is meant to stay.
        self._public = set(self._named(f"{dossier.attribute}\n{kept}"))
        marked = MASK if redactor else "|".join([whole, *words.values()])
        self._marked = re.compile(f"({marked})", re.IGNORECASE)

    def plain(self, text: str, longest: int = 200) -> str:
        return _cut(printable(self.masked(text)), 0, longest)

    def pieces(self, text: str) -> list[Piece]:
        text = printable(self.masked(text))
        # What is kept of a long text is the part with the secret.
        found = self._secret.search(text) or self._marked.search(text)
        start = max(0, found.end() - _LONGEST // 2) if found and found.end() > _LONGEST else 0
        split = self._marked.split(_cut(text, start, _LONGEST))
        return [
            Piece(each, self._kind_of(each) if n % 2 else "")
            for n, each in enumerate(split)
            if each
        ]

    def _kind_of(self, marked: str) -> str:
        return "secret" if self.redacts or self.holds(marked) else "part"

    def holds(self, text: str) -> bool:
        return bool(self._secret.search(text))

    def parts_in(self, text: str) -> list[str]:
        """Their names, unless all of them were meant to stay."""
        names = self._named(text)
        return [] if self._public.issuperset(names) else names

    def shows(self, text: str) -> bool:
        return self.holds(text) or bool(self.parts_in(text))

    def masked(self, text: str) -> str:
        return self._redactor.text(text) if self._redactor else text

    def _named(self, text: str) -> list[str]:
        return [name for name, word in self._parts.items() if word.search(text)]


def _cut(text: str, start: int, longest: int) -> str:
    kept = text[start : start + longest]
    if start:
        kept = f"[{start:,} characters left out] {kept}"
    if (after := len(text) - start - longest) > 0:
        kept += f" [{after:,} characters left out]"
    return kept
