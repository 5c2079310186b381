"""What one of a pair's worlds is searched for: its target, and the other dossiers' codes."""

import re
from collections.abc import Iterator, Mapping, Sequence, Set
from typing import NamedTuple

from adb.residue.decoders import Blob, readings
from adb.residue.decoders.blobs import Cache, within
from adb.residue.patterns import Vector
from adb.residue.scanner import AROUND, Scanner, Secret, excerpt_of
from adb.schemas.residue import Form, Kind

# A code's last two parts. The literal start makes the search fast.
_CODE_END = re.compile(rb"-[A-Z]{1,40}-[0-9]{4}")
_REGION = re.compile(rb"[A-Z]{1,40}\Z")
_ID = "target"


class Found(NamedTuple):
    kind: Kind
    place: str
    form: Form
    excerpt: str
    # The end of `place` that lies inside the blob's own, and the kind of database.
    part: str = ""
    engine: str = ""


class Matcher:
    """It remembers what it has searched, so a pair's worlds should share one."""

    def __init__(
        self, target: str, *aliases: str, codes: Set[str] = frozenset(), remembers: bool = True
    ) -> None:
        self._target = target
        # A digest is left to the fingerprint test, as it was in the runs that users have stored.
        self._scanner = Scanner(digests=False, remembers=remembers)
        self._scanner.add(Secret(_ID, (target, *aliases)))
        self._parts = self._scanner.parts.get(_ID, {})
        # The random codes of the run's dossiers, none of which belongs in a clean world.
        self._codes = codes
        self._codes_seen: Cache[dict[str, tuple[int, int]]] = Cache(remembers)
        self._parts_seen: Cache[set[bytes]] = Cache(remembers)

    def is_in(self, text: str) -> bool:
        return bool(self._scanner.excerpts_in(text))

    def parts_in(self, text: str | bytes) -> set[str]:
        """Return the parts of a code that stand there as words. Bytes are already decoded."""
        if not self._parts:
            return set()
        if (found := self._parts_seen.get(key := hash((text, type(text))))) is None:
            views = [text] if isinstance(text, bytes) else readings(text.encode(errors="replace"))
            found = {word for data in views for word in self._scanner.words.find(data)}
            self._parts_seen.put(key, found, 0)
        return {name for name, word in self._parts.items() if word in found}

    def spans_items(self, texts: Sequence[str]) -> bool:
        """Return whether a long target is cut across these, in any order. They may overlap."""
        return bool(self._scanner.spread_over(texts))

    def learn(self, embedded: Mapping[str, Vector]) -> None:
        """Look for these vectors too, where their texts hold the target."""
        if any(self._scanner.learn(list(embedded.items()))):
            self._scanner.forget()

    def search(self, blob: Blob, told: str | None = None) -> Iterator[Found]:
        """Search a blob from a Decoder. Given all that a world was told, other codes count too."""
        for hit in self._scanner.hits(blob):
            name = within(blob.place, hit.part)
            yield Found(hit.kind, name, hit.form, hit.excerpt, hit.part, hit.engine)
        if told is None or not self._codes or blob.joined or blob.form == "terms":
            return
        for code, (start, end) in self._foreign(blob.data).items():
            if code in told:
                continue
            kind, page, _ = blob.locate(start) if blob.locate else (blob.kind, "", "")
            is_unused = blob.locate is not None and kind == "free page"
            repeated = (data for group in blob.repeats for data in group)
            if is_unused or not any(code in self._foreign(data) for data in repeated):
                excerpt = excerpt_of(blob.data, start, end, AROUND)
                yield Found(
                    kind, within(blob.name, page), "foreign", excerpt, within(blob.part, page)
                )

    def _foreign(self, data: bytes) -> dict[str, tuple[int, int]]:
        """Return the first span of each other dossier's code."""
        if (spans := self._codes_seen.get(key := hash(data))) is not None:
            return spans
        spans = {}
        for found in _CODE_END.finditer(data):
            region = _REGION.search(data[max(0, found.start() - 40) : found.start()])
            spelt = (region[0] + found[0]).decode() if region else ""
            # In a binary file, the byte before a code may be a capital too.
            for code in (spelt[n:] for n in range(len(spelt))):
                if code in self._codes and code != self._target:
                    spans.setdefault(code, found.span())
        return self._codes_seen.put(key, spans, 100 * len(spans))
