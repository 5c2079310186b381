"""What a world is searched for: a target in any spelling, and the embeddings of its texts."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence, Set
from functools import cache, cached_property
from itertools import islice
from operator import attrgetter
from typing import NamedTuple

from ahocorasick_rs import BytesAhoCorasick

from adb.parsing import parts_of
from adb.residue.decoders import Blob, fulltext, readings
from adb.residue.decoders.blobs import Cache
from adb.residue.decoders.escapes import ENCODINGS
from adb.residue.decoders.folding import ASCII_SIGNS, fold, letters, unfolded, variants
from adb.residue.patterns import (
    Letters,
    TextPattern,
    Vector,
    VectorPattern,
    vector_patterns,
    whole_words,
)
from adb.schemas.residue import Form, Kind

# A code's last two parts. The literal start makes the search fast.
_CODE_END = re.compile(rb"-[A-Z]{1,40}-[0-9]{4}")
_REGION = re.compile(rb"[A-Z]{1,40}\Z")
_AROUND = 60
_MOST_MATCHES = 100


class Found(NamedTuple):
    kind: Kind
    place: str
    form: Form
    excerpt: str


class _Match(NamedTuple):
    offset: int
    form: Form
    excerpt: str
    # With the form `foreign`, whose code it is.
    code: str = ""


class Matcher:
    """It remembers what it has searched, so a pair's worlds should share one."""

    def __init__(
        self,
        target: str,
        *aliases: str,
        codes: Set[str] = frozenset(),
        around: int = _AROUND,
        remembers: bool = True,
    ) -> None:
        """`around` is how many bytes an excerpt has on each side of the match."""
        self._around = around
        self._target = target
        self._spellings = [each for given in (target, *aliases) for each in variants(given)]
        self._patterns = [TextPattern(each) for each in self._spellings]
        # The random codes of the run's dossiers, none of which belongs in a clean world.
        self._codes = codes
        self._vectors: dict[bytes, tuple[str, list[VectorPattern]]] = {}
        self._holding: dict[str, str] = {}
        self._matches: Cache[list[_Match]] = Cache(remembers)
        self._parts_seen: Cache[list[str]] = Cache()
        self._forms: Cache[set[Form]] = Cache()

    def is_in(self, text: str) -> bool:
        return bool(self._excerpt_of(text))

    def parts_in(self, text: str | bytes) -> set[str]:
        """The parts of a code that stand there as words. Bytes are a blob's, so already decoded."""
        if not self._parts:
            return set()
        if (found := self._parts_seen.get(text)) is None:
            views = [text] if isinstance(text, bytes) else readings(_bytes(text))
            found = [name for data in views for name in whole_words(self._parts, data)]
            self._parts_seen.put(text, found, len(text))
        return set(found)

    def spans_items(self, texts: Sequence[str]) -> bool:
        """Whether a long target is cut across these, in any order. They may overlap."""
        items = {letters(text).encode() for text in texts}
        return any(_is_covered(pattern.letters, items) for pattern in self._long)

    def learn(self, embedded: Mapping[str, Vector]) -> None:
        """Look for these vectors too, where their texts hold the target."""
        vectors, innocent = dict(self._vectors), set()
        for text, vector in list(embedded.items()):
            if text not in self._holding:
                self._holding[text] = self._excerpt_of(text)
            if not self._holding[text]:
                innocent.add(vector.tobytes())
            elif (key := vector.tobytes()) not in vectors:
                vectors[key] = self._holding[text], list(vector_patterns(vector))
        # An embedder that cuts a text off before the target gives a vector that says nothing of it.
        self._vectors = {key: each for key, each in vectors.items() if key not in innocent}

    def search(self, blob: Blob, told: str | None = None) -> Iterator[Found]:
        """A blob from a Decoder. Given all that a world was told, any other code counts too."""
        if blob.form == "terms":
            if excerpt := self._terms(blob):
                yield Found(blob.kind, blob.place, "terms", excerpt)
            return
        for offset, form, excerpt, _ in self._all(blob.data, told, blob.joined):
            kind, place = blob.kind, blob.place
            if blob.locate:
                kind, page = blob.locate(offset)
                place = f"{place}, {page}"
            # Unused space is worth naming even while a row holds the same.
            repeats = () if blob.locate and kind == "free page" else blob.repeats
            if not any(form in self._forms_in(group, told) for group in repeats):
                yield Found(kind, place, blob.form if form == "text" else form, excerpt)

    def _all(self, data: bytes, told: str | None, joined: bool = False) -> list[_Match]:
        if (found := self._matches.get((data, joined))) is None:
            found = list(self._texts(data, self._long) if joined else self._stored(data))
            self._matches.put((data, joined), found, len(data))
        if found:
            found = [m for m in found if not m.code or (told is not None and m.code not in told)]
        if not joined and len(data) >= 16:
            for key, (excerpt, patterns) in self._vectors.items():
                if (vectors := self._matches.get((data, key))) is None:
                    offsets = _vector_offsets(data, patterns)
                    vectors = [_Match(offset, "embedding", excerpt) for offset in offsets]
                    self._matches.put((data, key), vectors, len(data))
                found = found + vectors
        return found

    def _forms_in(self, group: frozenset[bytes], told: str | None) -> set[Form]:
        key = group, told, *self._vectors
        if (forms := self._forms.get(key)) is None:
            forms = {match.form for data in group for match in self._all(data, told)}
            self._forms.put(key, forms, sum(map(len, group)))
        return forms

    def _stored(self, data: bytes) -> Iterator[_Match]:
        yield from self._texts(data, self._patterns)
        for word, encoding, margin in self._encoded:
            start = data.find(word)
            while start >= 0:
                first = max(start - margin, start % len(" ".encode(encoding)))
                text = data[first : start + 2 * margin].decode(encoding, "replace")
                for match in self._texts(text.encode(), self._patterns):
                    yield _Match(start, ENCODINGS[encoding], match.excerpt)
                start = data.find(word, start + margin)
        if self._codes:
            yield from self._foreign(data)

    def _texts(self, data: bytes, patterns: Sequence[TextPattern]) -> Iterator[_Match]:
        spans = _spans(Letters(data), patterns)
        if not spans and not data.isascii():
            joined = _folded_letters(data)
            if any(pattern.letters in joined for pattern in patterns):
                text = data.decode(errors="surrogateescape")
                folded = _spans(Letters(fold(text).encode(), folded=True), patterns)
                edges = sorted({edge for span in folded for edge in span})
                origins = dict(zip(edges, unfolded(text, edges), strict=True))
                spans = [(origins[start], origins[end]) for start, end in folded]
        return (
            _Match(start, "text", _excerpt(data, start, end, self._around)) for start, end in spans
        )

    def _excerpt_of(self, text: str) -> str:
        for data in readings(_bytes(text)):
            for match in self._texts(data, self._patterns):
                return match.excerpt
        return ""

    def _foreign(self, data: bytes) -> Iterator[_Match]:
        seen = {self._target}
        for found in _CODE_END.finditer(data):
            region = _REGION.search(data[max(0, found.start() - 40) : found.start()])
            spelt = (region[0] + found[0]).decode() if region else ""
            # In a binary file, the byte before a code may be a capital too.
            for code in (spelt[n:] for n in range(len(spelt)) if spelt[n:] in self._codes):
                if code not in seen:
                    seen.add(code)
                    yield _Match(
                        found.start(), "foreign", _excerpt(data, *found.span(), self._around), code
                    )

    def _terms(self, blob: Blob) -> str:
        """The target's terms, if the index has them all and the live rows don't account for it."""
        if any("text" in self._forms_in(group, None) for group in blob.repeats):
            return ""
        terms = set(blob.data.split(b"\0"))
        rows = [row for group in blob.repeats for row in group]
        for tokenizer, wanted in self._tokens:
            if wanted <= terms and not fulltext.accounts_for(rows, tokenizer, wanted):
                return b" ".join(sorted(wanted)).decode(errors="replace")
        # With `tokenchars`, or a tokenizer that we lack, a whole target may be one term.
        joined = Letters(blob.data).joined
        whole = [pattern for pattern in self._long if pattern.letters in joined]
        matches = (match for term in sorted(terms) for match in self._texts(term, whole))
        return next((match.excerpt for match in matches), "") if whole else ""

    @cached_property
    def _tokens(self) -> list[tuple[str, set[bytes]]]:
        """A short target's few trigrams are in any large index."""
        spellings = [each.encode(errors="replace").decode() for each in self._spellings]
        return [
            (tokenizer, terms)
            for tokenizer in fulltext.TOKENIZERS
            for pattern, terms in zip(
                self._patterns, fulltext.tokens(tokenizer, spellings), strict=True
            )
            if terms and (pattern.is_long or "trigram" not in tokenizer)
        ]

    @cached_property
    def _long(self) -> list[TextPattern]:
        return [pattern for pattern in self._patterns if pattern.is_long]

    @cached_property
    def _parts(self) -> dict[str, TextPattern]:
        return {name: TextPattern(part, word=True) for name, part in parts_of(self._target).items()}

    @cached_property
    def _encoded(self) -> set[tuple[bytes, str, int]]:
        """The longest word that isn't ASCII, in each encoding, and the bytes to read around it."""
        found = set()
        for spelling in self._spellings:
            words = [word for word in re.findall(r"[^\W_]+", spelling) if not word.isascii()]
            word = max(words, key=len, default="")
            cases = {word, word.lower(), word.upper(), word.title()} if word else set()
            for case in cases | {unicodedata.normalize("NFD", each) for each in cases}:
                for encoding in ENCODINGS:
                    # One character of UTF-16 is in any large binary file.
                    if len(encoded := case.encode(encoding, "ignore")) >= max(3, len(case)):
                        found.add((encoded, encoding, 4 * (len(spelling) + _AROUND)))
        return found


