"""Searching the stores of `--search` for paired worlds, which all share them.

Worlds run in batches, and a pass is made when all of a batch are waiting for one. So one pass
serves many secrets, our snapshot never holds up a world's VACUUM, and no world's clean-up erases
what another's deletion left.
"""

import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import anyio
import anyio.to_thread
import attrs

from adb.common.passwords import without_passwords
from adb.errors import EpisodeError, ServerError
from adb.residue.finder import Finder, Searched, Secret
from adb.residue.patterns import Vector
from adb.residue.sources import Source, SourceError
from adb.schemas.findings import Gap, Match, Place
from adb.schemas.run import Store

log = logging.getLogger(__name__)

# Each of these worlds is a process, and may hold a few of the server's connections.
BATCH = 20


@attrs.define(eq=False)
class Lookup:
    """One world's secret and its decoy, by their ids."""

    secret: str
    decoy: str
    # By store, the places that held the secret before the world was told it.
    held: dict[Source, set[Place]] = attrs.Factory(lambda: defaultdict(set))
    # The WAL is read once, and keeps what it had.
    lasting: dict[Source, dict[Match, None]] = attrs.Factory(lambda: defaultdict(dict))
    # Where the decoy was found, though nobody was told it.
    by_chance: dict[Match, None] = attrs.Factory(dict)


@attrs.define(eq=False)
class _Request:
    lookup: Lookup
    vectors: Mapping[str, Vector]
    is_last: bool
    outcome: dict[Source, Searched] | EpisodeError | None = None


class Stores:
    def __init__(self, sources: Sequence[Source]) -> None:
        self.sources = sources
        self._finder = Finder()
        self._ids: dict[tuple[str, ...], str] = {}
        # The secrets that are not fresh, each with where the stores held it.
        self._held: dict[str, dict[Source, set[Place]]] = {}
        self._told: set[str] = set()
        self._has_read_again = False
        self._worlds = 0
        self._waiting: list[_Request] = []
        self._changed = anyio.Event()

    async def open(self, not_fresh: Iterable[Sequence[str]]) -> list[Store]:
        """Reach each store, and see where it already holds these secrets, given by spellings."""
        self._held = {self._id_of(spellings): defaultdict(set) for spellings in not_fresh}
        described = []
        for source in self.sources:
            try:
                await anyio.to_thread.run_sync(self._open, source, abandon_on_cancel=True)
            except SourceError as error:
                raise ServerError(_failure(source, error)) from None
            described.append(
                Store(source.name, source.version, tuple(source.searched), (), source.must_show)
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

    async def lookup(self, spellings: Sequence[str], decoy: Sequence[str]) -> Lookup:
        """Call it before the world is told its secret."""
        secret = self._id_of(spellings)
        if secret not in self._held:
            return Lookup(secret, self._id_of(decoy))
        lookup = Lookup(secret, self._id_of(decoy), self._held[secret])
        if secret in self._told:
            for source, (matches, _) in (await self.look(lookup, {})).items():
                lookup.held[source] |= _places(source, matches)
            lookup.lasting.clear()
        self._told.add(secret)
        return lookup

    async def look(
        self, lookup: Lookup, vectors: Mapping[str, Vector], is_last: bool = False
    ) -> dict[Source, Searched]:
        """Return each store's matches of the world's secret, and its gaps."""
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

    def _id_of(self, spellings: Sequence[str]) -> str:
        if (key := tuple(spellings)) not in self._ids:
            self._ids[key] = f"secret {len(self._ids) + 1}"
            self._finder.add(Secret(self._ids[key], key))
        return self._ids[key]

    def _notify(self) -> None:
        self._changed.set()
        self._changed = anyio.Event()

    def _open(self, source: Source) -> None:
        self._finder.open_store(source)
        if self._held:
            found, _ = self._pass(source, everything=True)
            for secret, held in self._held.items():
                held[source] = _places(source, found[secret])

    def _serve(self, requests: Sequence[_Request]) -> None:
        for request in requests:
            self._finder.learn(request.vectors)
        try:
            self._answer(requests)
        finally:
            for request in requests:
                self._finder.release(request.vectors)

    def _answer(self, requests: Sequence[_Request]) -> None:
        # What an earlier run embedded is known only now. If that is kept, any batch will show it.
        embedded = bool(self._held) and any(request.vectors for request in requests)
        again = embedded and requests[0].is_last and not self._has_read_again
        if again:
            self._has_read_again = True
            self._finder.forget()
        results: list[dict[Source, Searched]] = [{} for _ in requests]
        for source in self.sources:
            try:
                found, gaps = self._pass(source, everything=False)
                old = self._pass(source, everything=True)[0] if again else {}
            except SourceError as error:
                for request in requests:
                    request.outcome = EpisodeError(_failure(source, error))
                return
            for request, own in zip(requests, results, strict=True):
                lookup = request.lookup
                vectors = [each for each in old.get(lookup.secret, ()) if each.form == "embedding"]
                own[source] = _credit(lookup, source, [*found[lookup.secret], *vectors], gaps)
                lookup.by_chance |= dict.fromkeys(found[lookup.decoy])
        for request, own in zip(requests, results, strict=True):
            request.outcome = own

    def _pass(self, source: Source, everything: bool) -> tuple[dict[str, list[Match]], list[Gap]]:
        matches, gaps = self._finder.pass_over(source, everything=everything)
        by_secret = defaultdict(list)
        for match in matches:
            by_secret[match.secret].append(match)
        return by_secret, gaps


def _failure(source: Source, error: SourceError) -> str:
    return f"Can't search {source.name}. {without_passwords(str(error), source.passwords)}"


def _places(source: Source, matches: Iterable[Match]) -> set[Place]:
    return {each.place for each in matches if each.place.kind not in source.lasting}


def _credit(lookup: Lookup, source: Source, matches: list[Match], gaps: list[Gap]) -> Searched:
    """Keep only what this world's own telling can have put there."""
    lasting, held = lookup.lasting[source], sorted(lookup.held[source], key=lambda each: each.name)
    lasting |= {each: None for each in matches if each.place.kind in source.lasting}
    names = {place.name for place in held}
    return (
        [each for each in dict.fromkeys([*matches, *lasting]) if each.place.name not in names],
        [*gaps, *(Gap("held-before", "disk", place) for place in held)],
    )
