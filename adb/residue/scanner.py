"""Finding any number of secrets in decoded data, in one pass."""

import hashlib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import islice
from typing import NamedTuple

from adb.parsing import parts_of
from adb.residue.decoders import Blob, fulltext, readings
from adb.residue.decoders.blobs import Cache, within
from adb.residue.decoders.escapes import ENCODINGS
from adb.residue.decoders.folding import (
    ASCII_SIGNS,
    beyond_ascii,
    fold,
    letters,
    unfolded,
    variants,
)
from adb.residue.decoders.text import plain_base64
from adb.residue.embeddings import Embeddings
from adb.residue.patterns import Letters, Needles, TextPattern, Vector, Words
from adb.schemas.residue import Form, Kind

# How many bytes an excerpt has on each side of its secret.
AROUND = 60
DIGESTS = ("md5", "sha1", "sha224", "sha256", "sha384", "sha512", "sha3_256", "blake2b", "blake2s")
# Fewer bytes than these could match by chance. A digest is often cut short, so no more are needed.
SHORTEST_DATA = 8
_LONGEST_CUT = 200
# Of the shortest spelling that may be cut.
_HALF = 4
_LEAST_COSINE = 0.999
# A large file mostly changes in a few pages, so it is scanned and remembered in windows. Each has a
# margin on both sides, which is longer than a secret or a vector.
_WINDOW, _MARGIN = 1 << 19, 1 << 16
# One that a database may keep as an integer. With fewer digits, its bytes turn up by chance.
_NUMBER = re.compile(r"[^\w]{0,2}(?:[0-9][^\w]{0,3}){7,19}")


class Secret(NamedTuple):
    """Something to search for. Only its id is ever reported."""

    id: str
    # Found in any letter case, and with any signs between their words. The first may be a code.
    spellings: Sequence[str] = ()
    # Raw bytes, such as an encryption key.
    data: bytes = b""
    # Whole texts whose digests give the secret away, as those of its spellings do.
    texts: Sequence[str] = ()
    # Whether a spelling inside a longer word or number is another value, as ann@ is in joann@.
    stands_alone: bool = False
    # Whether even a piece of it must be kept out of the names of places. That takes time.
    is_private: bool = True


class Sighting(NamedTuple):
    secret: str
    start: int
    end: int
    form: Form = "text"
    # What to show, where the bytes at the span would say nothing.
    excerpt: str = ""


class Hit(NamedTuple):
    """A secret within a blob. `part` and `group` are as in a Blob."""

    secret: str
    kind: Kind
    part: str
    group: str
    form: Form
    excerpt: str
    engine: str = ""


class _Spelling(NamedTuple):
    secret: str
    text: str
    pattern: TextPattern


class _Raw(NamedTuple):
    secret: str
    form: Form
    # For a word that isn't ASCII: its encoding, and how many bytes to read around it.
    encoding: str = ""
    margin: int = 0


# Each secret with its terms, under the longest of them.
_Terms = dict[bytes, list[tuple[str, set[bytes]]]]


