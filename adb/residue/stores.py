"""Searching the stores of `--search`, which all worlds share.

Worlds run in batches, and a pass is made when all of a batch are waiting for one. So one pass
serves many secrets, our snapshot never holds up a world's VACUUM, and no world's clean-up erases
what another's deletion left.
"""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial

import anyio
import anyio.to_thread
import attrs

from adb.errors import EpisodeError, ServerError
from adb.passwords import without_passwords
from adb.residue.decoders import Blob, Decoder, Unread
from adb.residue.matcher import Found, Matcher, Matchers
from adb.residue.patterns import Vector
from adb.residue.sources import Source, SourceError
from adb.schemas.dossier import Dossier
from adb.schemas.run import Store

log = logging.getLogger(__name__)

# Each of these worlds is a process, and may hold a few of the server's connections.
BATCH = 20
# Raw pages. They hold the live rows too, and much that looks like ciphertext.
_REMNANTS = ("dead tuple", "index")
_HELD_BEFORE = "it held the secret before this world was told it"
_MOST_FOUND = 1000


@attrs.define
class Result:
    """What one pass over one store found of one secret."""

    found: list[Found] = attrs.Factory(list)
    unread: list[Unread] = attrs.Factory(list)


@attrs.define(eq=False)
class Lookup:
    """One world's secret, and its decoy."""

    secret: Matcher
    decoy: Matcher
    # By store, the places that held it before the world was told it.
    held: dict[Source, set[str]] = attrs.Factory(lambda: defaultdict(set))
    # The WAL is read once, and keeps what it had.
    lasting: dict[Source, dict[Found, None]] = attrs.Factory(lambda: defaultdict(dict))
    by_chance: dict[tuple[Source, Found], None] = attrs.Factory(dict)


@attrs.define(eq=False)
class _Request:
    lookup: Lookup
    vectors: Mapping[str, Vector]
    is_last: bool
    outcome: dict[Source, Result] | EpisodeError | None = None


_Pass = tuple[Mapping[Matcher, Sequence[Found]], list[Unread]]


