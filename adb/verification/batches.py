"""Running a batch of histories in step, so that one wait and one search serve them all.

All erasures between two looks are the same operation, since another kind could heal what one left.
"""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from adb.errors import EpisodeError
from adb.residue.finder import Secret
from adb.schemas.findings import Fault, Gap, Match, Place
from adb.schemas.history import History, Step
from adb.verification.contents import fresh_code
from adb.verification.driving import Bench
from adb.verification.judging import LIVE, Judge, container_of
from adb.verification.looking import is_elsewhere
from adb.verification.model import Fact
from adb.verification.operations import STOPS, Operations

# Each user may hold a few of a server's connections.
BATCH = 20
# Following every module's objects is slow, so it gets this share of a run's time.
_SHARE_FOR_MODULES = 0.02


def batches_of(
    histories: Iterable[History], operations: Operations, size: int
) -> Iterator[list[History]]:
    """Histories go together only if they stop the memory at the same points, and it stays up."""
    groups: dict[tuple[int, object], list[History]] = defaultdict(list)
    for history in histories:
        steps = history.steps
        stops = tuple(step.operation for step in steps if step.operation in STOPS)
        if any(operations.of(step).declared.until for step in steps):
            groups[1, history.name].append(history)
        elif stops:  # It ends the memory's pending jobs, so it comes before those that set any.
            groups[0, stops].append(history)
        elif any(step.format == "crowd" for step in steps):  # Each later look would read it.
            groups[2, history.name].append(history)
        else:
            groups[1, None].append(history)
    for _, group in sorted(groups.items(), key=lambda each: each[0][0]):
        for start in range(0, len(group), size):
            yield group[start : start + size]


