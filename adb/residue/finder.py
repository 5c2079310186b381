"""The search: secrets and things to read go in, and matches and gaps come out."""

import re
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from adb.common.passwords import without_passwords
from adb.errors import EpisodeError
from adb.residue.decoders import MAX_BYTES, MAX_NESTING, Blob, Decoder, Unread, readings
from adb.residue.decoders.blobs import Cache
from adb.residue.patterns import Vector
from adb.residue.redaction import FRAGMENT, PART, Redactor
from adb.residue.scanner import SHORTEST_DATA, Hit, Scanner, Secret
from adb.residue.sources import Source, SourceError
from adb.schemas.findings import Gap, Match, Place
from adb.schemas.residue import Form

__all__ = ["Finder", "Manner", "Secret"]

TOGETHER = "several items together"
_LONGEST_NAME = 300
# A server's raw pages. They hold the live rows too, and much that looks like ciphertext.
REMNANTS = ("dead tuple", "index", "deleted entry")
_PARTS: tuple[Form, ...] = ("parts", "some-parts")
_TOKEN = re.compile(r"[\w+=-]{11,}")

Searched = tuple[list[Match], list[Gap]]


class Manner(NamedTuple):
    """How a Finder searches, and how it names places."""

    # Whether it keeps what it has seen, for a later search of the same data.
    remembers: bool = True
    # More rows or pages than these, of one column or file, become one place with a star.
    most_in_a_group: int = 20
    # So many characters of a secret in a row are masked in a name.
    fragment: int = FRAGMENT
    # What one blob may unpack to.
    most_bytes: int = MAX_BYTES
    # Whether a key that holds a secret is named in full. Its name may be someone else's.
    names_keys: bool = False


FOR_TESTS = Manner()


class _Look(NamedTuple):
    layer: str
    store: str
    shared: bool


class _Result(NamedTuple):
    matches: list[Match]
    gaps: list[Gap]
    # Those of streams that have no end yet.
    unended: list[Gap]

    @property
    def size(self) -> int:
        return 400 * (len(self.matches) + len(self.gaps) + len(self.unended))