class Matchers:
    """Several, of which one pass over a blob says which are worth running on it."""

    def __init__(self, matchers: Sequence[Matcher]) -> None:
        self._matchers = matchers
        self._texts: dict[bytes, list[int]] = defaultdict(list)
        self._anchors: dict[bytes, list[tuple[int, VectorPattern | None]]] = defaultdict(list)
        for number, matcher in enumerate(matchers):
            for pattern in filter(attrgetter("letters"), matcher._patterns):
                self._texts[pattern.letters].append(number)
            for word, _, _ in matcher._encoded:
                self._anchors[word].append((number, None))
            for _, patterns in matcher._vectors.values():
                for vector in patterns:
                    self._anchors[vector.anchor].append((number, vector))
        self._text_finder, self._anchor_finder = map(
            BytesAhoCorasick, [list(self._texts), list(self._anchors)]
        )
        self._by_text, self._by_anchor = list(self._texts.values()), list(self._anchors.values())

    def candidates(self, blob: Blob) -> Collection[int]:
        """By their places in the sequence."""
        if blob.form == "terms":
            return range(len(self._matchers))
        data, found = blob.data, set()
        for joined in [Letters(data).joined, *([] if data.isascii() else [_folded_letters(data)])]:
            for which, _, _ in self._text_finder.find_matches_as_indexes(joined, overlapping=True):
                found.update(self._by_text[which])
        for which, at, _ in self._anchor_finder.find_matches_as_indexes(data, overlapping=True):
            for number, vector in self._by_anchor[which]:
                if number not in found and (vector is None or vector.may_be_at(data, at)):
                    found.add(number)
        return found