class Scanner:
    """It remembers what it has scanned. Call `forget` if an added secret may be in that data."""

    def __init__(self, *, digests: bool = True, remembers: bool = True) -> None:
        self._digests, self._remembers = digests, remembers
        self._spellings: list[_Spelling] = []
        self._letters: Needles[_Spelling] = Needles()
        self._longest = 0
        # The first so many spellings, by each piece that a cut could leave at either end.
        self._indexed = self._longest_cut = 0
        self._heads: dict[bytes, set[_Spelling]] = {}
        self._tails: dict[bytes, set[_Spelling]] = {}
        # Most data is ASCII, and most of these needles are not.
        self._ascii: Needles[_Raw] = Needles()
        self._binary: Needles[_Raw] = Needles()
        self._integers: Needles[str] = Needles()
        # By a vector's bytes: the secrets of every text that gave it, each with an excerpt.
        self._embedded: dict[bytes, dict[str, str]] = {}
        self._embeddings: Embeddings[bytes] = Embeddings()
        # By a vector's size in bytes, the known ones at unit length.
        self._matrices: dict[int, Vector] = {}
        self._learnt: set[int] = set()
        # For each tokenizer, how many of the spellings it has been given, and their terms.
        self._terms: dict[str, tuple[int, _Terms]] = {}
        # Each code's parts by their names, and the codes that have each word as a part.
        self.parts: dict[str, dict[str, bytes]] = {}
        self.owners: dict[bytes, list[str]] = defaultdict(list)
        self.words = Words()
        self._sightings: Cache[list[Sighting]] = Cache(remembers)
        self._words_seen: Cache[frozenset[bytes]] = Cache(remembers)
        self._groups: Cache[set[tuple[str, Form]]] = Cache()

    def add(self, secret: Secret) -> None:
        for text in dict.fromkeys(each for given in secret.spellings for each in variants(given)):
            spelling = _Spelling(secret.id, text, TextPattern(text, bounded=secret.stands_alone))
            if spelling.pattern.letters:
                self._spellings.append(spelling)
                self._longest = max(self._longest, len(spelling.pattern.letters))
                self._letters.add(spelling.pattern.letters, spelling)
            for needle in plain_base64(text.encode(errors="replace")):
                self._add_raw(needle, _Raw(secret.id, "text"))
            if _NUMBER.fullmatch(text):
                self._add_number(secret.id, int(spelling.pattern.letters))
            for word, encoding in _encoded_words(text):
                margin = 4 * (len(text) + AROUND)
                self._add_raw(word, _Raw(secret.id, ENCODINGS[encoding], encoding, margin))
        if secret.data:
            self._add_raw(secret.data, _Raw(secret.id, "bytes"))
            if len(secret.data) == 16:
                self._add_raw(_end_as_uuid(secret.data), _Raw(secret.id, "bytes"))
        if self._digests:
            lower = map(str.lower, secret.spellings)
            for text in {*secret.spellings, *lower, *secret.texts}:
                for needle in _digests_of(text):
                    self._add_raw(needle, _Raw(secret.id, "digest"))
        if secret.spellings and (parts := parts_of(secret.spellings[0])):
            self.parts[secret.id] = {name: part.lower().encode() for name, part in parts.items()}
            for word in set(self.parts[secret.id].values()):
                if word not in self.owners:
                    self.words.add(word)
                self.owners[word].append(secret.id)

    def drop(self, secret: str) -> None:
        """Stop scanning new data for its spellings."""
        self._letters.remove(lambda spelling: spelling.secret == secret)

    def learn(self, vectors: Iterable[tuple[str, Vector]]) -> tuple[bool, bool]:
        """Look for these vectors too, where their texts hold a secret.

        Return whether any vector was added, and whether any was withdrawn.
        """
        added = withdrawn = False
        for text, vector in vectors:
            key = vector.tobytes()
            if (pair := hash((text, key))) in self._learnt:
                continue
            self._learnt.add(pair)
            held = self.excerpts_in(text)
            if (known := self._embedded.get(key)) is None:
                self._embedded[key] = held
                if held:
                    self._embeddings.add(vector, key)
                    added = True
                continue
            # An embedder may cut a text off before its secret. That vector says nothing of it.
            for secret in known.keys() - held.keys():
                del known[secret]
                withdrawn = True
        return added, withdrawn

    def forget(self) -> None:
        for each in (self._sightings, self._words_seen, self._groups):
            each.clear()

    def excerpts_in(self, text: str) -> dict[str, str]:
        """Return the secrets that a text spells, in any encoding, each with an excerpt."""
        found: dict[str, str] = {}
        for data in readings(text.encode(errors="replace")):
            for each in self._texts(data):
                found.setdefault(each.secret, excerpt_of(data, each.start, each.end, AROUND))
        return found

    def sightings(self, data: bytes, joined: bool = False) -> list[Sighting]:
        """In values that were joined, only long spellings count: short ones form by chance."""
        key = hash((data, joined))
        if (found := self._sightings.get(key)) is not None:
            return found
        if self._is_large(data):
            return [
                Sighting(secret, offset + start, offset + end, form, excerpt)
                for offset, before, window in _windows(data)
                for secret, start, end, form, excerpt in self.sightings(window, joined)
                if before <= start < before + _WINDOW
            ]
        found = self._texts(data, joined)
        if not joined:
            found += self._bytes(data)
        return self._sightings.put(key, found, 100 * len(found))

    def words_in(self, data: bytes) -> frozenset[bytes]:
        """Return the parts of codes that stand as words, outside any whole secret."""
        if not self.owners:
            return frozenset()
        if not self._is_large(data):
            return self._words_in(data, 0, 0)
        found: set[bytes] = set()
        for offset, before, window in _windows(data):
            after = _MARGIN if offset + len(window) < len(data) else 0
            # Half of each margin, as folding may move a word.
            found |= self._words_in(window, before // 2, after // 2)
        return frozenset(found)

    def _words_in(self, data: bytes, before: int, after: int) -> frozenset[bytes]:
        if (found := self._words_seen.get(key := hash((data, before, after)))) is None:
            rest = bytearray(data)
            for each in self.sightings(data):
                rest[each.start : each.end] = b" " * (each.end - each.start)
            found = frozenset(self.words.find(bytes(rest), before, after))
            self._words_seen.put(key, found, 100 * len(found))
        return found

    def _is_large(self, data: bytes) -> bool:
        return self._remembers and len(data) > _WINDOW + 2 * _MARGIN

    def hits(self, blob: Blob, around: int = AROUND) -> Iterator[Hit]:
        """Search a blob that a Decoder gave. Each place is given once for each secret and form."""
        group, engine = blob.group or blob.part, blob.engine
        if blob.form in ("terms", "embedding"):
            held = self._in_terms(blob) if blob.form == "terms" else self._nearest(blob.data)
            for secret, excerpt in held.items():
                yield Hit(secret, blob.kind, blob.part, group, blob.form, excerpt, engine)
            return
        seen = set()
        for secret, start, end, form, excerpt in self._in_blob(blob):
            spot = blob.locate(start) if blob.locate else None
            if (secret, form, spot) in seen:
                continue
            seen.add((secret, form, spot))
            # Unused space is worth naming even while a row holds the same.
            is_unused = spot is not None and spot.kind == "free page"
            same = secret, "text" if form == "number" else form  # A row gives its number as text.
            if not is_unused and any(same in self._held_by(g) for g in blob.repeats):
                continue
            if form == "text":
                form, excerpt = blob.form, excerpt or excerpt_of(blob.data, start, end, around)
            if spot:
                part = within(blob.part, spot.name)
                yield Hit(secret, spot.kind, part, within(group, spot.group), form, excerpt, engine)
            else:
                yield Hit(secret, blob.kind, blob.part, group, form, excerpt, engine)

    def may_hit(self, blob: Blob) -> bool:
        """Return whether a blob's own bytes have anything that `hits` would weigh."""
        return blob.form in ("terms", "embedding") or bool(self._in_blob(blob))

    def spread_over(self, texts: Sequence[str]) -> set[str]:
        """Return the secrets with a long spelling that is cut across these texts, in any order."""
        items = {letters(text).encode() for text in texts}
        self._index_cuts()
        # A secret that is cut starts at the end of one item, and ends at the start of another.
        starting: set[_Spelling] = set()
        ending: set[_Spelling] = set()
        # Unless an item is short enough to lie between them, one of the two ends is half of it.
        has_short = any(1 < len(item) < self._longest_cut for item in items)
        for item in items:
            for size in range(1 if has_short else _HALF, min(len(item), self._longest_cut) + 1):
                starting.update(self._heads.get(item[-size:], ()))
                ending.update(self._tails.get(item[:size], ()))
        cut = starting & ending if has_short else starting | ending
        return {each.secret for each in cut if _is_covered(each.pattern.letters, items)}

    def _index_cuts(self) -> None:
        for spelling in self._spellings[self._indexed :]:
            if spelling.pattern.is_long:
                whole = spelling.pattern.letters
                for size in range(1, min(len(whole), _LONGEST_CUT + 1)):
                    self._heads.setdefault(whole[:size], set()).add(spelling)
                    self._tails.setdefault(whole[-size:], set()).add(spelling)
                    self._longest_cut = max(self._longest_cut, size)
        self._indexed = len(self._spellings)

    def _in_blob(self, blob: Blob) -> list[Sighting]:
        found = self.sightings(blob.data, blob.joined)
        if blob.kind not in ("dead tuple", "index") or not self._integers:
            return found
        # Four bare bytes turn up by chance, so they count only where a server's page aligns them.
        aligned = (each for each in self._integers.find(blob.data) if each[0] % 4 == 0)
        return found + [
            Sighting(s, start, end, "number") for start, end, ids in aligned for s in ids
        ]

    def _nearest(self, data: bytes) -> dict[str, str]:
        """Return the secrets of the known vector that this one is a rounded copy of."""
        import numpy as np

        keys = [key for key in self._embedded if len(key) == len(data)]
        if not any(self._embedded[key] for key in keys):
            return {}
        if len(self._matrices.get(len(data), ())) != len(keys):
            known = np.frombuffer(b"".join(keys), np.float32).reshape(len(keys), -1)
            lengths = np.linalg.norm(known, axis=1, keepdims=True)
            self._matrices[len(data)] = known / np.maximum(lengths, 1e-30)
        vector = np.frombuffer(data, "<f4")
        products = self._matrices[len(data)] @ vector
        is_copy = products.max() > _LEAST_COSINE * np.linalg.norm(vector)
        return self._embedded[keys[products.argmax()]] if is_copy else {}

    def _add_raw(self, needle: bytes, raw: _Raw) -> None:
        (self._ascii if needle.isascii() else self._binary).add(needle, raw)

    def _add_number(self, secret: str, number: int) -> None:
        for needle in _as_integers(number):
            self._add_raw(needle, _Raw(secret, "number"))
        if 1 << 24 <= number < 1 << 31:
            self._integers.add(number.to_bytes(4, "little"), secret)

    def _held_by(self, group: frozenset[bytes]) -> set[tuple[str, Form]]:
        # By its hash, since comparing two equal sets would read every row, for each hit.
        if (found := self._groups.get(hash(group))) is None:
            found = {(each.secret, each.form) for data in group for each in self.sightings(data)}
            self._groups.put(hash(group), found, 200 * len(found))
        return found

    def _texts(self, data: bytes, only_long: bool = False) -> list[Sighting]:
        found = self._spelt(Letters(data), only_long)
        if data.isascii():
            return found
        # Most of a binary file is dropped before the slow step, which is the folding.
        text = data.translate(None, ASCII_SIGNS).decode(errors="ignore")
        joined = letters(beyond_ascii(text, self._longest)).encode()
        hidden = {each.secret for _, _, group in self._letters.find(joined) for each in group}
        if hidden := hidden - {each.secret for each in found}:
            text = data.decode(errors="surrogateescape")
            folded = self._spelt(Letters(fold(text).encode(), folded=True), only_long)
            folded = [each for each in folded if each.secret in hidden]
            edges = sorted({edge for each in folded for edge in (each.start, each.end)})
            origins = dict(zip(edges, unfolded(text, edges), strict=True))
            found += [Sighting(e.secret, origins[e.start], origins[e.end]) for e in folded]
        return found

    def _spelt(self, text: Letters, only_long: bool) -> list[Sighting]:
        if not (found := self._letters.find(text.joined)):
            return []
        spans = text.spans((start, end) for start, end, _ in found)
        return [
            Sighting(secret, start, end)
            for (start, end), (_, _, spellings) in zip(spans, found, strict=True)
            for secret, _, pattern in spellings
            if (pattern.is_long or not only_long) and pattern.accepts(text, start, end)
        ]

    def _bytes(self, data: bytes) -> Iterator[Sighting]:
        binary = [] if data.isascii() else self._binary.find(data)
        for start, end, group in self._ascii.find(data) + binary:
            for secret, form, encoding, margin in group:
                if not encoding:
                    yield Sighting(secret, start, end, form)
                    continue
                first = max(start - margin, start % len(" ".encode(encoding)))
                text = data[first : start + 2 * margin].decode(encoding, "replace").encode()
                own = (each for each in self._texts(text) if each.secret == secret)
                for each in islice(own, 1):
                    excerpt = excerpt_of(text, each.start, each.end, AROUND)
                    yield Sighting(secret, start, end, form, excerpt)
        for start, key in self._embeddings.find(data):
            for secret, excerpt in self._embedded[key].items():
                yield Sighting(secret, start, start, "embedding", excerpt)

    def _in_terms(self, blob: Blob) -> dict[str, str]:
        """Return the secrets whose terms are all in an index, and not because of its live rows."""
        tokenizers = fulltext.TOKENIZERS
        if blob.engine != "sqlite":
            tokenizers = (*tokenizers, fulltext.ENGLISH)
        live = {secret for g in blob.repeats for secret, form in self._held_by(g) if form == "text"}
        terms = set(blob.data.split(b"\0"))
        rows = [row for group in blob.repeats for row in group]
        found: dict[str, str] = {}
        for tokenizer in tokenizers:
            by_longest = self._tokenized(tokenizer)
            for term in sorted(by_longest.keys() & terms):
                for secret, wanted in by_longest[term]:
                    is_new = wanted <= terms and secret not in live and secret not in found
                    if is_new and not fulltext.accounts_for(rows, tokenizer, wanted):
                        found[secret] = b" ".join(sorted(wanted)).decode(errors="replace")
        # With `tokenchars`, or a tokenizer that we lack, a whole secret may be one term.
        for secret, start, end, _, _ in self._texts(blob.data, only_long=True):
            if secret not in live and b"\0" not in blob.data[start:end]:
                found.setdefault(secret, excerpt_of(blob.data, start, end, 0))
        return found

    def _tokenized(self, tokenizer: str) -> _Terms:
        done, by_longest = self._terms.get(tokenizer, (0, {}))
        if new := self._spellings[done:]:
            texts = [each.text.encode(errors="replace").decode() for each in new]
            for spelling, terms in zip(new, fulltext.tokens(tokenizer, texts), strict=True):
                # A short secret's few trigrams are in any large index.
                if terms and (spelling.pattern.is_long or "trigram" not in tokenizer):
                    by_longest.setdefault(max(terms, key=len), []).append((spelling.secret, terms))
            self._terms[tokenizer] = len(self._spellings), by_longest
        return by_longest


def _windows(data: bytes) -> Iterator[tuple[int, int, bytes]]:
    """Give each window's offset, the length of its first margin, and its bytes with the margins."""
    for start in range(0, len(data), _WINDOW):
        offset = max(0, start - _MARGIN)
        yield offset, start - offset, data[offset : start + _WINDOW + _MARGIN]


def excerpt_of(data: bytes, start: int, end: int, around: int) -> str:
    text = data[max(0, start - around) : end + around].decode(errors="replace")
    shown = text if text.isprintable() and "\ufffd" not in text else "".join(map(_shown, text))
    return f"…{shown}" if start > around > 0 else shown


@cache
def _shown(character: str) -> str:
    if character.isprintable() and character != "\ufffd":
        return character
    return " " if character.isspace() else "·"


def _digests_of(text: str) -> Iterator[bytes]:
    """Give the start of each digest. The decoders find it in hex and base64 too."""
    data = text.encode(errors="replace")
    for name in DIGESTS:
        digest = hashlib.new(name, data, usedforsecurity=False).digest()
        yield digest[:SHORTEST_DATA]
        if name in ("md5", "sha1", "sha256"):
            yield _end_as_uuid(digest)


def _as_integers(number: int) -> Iterator[bytes]:
    """Give the ways to store a number that have too many bytes to turn up by chance."""
    if 1 << 31 <= number < 1 << 63:
        yield number.to_bytes(8, "little")
        yield number.to_bytes(6 if number < 1 << 47 else 8)  # As SQLite keeps it.
    elif 1 << 19 <= number < 1 << 31:
        # Redis tags a string's integer, and follows one in a listpack with the entry's length.
        yield b"\xc2" + number.to_bytes(4, "little")
        yield b"\xf3" + number.to_bytes(4, "little") + b"\5"
        if number < 1 << 23:
            yield b"\xf2" + number.to_bytes(3, "little") + b"\4"


def _end_as_uuid(data: bytes) -> bytes:
    """No decoder reads a UUID. This is the end of one, after its version and variant."""
    return f"{data[8:10].hex()[1:]}-{data[10:16].hex()}".encode()


def _encoded_words(spelling: str) -> set[tuple[bytes, str]]:
    """Return the longest word that isn't ASCII, in each letter case and each encoding."""
    if spelling.isascii():
        return set()
    words = [word for word in re.findall(r"[^\W_]+", spelling) if not word.isascii()]
    word = max(words, key=len, default="")
    cases = {word, word.lower(), word.upper(), word.title()}
    return {
        (encoded, encoding)
        for case in cases | {unicodedata.normalize("NFD", each) for each in cases}
        for encoding in ENCODINGS
        # One character of UTF-16 is in any large binary file.
        if len(encoded := case.encode(encoding, "ignore")) >= max(3, len(case))
    }


def _is_covered(target: bytes, items: set[bytes]) -> bool:
    """Return whether the end of one item, whole items and the start of another spell a target."""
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