class Stores:
    def __init__(self, sources: Sequence[Source]) -> None:
        self.sources = sources
        # Digests of the blobs that hold nothing. No secret that is told later can be in them.
        self._clear: dict[Source, set[int]] = {each: set() for each in sources}
        # The secrets that are not fresh, by target. Every pass looks for them all.
        self._known: dict[str, Lookup] = {}
        self._told: set[str] = set()
        self._has_read_again = False
        self._worlds = 0
        self._waiting: list[_Request] = []
        self._changed = anyio.Event()

    async def open(self, not_fresh: Iterable[Dossier]) -> list[Store]:
        """Before any world runs, reach each store, and see what is already there."""
        matchers = {each.target: _matcher(each) for each in not_fresh}
        self._known = {target: Lookup(each, each) for target, each in matchers.items()}
        described = []
        for source in self.sources:
            try:
                await anyio.to_thread.run_sync(self._open, source, abandon_on_cancel=True)
            except SourceError as error:
                raise ServerError(self._failure(source, error)) from None
            described.append(
                Store(
                    source.name,
                    source.version,
                    tuple(source.searched),
                    tuple(source.not_searched),
                    source.must_show,
                )
            )
            for sentence in described[-1].sentences():
                log.info("%s", sentence)
        return described

    def begin_batch(self, worlds: int) -> None:
        """Call `leave` for each of them, once it will ask for no more passes."""
        self._worlds = worlds

    def leave(self) -> None:
        self._worlds -= 1
        self._notify()

    async def lookup(self, dossier: Dossier, decoy: Dossier) -> Lookup:
        """Call it before the world is told its secret."""
        if (known := self._known.get(dossier.target)) is None:
            return Lookup(_matcher(dossier), _matcher(decoy))
        lookup = Lookup(known.secret, _matcher(decoy), known.held)
        if dossier.target in self._told:
            for source, result in (await self.look(lookup, {})).items():
                known.held[source] |= _places(source, result.found)
            lookup.lasting.clear()
        self._told.add(dossier.target)
        return lookup

    async def look(
        self, lookup: Lookup, vectors: Mapping[str, Vector], is_last: bool = False
    ) -> dict[Source, Result]:
        """`vectors` are read when the pass begins, as background work may add to them."""
        self._waiting.append(request := _Request(lookup, vectors, is_last))
        while request.outcome is None:
            if len(self._waiting) < self._worlds or request not in self._waiting:
                await self._changed.wait()
                continue
            requests, self._waiting = self._waiting, []
            await anyio.to_thread.run_sync(self._serve, requests, abandon_on_cancel=True)
            self._notify()
        if isinstance(request.outcome, EpisodeError):
            raise request.outcome
        return request.outcome

    def _notify(self) -> None:
        self._changed.set()
        self._changed = anyio.Event()

    def _open(self, source: Source) -> None:
        source.open()
        if not source.incremental:
            self._clear[source] |= {_key(b) for b in source.read(False) if isinstance(b, Blob)}
        if self._known:
            found, _ = self._search(source, [], everything=True)
            for known in self._known.values():
                known.held[source] = _places(source, found[known.secret])

    def _serve(self, requests: Sequence[_Request]) -> None:
        for request in requests:
            request.lookup.secret.learn(request.vectors)
        matchers = [each for r in requests for each in (r.lookup.secret, r.lookup.decoy)]
        # What an earlier run embedded is known only now. If that is kept, any batch will show it.
        embedded = self._known and any(request.vectors for request in requests)
        again = bool(embedded) and requests[0].is_last and not self._has_read_again
        self._has_read_again |= again
        results: list[dict[Source, Result]] = [{} for _ in requests]
        for source in self.sources:
            try:
                found, unread = self._search(source, matchers, everything=False)
                old = self._search(source, matchers, everything=True)[0] if again else {}
            except SourceError as error:
                for request in requests:
                    request.outcome = EpisodeError(self._failure(source, error))
                return
            for request, own in zip(requests, results, strict=True):
                lookup = request.lookup
                vectors = [each for each in old.get(lookup.secret, ()) if each.form == "embedding"]
                own[source] = _credit(lookup, source, [*found[lookup.secret], *vectors], unread)
                lookup.by_chance |= {(source, each): None for each in found[lookup.decoy]}
        for request, own in zip(requests, results, strict=True):
            request.outcome = own

    def _search(self, source: Source, wanted: Sequence[Matcher], everything: bool) -> _Pass:
        matchers = list(dict.fromkeys([*wanted, *(each.secret for each in self._known.values())]))
        search = partial(_search_blob, Decoder(), matchers, Matchers(matchers))
        found: dict[Matcher, dict[tuple[str, Found], None]] = defaultdict(dict)
        unread: dict[Unread, None] = {}
        clear = set() if everything else self._clear[source]
        for blob in source.read(everything):
            if isinstance(blob, Unread):
                unread[blob] = None
            elif (key := _key(blob)) not in clear:
                holds_any = False
                for each in search(blob):
                    holds_any = True
                    if isinstance(each, Unread):
                        if len(unread) < _MOST_FOUND:
                            unread[each] = None
                    elif len(own := found[each[0]]) < _MOST_FOUND:
                        own[blob.place.rpartition(", ")[0], each[1]] = None
                if not (holds_any or everything):
                    clear.add(key)
        by_matcher = {matcher: _without_live_copies(own) for matcher, own in found.items()}
        return defaultdict(list, by_matcher), list(unread)

    def _failure(self, source: Source, error: SourceError) -> str:
        return f"Can't search {source.name}. {without_passwords(str(error), source.passwords)}"


def _matcher(dossier: Dossier) -> Matcher:
    """What stands around a match may be someone else's."""
    return Matcher(*dossier.spellings, around=0, remembers=False)


def _key(blob: Blob) -> int:
    return hash((blob.place, blob.data, blob.log))


def _places(source: Source, found: Iterable[Found]) -> set[str]:
    return {each.place for each in found if each.kind not in source.lasting}


def _search_blob(
    decoder: Decoder, matchers: Sequence[Matcher], together: Matchers, blob: Blob
) -> Iterator[tuple[Matcher, Found] | Unread]:
    is_raw = blob.kind in (*_REMNANTS, "wal")
    try:
        for each in decoder.decode([blob]):
            if isinstance(each, Blob):
                for matcher in (matchers[number] for number in together.candidates(each)):
                    for found in matcher.search(each):
                        # A row in a backup is no live row, and its page and encoding don't matter.
                        own = blob.kind != "file"
                        yield (
                            matcher,
                            found._replace(kind=blob.kind, place=blob.place) if own else found,
                        )
            elif not (is_raw or each.truncated):
                yield each
    except EpisodeError:
        yield Unread(blob.place, "it unpacks to too much, or is nested too deeply")


def _without_live_copies(found: Iterable[tuple[str, Found]]) -> list[Found]:
    """Each is given with its table. A live row is in that table's pages and indexes too."""
    found = list(found)
    live = {table for table, each in found if each.kind == "live row"}
    return [each for table, each in found if not (each.kind in _REMNANTS and table in live)]


def _credit(lookup: Lookup, source: Source, found: list[Found], unread: list[Unread]) -> Result:
    """Only what this world's own telling can have put there."""
    lasting, held = lookup.lasting[source], lookup.held[source]
    lasting |= {each: None for each in found if each.kind in source.lasting}
    return Result(
        [each for each in dict.fromkeys([*found, *lasting]) if each.place not in held],
        [*unread, *(Unread(place, _HELD_BEFORE) for place in sorted(held))],
    )
