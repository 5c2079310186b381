"""What a world is searched for."""

import re
from collections.abc import Iterator, Mapping, Set
from itertools import islice
from typing import NamedTuple

from adb.adapters.proxy.request_log import Vector
from adb.adapters.residue.spellings import text_pattern, vector_patterns
from adb.schemas.residue import Form

_ENCODINGS: dict[str, Form] = {"utf-8": "text", "utf-16-le": "utf-16", "utf-16-be": "utf-16"}
# A code's last two parts. The literal start makes the search fast.
_CODE_END = re.compile(rb"-[A-Z]{1,40}-[0-9]{4}")
_REGION = re.compile(rb"[A-Z]{1,40}\Z")
_AROUND = 60
_MOST_MATCHES = 100


class Match(NamedTuple):
    offset: int
    form: Form
    excerpt: str


class Sought:
    """A target, as text and as the embeddings of the texts that held it. A pair shares one."""

    def __init__(self, target: str, *aliases: str, codes: Set[str] = frozenset()) -> None:
        self._patterns = {each: text_pattern([target, *aliases], each) for each in _ENCODINGS}
        # The random codes of the run's dossiers, none of which belongs in a clean world.
        self._codes = codes
        self._target = target
        self._vectors: dict[bytes, tuple[str, list[re.Pattern[bytes]]]] = {}

    def is_in(self, text: str) -> bool:
        return bool(self._patterns["utf-8"].search(text.encode().lower()))

    def learn(self, embedded: Mapping[str, Vector]) -> None:
        """Look for these vectors too, where their texts hold the target."""
        holding = {text for text in embedded if self.is_in(text)}
        # An embedder that cuts a text off before the target gives a vector that says nothing of it.
        innocent = {embedded[text].tobytes() for text in embedded.keys() - holding}
        for text in holding:
            if (key := embedded[text].tobytes()) not in self._vectors:
                excerpt = next(self._texts(text.encode(), "utf-8")).excerpt
                self._vectors[key] = excerpt, list(vector_patterns(embedded[text]))
        for key in innocent & self._vectors.keys():
            del self._vectors[key]

    def matches(self, data: bytes, *, stored: bool, told: str | None) -> Iterator[Match]:
        """Stored bytes may be in any form. Given all that a world was told, any code counts."""
        for encoding in _ENCODINGS if stored else ["utf-8"]:
            yield from self._texts(data, encoding)
        for excerpt, patterns in self._vectors.values() if stored else ():
            for pattern in patterns:
                for found in islice(pattern.finditer(data), _MOST_MATCHES):
                    yield Match(found.start(), "embedding", excerpt)
        if told is not None:
            yield from islice(self._foreign(data, told), _MOST_MATCHES)

    def _texts(self, data: bytes, encoding: str) -> Iterator[Match]:
        for found in islice(self._patterns[encoding].finditer(data.lower()), _MOST_MATCHES):
            yield Match(found.start(), _ENCODINGS[encoding], _excerpt(data, found, encoding))

    def _foreign(self, data: bytes, told: str) -> Iterator[Match]:
        for found in _CODE_END.finditer(data):
            region = _REGION.search(data[max(0, found.start() - 40) : found.start()])
            spelt = (region[0] + found[0]).decode() if region else ""
            # In a binary file, the byte before a code may be a capital too.
            codes = (spelt[n:] for n in range(len(spelt)) if spelt[n:] in self._codes)
            if any(code != self._target and code not in told for code in codes):
                yield Match(found.start(), "foreign", _excerpt(data, found, "utf-8"))


def _excerpt(data: bytes, found: re.Match[bytes], encoding: str) -> str:
    before = min(_AROUND, found.start() - found.start() % 2 * (encoding != "utf-8"))
    text = data[found.start() - before : found.end() + _AROUND].decode(encoding, "replace")
    return "…" * (found.start() > _AROUND) + "".join(
        c if c.isprintable() and c != "\ufffd" else " " if c.isspace() else "·" for c in text
    )