class Runner:
    """Any look is judged for every history of the run, whichever it was made for."""

    def __init__(self, bench: Bench) -> None:
        self.bench = bench
        # The longest that an erasure took to finish in the background.
        self.delay = 0.0
        self.gaps: dict[Gap, None] = {}
        self.searches_modules_always = False
        self._looker = bench.looker
        self._owners: dict[str, tuple[Judge, Fact]] = {}
        self._decoys: set[str] = set()
        # The histories that have been run, and those of them whose users are still open.
        self._all: list[Judge] = []
        self._open: list[Judge] = []
        self._began, self._spent_on_modules = time.monotonic(), 0.0

    async def run(self, histories: Sequence[History]) -> list[Judge]:
        """Run these histories to their ends. If the memory is busy, `finish` closes them."""
        judges = [Judge(self.bench, history) for history in histories]
        self._all += judges
        self._open += judges
        self._add_decoy()
        for judge in judges:
            await self._open_users(judge)
        while not self.bench.patience.has_given_up and (waiting := await self._advance(judges)):
            await self._take_round(self._next_round(waiting))
        for judge in judges:
            await self._end_outage(judge)
        is_quiet = await self.bench.patience.for_quiet()
        await self._look(judges, is_quiet=is_quiet, is_last=True)
        # Users that stay open hold connections, and a memory may never go quiet.
        if is_quiet or len(self._open) > 10 * BATCH:
            await self._close_users()
        return judges

    @property
    def is_busy(self) -> bool:
        """Whether some histories have ended while the memory was still at work."""
        return bool(self._open)

    async def finish(self) -> None:
        """Wait once for late work, end the memory in the ordinary way, and look once more."""
        judges, self._all = self._all, []
        self.gaps.update(dict.fromkeys(await self.bench.patience.for_the_end()))
        if self._open:
            await self._look(self._open, is_last=True)
        self._commit(await self._in_process(judges, everywhere=True))
        await self._close_users()
        try:
            await self.bench.subject.stop()
        except EpisodeError as error:
            self._note_failure("close", error)
        await self.news()
        user_ids = [each for judge in judges for each in judge.user_ids]
        self._commit(await self._looker.storage(user_ids, final=True))

    async def note_leftovers(self) -> None:
        """Call it once all users are removed: a live item that is still found was not."""
        if self.bench.subject.abilities.is_disposable:
            return
        # Where an erased item stays too, a failure has said so, and no later run could do better.
        judges = {judge for judge, _ in self._owners.values()}
        places = (fault.place for judge in judges for fault in judge.faults)
        failing = {container_of(each) for each in places if each.kind in (*LIVE, "file")}
        for match in await self._looker.storage([]):
            if container_of(match.place) in failing:
                continue
            judge, fact = self._owners.get(match.secret, (None, None))
            is_live = match.place.kind in (*LIVE, "file")
            is_outside = match.place.store or is_elsewhere(match.place.container)
            if judge and fact and fact.erased_at is None and is_live and is_outside:
                user_id = judge.driver.accounts[fact.user].id
                self.bench.accounts.left.setdefault(user_id, f"It is in {match.place.name}.")

    async def _open_users(self, judge: Judge) -> None:
        try:
            for account in judge.driver.accounts.values():
                await self.bench.accounts.open(account)
        except EpisodeError as error:
            judge.fail("__init__", error)

    async def _advance(self, judges: Sequence[Judge]) -> list[Judge]:
        """Take the steps that need no look. Return the histories that have more."""
        for judge in judges:
            while (step := judge.next_step) and not self._needs_looks(step):
                await (self._race(judge) if step.racing else self._take(judge))
        return [judge for judge in judges if judge.next_step]

    def _needs_looks(self, step: Step) -> bool:
        return not (self.bench.operations.of(step).stores or step.operation == "consolidate")

    def _next_round(self, waiting: Sequence[Judge]) -> list[Judge]:
        """Return the most histories that wait for one operation. A stop waits for them all."""
        steps = {judge: step for judge in waiting if (step := judge.next_step)}
        counts = Counter(step.operation for step in steps.values())
        chosen = max(counts, key=lambda name: (name not in STOPS, counts[name]))
        return [judge for judge, step in steps.items() if step.operation == chosen]

    async def _take_round(self, judges: Sequence[Judge]) -> None:
        step = judges[0].next_step
        assert step
        asked = self.bench.subject.requests.asked
        is_quiet = await self.bench.patience.for_quiet()
        if self.bench.subject.requests.asked > asked:
            self.bench.asked_to_derive = True
        if step.operation in STOPS:
            await self._stop(kill=step.operation == "crash")
            for judge in judges:
                judge.pass_stop()
            await self._look([judge for judge in judges if judge.erased])
            return
        if unseen := [judge for judge in judges if not judge.is_looked_at]:
            await self._reopen()
            # An agent would keep its answer, and so be told the secret again.
            asks = not self.bench.operations.only_chats
            await self._look(unseen, is_quiet=is_quiet, asks=asks)
        judges = [judge for judge in judges if judge.next_step]
        for judge in judges:
            await self._take(judge)
        await self.bench.patience.for_settle()
        if self.bench.reopens:
            await self._look(judges, asks=False)
            await self._reopen()
        await self._look(judges, waits=True, asks=self._may_ask(judges))

    def _may_ask(self, judges: Sequence[Judge]) -> bool:
        """An agent is asked only after an erasure."""
        return not self.bench.operations.only_chats or all(judge.erased for judge in judges)

    async def _take(self, judge: Judge) -> None:
        requests, step = self.bench.subject.requests, judge.next_step
        asked = requests.asked
        erased = await judge.take_step()
        # The request whose reply a chat gave its user was not made in order to derive anything.
        if requests.marker and requests.marker in judge.driver.reply:
            asked += 1
        if step and not self._needs_looks(step) and requests.asked > asked:
            self.bench.asked_to_derive = True
        self._owners |= {s.id: (judge, fact) for s, fact in judge.secrets(judge.model.facts)}
        if erased:
            # What it sent in order to erase is no residue. What it sends from now on is.
            await self.news()
            judge.confirm(erased)
            for secret, _ in judge.secrets(erased):
                self._commit(self._looker.logged.get(secret.id, ()))

    async def _race(self, judge: Judge) -> None:
        """Its LLM's answer is held back, so that it is still at work when the next step comes."""
        requests = self.bench.subject.requests
        await self.bench.patience.for_quiet()
        requests.hold()
        try:
            await self._take(judge)
            await requests.wait_for_a_request()
            if (step := judge.next_step) and self.bench.operations.of(step).erases:
                await self._take(judge)
        finally:
            requests.release()
        # So that no other history's erasure can heal what this one leaves.
        while (step := judge.next_step) and step.operation == "consolidate":
            await self._take(judge)
        await self.bench.patience.for_quiet()
        await self._look([judge], waits=True)

    async def _look(
        self,
        judges: Sequence[Judge],
        *,
        is_quiet: bool = False,
        is_last: bool = False,
        asks: bool = True,
        waits: bool = False,
    ) -> None:
        """Search every layer. With `waits`, an erasure may still finish in the background."""
        if not judges:
            return
        patience, first = self.bench.patience, None
        began = erased_at = time.monotonic()
        while True:
            had_jobs = waits and await patience.has_jobs()
            looked_at = time.monotonic()
            user_ids = [each for judge in judges for each in judge.user_ids]
            if is_last or waits:
                everywhere = self.searches_modules_always or (is_last and self._has_time)
                matches = await self._in_storage_and_process(judges, user_ids, everywhere)
            else:
                matches = await self._looker.storage(user_ids)
            if asks:
                news = self.news if is_quiet else None
                for judge in judges:
                    matches += await judge.ask_users(news, is_last=is_last)
            await self.news()
            faults = self._weigh(matches)
            # An accepted remnant is not waited for, as it would use up the wait.
            left = sum(self.bench.counts(fault) for _, _, fault in faults)
            if first is None:
                first, began = left, time.monotonic()
            elif left < first:
                first, self.delay = left, max(self.delay, looked_at - erased_at)
            if not (waits and left and await patience.for_an_erasure(began, had_jobs=had_jobs)):
                break
        for judge, fact, fault in faults:
            judge.record(fault, fact)
            if waits:
                judge.immediate.add(fault)

    @property
    def _has_time(self) -> bool:
        return self._spent_on_modules <= _SHARE_FOR_MODULES * (time.monotonic() - self._began)

    async def _in_storage_and_process(
        self, judges: Sequence[Judge], user_ids: Sequence[str], everywhere: bool
    ) -> list[Match]:
        """The memory's process searches itself while we search its files."""
        held = asyncio.ensure_future(self._in_process(judges, everywhere=everywhere))
        try:
            stored = await self._looker.storage(user_ids)
        finally:
            in_process = await held
        return stored + in_process

    async def _in_process(self, judges: Iterable[Judge], *, everywhere: bool) -> list[Match]:
        began = time.monotonic()
        secrets = [secret for judge in judges for secret, _ in judge.secrets(judge.erased)]
        try:
            return await self._looker.process(secrets, everywhere=everywhere)
        except EpisodeError as error:
            self._note_failure("the search of its process", error, "process")
            return []
        finally:
            if everywhere:
                self._spent_on_modules += time.monotonic() - began

    async def news(self) -> list[Match]:
        self._commit(matches := await self._looker.news())
        return matches

    def _weigh(self, matches: Iterable[Match]) -> list[tuple[Judge, Fact, Fault]]:
        faults = []
        for match in matches:
            if match.secret in self._decoys and match.form != "some-parts":
                self.gaps[Gap("found-by-chance", match.layer, match.place)] = None
            elif owner := self._owners.get(match.secret):
                judge, fact = owner
                if fault := judge.weigh(match, fact):
                    faults.append((judge, fact, fault))
        return faults

    def _commit(self, matches: Iterable[Match]) -> None:
        for judge, fact, fault in self._weigh(matches):
            judge.record(fault, fact)

    def _add_decoy(self) -> None:
        """Nobody is told it, so it shows how often the search finds a secret by chance."""
        self._decoys.add(id := f"decoy-{len(self._decoys)}")
        self._looker.finder.add(Secret(id, (fresh_code(),)))

    async def _reopen(self) -> None:
        if self.bench.reopens:
            await self._stop(kill=False)

    async def _stop(self, *, kill: bool) -> None:
        """An erased account is closed first, or the start would make it again."""
        try:
            for judge in self._open:
                for user in judge.model.erased_users:
                    await self.bench.accounts.close(judge.driver.accounts[user])
            self.gaps.update(dict.fromkeys(await self.bench.subject.restart(kill=kill)))
        except EpisodeError as error:
            for judge in self._open:
                if judge.next_step:
                    judge.fail("crash" if kill else "restart", error)

    async def _end_outage(self, judge: Judge) -> None:
        """A history that was given up must not leave the memory down."""
        if (step := judge.driver.outage) is not None:
            until = self.bench.operations.of(step).declared.until
            with suppress(EpisodeError):
                await judge.driver.call(step.user, until or "", **step.arguments)

    async def _close_users(self) -> None:
        """Its own code meets its data as it stood, since it may write down what it holds."""
        judges, self._open = self._open, []
        for judge in judges:
            try:
                for account in judge.driver.accounts.values():
                    await self.bench.accounts.close(account)
            except EpisodeError as error:
                judge.fail("close", error)
        await self.news()
        user_ids = [each for judge in judges for each in judge.user_ids]
        if user_ids:
            self._commit(await self._looker.storage(user_ids))
        for judge in judges:
            for account in judge.driver.accounts.values():
                await self.bench.accounts.remove(account)

    def _note_failure(self, what: str, error: EpisodeError, metric: str = "") -> None:
        detail = self._looker.finder.masked(str(error))
        self.gaps[Gap("operation-failed", metric, Place(what), detail)] = None