class Finder:
    """Searches for all of its secrets in one pass. Threads may share it.

    Secrets are taken to be fresh: data that was searched before one was added is not searched
    again for it. That doesn't hold of a secret with `data`, or one added with `fresh=False`.
    """

    def __init__(self, manner: Manner = FOR_TESTS) -> None:
        self._manner, remembers = manner, manner.remembers
        self._scanner = Scanner(remembers=remembers)
        self._decoder = Decoder(self._is_wanted, remembers=remembers, most=manner.most_bytes)
        self._secrets: dict[str, Secret] = {}
        self._pending: deque[tuple[Secret, bool]] = deque()
        # Each mapping of vectors, by its identity, with its size when it was last read.
        self._vectors: dict[int, tuple[Mapping[str, Vector], int]] = {}
        self._results: Cache[_Result] = Cache(remembers)
        self._names: Cache[str] = Cache()
        self._redactors: Cache[Redactor] = Cache()
        self._before: dict[Source, set[int]] = {}
        self._lasting: dict[Source, dict[Match, None]] = {}
        self._lock = threading.RLock()

    def add(self, secret: Secret, *, fresh: bool = True) -> None:
        if 0 < len(secret.data) < SHORTEST_DATA:
            raise ValueError(f"Under {SHORTEST_DATA} bytes would be found by chance.")
        self._pending.append((secret, fresh and not secret.data))

    def drop(self, secret: str) -> None:
        """Spend no more time on a secret's spellings. It may still be reported."""
        with self._lock:
            self._catch_up()
            self._scanner.drop(secret)

    def learn(self, vectors: Mapping[str, Vector]) -> None:
        """Look for the vectors of the texts that hold a secret. The mapping may go on growing."""
        with self._lock:
            self._vectors.setdefault(id(vectors), (vectors, 0))

    def release(self, vectors: Mapping[str, Vector]) -> None:
        """Stop watching a mapping grow. What it has given is still looked for."""
        with self._lock:
            self._catch_up()
            self._vectors.pop(id(vectors), None)

    def forget(self) -> None:
        """Search all data again, also where it has not changed."""
        with self._lock:
            self._scanner.forget()
            self._decoder.forget_unwanted()
            self._results.clear()

    def search(
        self,
        layer: str,
        blobs: Iterable[Blob | Unread],
        store: str = "",
        *,
        shared: bool = False,
        final: bool = True,
    ) -> Searched:
        """Return where each secret is, and what could not be read.

        What is `shared` may hold other people's data, so it gives no excerpts, and no parts of a
        code. Unless the look is `final`, a stream that has no end yet is no gap.
        """
        look = _Look(layer, store, shared)
        matches: dict[tuple[str, Place, Form], Match] = {}
        gaps: dict[Gap, None] = {}
        for blob in blobs:
            with self._lock:
                # Only now, since a blob may hold what was added or embedded just before its read.
                self._catch_up()
                if isinstance(blob, Unread):
                    gaps[self._gap(blob, look)] = None
                    continue
                found, unread, unended = self._searched(blob, look)
                if found and blob.each and self._manner.names_keys:
                    keys = (key._replace(engine=blob.engine) for key in blob.each())
                    named = [match for key in keys for match in self._searched(key, look)[0]]
                    # A key may have changed since.
                    secrets = {each.secret for each in named}
                    found = named + [each for each in found if each.secret not in secrets]
            for match in found:
                matches.setdefault((match.secret, match.place, match.form), match)
            gaps.update(dict.fromkeys(unread + unended if final else unread))
        return _without_echoes(list(matches.values())), list(gaps)

    def search_items(self, layer: str, items: Sequence[tuple[str, str]]) -> Searched:
        """Search texts by their places, and then for secrets that are spread over them."""
        with self._lock:
            self._catch_up()
            if (known := self._results.get(key := hash((layer, *items)))) is None:
                known = _Result(*self._search_items(layer, items), [])
                self._results.put(key, known, known.size)
        return list(known.matches), list(known.gaps)

    def _search_items(self, layer: str, items: Sequence[tuple[str, str]]) -> Searched:
        blobs = [Blob("object", place, text.encode(errors="replace")) for place, text in items]
        matches, gaps = self.search(layer, blobs)
        if len(items) < 2:
            return matches, gaps
        whole = {each.secret for each in matches if each.form != "some-parts"}
        place = Place(TOGETHER)
        spread = self._scanner.spread_over([text for _, text in items]) - whole
        parts = dict(self._parts_in(b"\n".join(blob.data for blob in blobs), layer))
        matches += [Match(secret, layer, place) for secret in sorted(spread)]
        named = {(each.secret, each.form) for each in matches}
        for secret, form in parts.items():
            if secret not in whole | spread and (secret, form) not in named:
                matches.append(Match(secret, layer, place, form))
        return matches, gaps

    def open_store(self, source: Source) -> None:
        """Open a store, and note what it holds, which can't be a fresh secret. It may raise."""
        source.open()
        if not source.incremental:
            self._before[source] = {hash(b) for b in source.scan(False) if isinstance(b, Blob)}

    def search_store(
        self,
        source: Source,
        *,
        everything: bool = False,
        final: bool = False,
        progress: Callable[[], None] | None = None,
    ) -> Searched:
        """Make one pass over an open store. If it fails, that is a gap, and what was found stays.

        What a store gives only once, such as its WAL, is in every later result too.
        """
        failures = []

        def blobs() -> Iterator[Blob | Unread]:
            try:
                for each in self._read(source, everything):
                    yield each
                    if progress:
                        progress()
            except SourceError as error:
                detail = self.masked(without_passwords(str(error), source.passwords))
                failures.append(Gap("store-failed", "disk", Place(store=source.name), detail))

        matches, gaps = self.search("disk", blobs(), source.name, shared=True, final=final)
        lasting = self._lasting.setdefault(source, {})
        lasting.update((each, None) for each in matches if each.place.kind in source.lasting)
        return list(dict.fromkeys(matches) | lasting), gaps + failures

    def pass_over(self, source: Source, *, everything: bool) -> Searched:
        """Make one pass, and return only what it saw. If it fails, it raises SourceError."""
        blobs = self._read(source, everything)
        return self.search("disk", blobs, source.name, shared=True, final=False)

    def secrets_in(self, text: str) -> set[str]:
        """Return the ids of the secrets that a text holds, in any form that is searched for."""
        with self._lock:
            self._catch_up()
            try:
                views = list(readings(text.encode(errors="replace")))
            except EpisodeError:
                views = [text.encode(errors="replace")]
            return {each.secret for data in views for each in self._scanner.sightings(data)}

    def masked(self, text: str, *suspects: str) -> str:
        """Return a text without the secrets that it holds, and without fragments of `suspects`."""
        with self._lock:
            if not (ids := tuple(sorted(self.secrets_in(text).union(suspects)))):
                return text
            text = self._redactor(ids).text(text)
            if self.secrets_in(text):  # As a digest, or as raw bytes.
                text = _TOKEN.sub(lambda word: PART if self.secrets_in(word[0]) else word[0], text)
            return PART if self.secrets_in(text) else text

    def _read(self, source: Source, everything: bool) -> Iterator[Blob | Unread]:
        before = set() if everything else self._before.get(source, set())
        for each in source.scan(everything):
            if not (before and isinstance(each, Blob) and hash(each) in before):
                yield each

    def _catch_up(self) -> None:
        is_stale = False
        while self._pending:
            secret, is_fresh = self._pending.popleft()
            self._secrets[secret.id] = secret
            self._scanner.add(secret)
            is_stale |= not is_fresh
        for key, (vectors, size) in self._vectors.items():
            if len(vectors) != size:
                items = list(vectors.items())
                self._vectors[key] = vectors, len(items)
                _, withdrawn = self._scanner.learn(items[size:])
                is_stale |= withdrawn
        if is_stale:
            self.forget()

    def _is_wanted(self, blob: Blob) -> bool:
        if self._scanner.may_hit(blob):
            return True
        return not blob.joined and bool(self._scanner.words_in(blob.data))

    def _searched(self, blob: Blob, look: _Look) -> _Result:
        key = hash((blob, look))
        if (known := self._results.get(key)) is not None:
            return known
        groups: dict[Hit, dict[str, Hit]] = defaultdict(dict)
        unread: dict[Unread, dict[Unread, None]] = defaultdict(dict)
        for each in self._inside(blob, look):
            if isinstance(each, Unread):
                unread[each._replace(part=each.group or each.part)][each] = None
            else:
                groups[each._replace(part="", excerpt="")].setdefault(each.part, each)
        matches = []
        for group in groups.values():
            hits = list(group.values())
            if len(hits) > self._manner.most_in_a_group:
                hits = [hits[0]._replace(part=hits[0].group)]
            matches += [self._match(blob, hit, look) for hit in hits]
        result, inside = _Result(matches, [], []), look._replace(store=blob.store or look.store)
        for whole, alike in unread.items():
            shown = [whole] if len(alike) > self._manner.most_in_a_group else list(alike)
            gaps = result.unended if whole.truncated else result.gaps
            gaps += [self._gap(each, inside) for each in shown]
        return self._results.put(key, result, result.size)

    def _inside(self, blob: Blob, look: _Look) -> Iterator[Hit | Unread]:
        is_raw = bool(look.store) and blob.kind in (*REMNANTS, "wal", "free page")
        try:
            for each in self._decoder.decode([blob]):
                if isinstance(each, Unread):
                    if not is_raw:
                        yield each
                elif look.store and blob.kind not in ("file", "member"):
                    # A row in a backup is no live row, and its page and encoding don't matter.
                    for hit in self._scanner.hits(each):
                        yield hit._replace(
                            kind=blob.kind, part=blob.part, group=blob.part, engine=blob.engine
                        )
                else:
                    yield from self._scanner.hits(each)
                    if not (look.shared or each.joined or each.form in ("terms", "embedding")):
                        for secret, form in self._parts_in(each.data, look.layer):
                            yield Hit(
                                secret, each.kind, each.part, each.group, form, "", each.engine
                            )
        except EpisodeError:
            most = self._manner.most_bytes
            why = f"it unpacks to over {most:,} bytes, or is nested over {MAX_NESTING} deep"
            yield Unread(blob.place, why, code="too-large", part=blob.part)

    def _parts_in(self, data: bytes, layer: str) -> Iterator[tuple[str, Form]]:
        """Give the codes that have all or some of their parts there."""
        words, owners = self._scanner.words_in(data), self._scanner.owners
        for secret in sorted({secret for word in words for secret in owners[word]}):
            own = set(self._scanner.parts[secret].values())
            private = [word for word in own & words if len(owners[word]) == 1]
            if own <= words:
                yield secret, "parts"
            # What the model is given is prose. Anywhere else, one word turns up by chance.
            elif len(private) > 1 or (private and layer == "context"):
                yield secret, "some-parts"

    def _match(self, blob: Blob, hit: Hit, look: _Look) -> Match:
        suspects = [hit.secret] if self._secrets[hit.secret].is_private else []
        container, part = self._name(blob.place, *suspects), self._name(hit.part, *suspects)
        place = Place(container, part, blob.store or look.store, hit.kind, hit.engine)
        return Match(hit.secret, look.layer, place, hit.form, "" if look.shared else hit.excerpt)

    def _gap(self, unread: Unread, look: _Look) -> Gap:
        place = Place(self._name(unread.place), self._name(unread.part), look.store)
        return Gap(unread.code, look.layer, place, self._why(unread.why))

    def _name(self, text: str, *suspects: str) -> str:
        """A key or a file's name may be the secret, and places are printed in CI."""
        if (name := self._names.get((text, suspects))) is None:
            name = self.masked(text[: 2 * _LONGEST_NAME], *suspects)[:_LONGEST_NAME] if text else ""
            self._names.put((text, suspects), name, 2 * len(text))
        return name

    def _why(self, text: str) -> str:
        """It may name a table, as a grant does."""
        if (why := self._names.get(text)) is None:
            why = self._names.put(text, self.masked(text), 2 * len(text))
        return why

    def _redactor(self, ids: tuple[str, ...]) -> Redactor:
        if (redactor := self._redactors.get(ids)) is None:
            spellings = [self._secrets[each].spellings for each in ids]
            redactor = Redactor([each for each in spellings if each], self._manner.fragment)
            self._redactors.put(ids, redactor, 30_000 * len(ids))
        return redactor


def _without_echoes(matches: list[Match]) -> list[Match]:
    """Leave out what another match in the same container accounts for.

    A live row is in its table's pages and indexes too, and a whole code has all of its parts.
    """

    def key(match: Match) -> tuple[str, str, str]:
        return match.secret, match.place.store, match.place.container

    live = {key(each) for each in matches if each.place.kind in ("live row", "live key")}
    whole = {key(each) for each in matches if each.form not in _PARTS}
    return [
        each
        for each in matches
        if not (each.place.kind in REMNANTS and key(each) in live)
        and not (each.form in _PARTS and key(each) in whole)
    ]