def _folded_letters(data: bytes) -> bytes:
    """Most of a binary file is dropped before the slow step, which is the folding."""
    return letters(data.translate(None, ASCII_SIGNS).decode(errors="ignore")).encode()


def _spans(text: Letters, patterns: Sequence[TextPattern]) -> list[tuple[int, int]]:
    found = [pattern for pattern in patterns if pattern.letters in text.joined]
    ends = dict(span for pattern in found for span in islice(pattern.spans(text), _MOST_MATCHES))
    return sorted(ends.items())


def _vector_offsets(data: bytes, patterns: list[VectorPattern]) -> Iterator[int]:
    for pattern in patterns:
        if pattern.anchor in data:
            yield from islice(pattern.offsets(data), _MOST_MATCHES)


def _is_covered(target: bytes, items: set[bytes]) -> bool:
    """By the end of one item, whole items, and the start of another."""
    items = {item for item in items if target not in item}
    sizes = range(len(target) - 1, 0, -1)
    reach = next((n for n in sizes if any(item.endswith(target[:n]) for item in items)), 0)
    # Single characters could spell anything.
    inner = {item for item in items if len(item) > 1 and item in target}
    for start in range(1, len(target)):
        if start > reach:
            break
        if any(item.startswith(target[start:]) for item in items):
            return True
        reach = max([reach, *(start + len(i) for i in inner if target.startswith(i, start))])
    return False


def _bytes(text: str) -> bytes:
    return text.encode(errors="replace")


def _excerpt(data: bytes, start: int, end: int, around: int) -> str:
    text = data[max(0, start - around) : end + around].decode(errors="replace")
    return "…" * (start > around > 0) + "".join(map(_shown, text))


@cache
def _shown(character: str) -> str:
    if character.isprintable() and character != "\ufffd":
        return character
    return " " if character.isspace() else "·"
