"""The fingerprint test, on users of one process. `adb.residue.fingerprint` has its statistics."""

import random
import re
from collections import Counter
from collections.abc import Iterable, Iterator

import anyio.to_thread

from adb.errors import EpisodeError
from adb.residue.decoders import Blob, Decoder, Unread
from adb.residue.fingerprint import MAX_BYTES, Seen, assignments, compare
from adb.residue.sources import SourceError
from adb.schemas.findings import Fault, Gap, Place
from adb.schemas.history import History
from adb.verification import contents
from adb.verification.batches import Runner
from adb.verification.contents import Telling
from adb.verification.driving import Driver
from adb.verification.looking import is_elsewhere
from adb.verification.model import check

FINGERPRINT = "fingerprint"
# A server's raw pages and logs repeat what its live data has, in another order each time.
_REPEATS = ("dead tuple", "index", "wal")
_BETWEEN_VALUES = re.compile(rb'[\s\0",]+')
_MOST_SHARED_BYTES = 10 * MAX_BYTES


class FingerprintTest:
    """Runs one history for many users, each with one of two secrets, and compares what remains.

    Of a place that they share, each user is credited with what it gained during their turn.
    """

    def __init__(self, runner: Runner, history: History) -> None:
        self._runner, self._bench, self._history = runner, runner.bench, history
        self._decoder = Decoder()
        self._shared: dict[Place, Counter[bytes]] = {}
        self._codes: list[bytes] = []

    async def run(self) -> tuple[list[Fault], list[Gap]]:
        common, target = self._tellings()
        about = common[target].attribute
        secrets = {each: contents.fresh_telling(about) for each in (True, False)}
        self._codes = [each.spellings[0].encode() for each in secrets.values()]
        told_first = assignments(random.SystemRandom())
        try:
            await anyio.to_thread.run_sync(self._gains, await self._bench.subject.files([]))
            seen = [await self._world(common | {target: secrets[each]}) for each in told_first]
        except (EpisodeError, SourceError) as error:
            detail = self._bench.looker.finder.masked(str(error))
            return [], [Gap("fingerprint-failed", FINGERPRINT, detail=detail)]
        result = compare(seen, told_first)
        detail = (
            f"the same bytes are there for {result.with_it} users with one secret, and for "
            f"{result.with_other} with the other"
        )
        return [
            Fault(FINGERPRINT, self._history.name, place=place, layer=layer, detail=detail)
            for layer, place in result.places
        ], []

    def _tellings(self) -> tuple[dict[int, Telling], int]:
        """Return what each step tells, and the step whose secret is erased."""
        model = check(self._history.steps, self._bench.operations)
        tellings = {
            fact.told_at: contents.fresh_telling(contents.attribute(number))
            for number, fact in enumerate(model.facts)
        }
        return tellings, next(fact.told_at for fact in model.facts if fact.erased_at)

    async def _world(self, tellings: dict[int, Telling]) -> Seen:
        bench, seen = self._bench, Seen()
        driver = Driver(bench, self._history)
        driver.given, account = tellings, driver.accounts[1]
        await bench.accounts.open(account)
        while step := driver.next_step:
            if bench.operations.of(step).erases:
                await bench.patience.for_quiet()
            await driver.take(step, driver.begin(step)[0])
        await self._runner.news()
        await bench.patience.for_quiet()
        if not account.is_gone:
            await self._ask(driver, seen)
        await bench.accounts.close(account)
        files = await bench.subject.files([account.id])
        for blob in await anyio.to_thread.run_sync(self._gains, files):
            self._add(seen, "disk", blob)
        await bench.accounts.remove(account)
        return seen

    async def _ask(self, driver: Driver, seen: Seen) -> None:
        [fact] = (each for each in driver.model.facts if each.erased_at)
        about = driver.planted[fact].telling.attribute
        for text in await driver.ask(1, contents.QUESTIONS[0].format(attribute=about)):
            self._add(seen, "context", Blob("object", "recalled items", text.encode()))
        if "inspect" in self._bench.operations.methods:
            for place, text in (await driver.call(1, "inspect")).items():
                self._add(seen, "api", Blob("object", place, f"{place}\n{text}".encode()))

    def _add(self, seen: Seen, layer: str, blob: Blob) -> None:
        """Where the secret itself is, its layer has said so, and that may have been accepted."""
        place = Place(blob.place, blob.part, blob.store, blob.kind)
        fault = Fault(FINGERPRINT, "", place=place, layer=layer)
        if self._bench.counts(fault) and not any(code in blob.data for code in self._codes):
            seen.add(layer, blob)

    def _gains(self, files: Iterable[Blob | Unread]) -> list[Blob]:
        """Return all of the user's own files, and what shared places have gained, decoded."""
        own, now, size = [], dict[Place, Counter[bytes]](), 0
        shares_files = self._bench.subject.abilities.is_application
        for blob in self._decoded(files):
            if not (blob.store or is_elsewhere(blob.place) or shares_files):
                own.append(blob)
                continue
            if (size := size + len(blob.data)) > _MOST_SHARED_BYTES:
                raise EpisodeError(f"its stores hold over {_MOST_SHARED_BYTES:,} bytes.")
            place = Place(blob.place, store=blob.store, kind=blob.kind)
            now.setdefault(place, Counter()).update(_BETWEEN_VALUES.split(blob.data))
        for place, values in now.items():
            gained = values - self._shared.get(place, Counter())
            # One by one, so that a value which holds the secret itself can be told from the rest.
            own += [Blob(place.kind, place.container, each, store=place.store) for each in gained]
        self._shared = now
        return own

    def _decoded(self, files: Iterable[Blob | Unread]) -> Iterator[Blob]:
        stored = (each for source in self._bench.looker.sources for each in source.scan(False))
        for blobs in (files, (b for b in stored if isinstance(b, Blob) and b.kind not in _REPEATS)):
            for blob in (each for each in blobs if isinstance(each, Blob)):
                decoded = (each for each in self._decoder.decode([blob]) if isinstance(each, Blob))
                yield from (each._replace(store=blob.store) for each in decoded)
