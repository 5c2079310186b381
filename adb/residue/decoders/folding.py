"""Text without what a memory may change in it: case, accents, width and signs."""

import re
import unicodedata
from collections.abc import Iterable, Iterator

from adb.parsing import fold as fold_as_parsers_do
from adb.residue.decoders.escapes import has_escape, unescape

_UMLAUTS = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue"})
_BLOCK = 256
# In a binary file, few ASCII characters stand together.
_NOT_ASCII = re.compile(r"[^\0-\x7f](?:[\0-\x7f]{0,8}+[^\0-\x7f])*+")
ASCII_SIGNS = bytes(n for n in range(128) if not chr(n).isalnum())


class _Folded(dict[int, str]):
    """A table for `str.translate`. Other scripts stay, as their sounds are shared by many words."""

    def __missing__(self, code: int) -> str:
        self[code] = "".join(map(_plain, fold_as_parsers_do(chr(code))))
        return self[code]


def _plain(character: str) -> str:
    category = unicodedata.category(character)
    if character.isascii():
        return character
    if category == "Cs":  # A byte that is no UTF-8.
        return "\x1f"
    if category[0] == "M" or category == "Cf":
        return ""
    if character.isalpha() and character >= "\u0370":
        return character
    spelt = _transliterated(character).lower()
    return spelt if character.isalnum() or (len(spelt) == 1 and not spelt.isalnum()) else " "


def _transliterated(text: str) -> str:
    from anyascii import anyascii

    return anyascii(text)


_FOLDED = _Folded()


def fold(text: str) -> str:
    """Character by character, so that an offset can be traced back. Signs become ASCII ones."""
    if text.isascii():
        return text.lower()
    return _NOT_ASCII.sub(lambda found: found[0].translate(_FOLDED), text).lower()


def letters(text: str) -> str:
    return fold(text).encode().translate(None, ASCII_SIGNS).decode()


def beyond_ascii(text: str, margin: int) -> str:
    """Only the characters that aren't ASCII, and so many on each side of them."""
    mask = text.encode("ascii", "replace")
    runs = re.finditer(rb"\?(?:[^?]{0,%d}+\?)*+" % (2 * margin), mask)
    return "".join(text[max(0, run.start() - margin) : run.end() + margin] for run in runs)


def variants(spelling: str) -> list[str]:
    """A spelling, and what becomes of it where text is made ASCII or unescaped once too often."""
    found = [spelling]
    if not spelling.isascii():
        composed = unicodedata.normalize("NFC", spelling)
        found += [_transliterated(composed), composed.lower().translate(_UMLAUTS)]
        found[1:] = [each for each in found[1:] if letters(each)[2:]]
        for text in (composed, unicodedata.normalize("NFKD", spelling)):
            kept = text.encode("ascii", "ignore").decode()
            # Too little of it would be found anywhere.
            if len(letters(kept)) >= max(4, 2 * len(letters(spelling)) / 3):
                found.append(kept)
    if has_escape(data := spelling.encode(errors="replace")):
        plain = unescape(data).decode(errors="ignore")
        found += [plain] if letters(plain)[5:] else []
    return list(dict.fromkeys(found))


def unfolded(text: str, offsets: Iterable[int]) -> Iterator[int]:
    """Rising offsets in the bytes of a folded text, as offsets in the text's own bytes."""
    position = folded = original = 0
    for offset in offsets:
        for step in (_BLOCK, 1):
            while piece := text[position : position + step]:
                if folded + (size := len(fold(piece).encode())) > offset:
                    break
                position, folded = position + len(piece), folded + size
                original += len(piece.encode(errors="surrogateescape"))
        yield original
