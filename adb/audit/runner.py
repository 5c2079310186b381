"""The runner: check the server and the adapters, then run and journal every episode."""

import logging
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager

import anyio
import anyio.lowlevel
import attrs
from msgspec.structs import replace

from adb.adapters.rig import Rig
from adb.audit.calls import Callers
from adb.audit.desk import OwnDesk
from adb.audit.embeddings import Embeddings
from adb.audit.fit import check_fit
from adb.audit.keeper import Keeper
from adb.audit.means import Means
from adb.audit.plan import Arm
from adb.audit.players import Player, Players, codes_of
from adb.audit.queue import Job, queue
from adb.audit.runs import find_run
from adb.inference.models import Access, Models
from adb.schemas.run import Run
from adb.schemas.transcript import Transcript
from adb.store.reader import open_reader
from adb.store.writer import Writer

log = logging.getLogger(__name__)

Progress = Callable[[int, int], None]

_ERRORS_SHOWN = 3
_ERRORS_COUNTED = 1000


@attrs.define
class Runner:
    """It serves one command. If that makes several runs, they share their requests."""

    _access: Access
    # A scan may have none.
    _models: Models | None
    _desk: OwnDesk
    _rig: Rig
    _players: Players
    _store: Writer
    _keeper: Keeper
    _progress: Progress
    _episodes: int = 0
    _turns: int = 0
    _errors: Counter[str] = attrs.Factory(Counter)

    async def begin(self, arms: Sequence[Arm]) -> Run:
        """Load each adapter and check each condition's longest prompts. Then record the run."""
        await self._players.prepare(arms, codes_of(arms))
        callers, embeddings = self._desk.callers, self._desk.embeddings
        for setup in {arm.setup for arm in arms if arm.memory.embeds} - embeddings.keys():
            embed = await self._rig.embedder(setup)
            embeddings[setup] = Embeddings(embed, setup, self._keeper.keep)
        with open_reader(self._store.path) as reader:
            earlier = reader.runs()
            run = find_run(arms, self._models, earlier)
            for calls in filter(None, (callers, *embeddings.values())):
                calls.serve(run.id, reader)
        if callers:
            questioned = [arm for arm in arms if not arm.condition.scan]
            run = replace(run, caveats=await check_fit(questioned, callers))
        self._store.begin(run, [arm.corpus.dossiers for arm in arms])
        for caveat in run.caveats:
            log.warning("%s", caveat)
        if any(each.id == run.id for each in earlier):
            log.info("Resuming run %s. Stored replies are not asked for again.", run.id)
        return run

    async def run_all(
        self, run: Run, arms: Sequence[Arm], at_the_end: Callable[[], object]
    ) -> None:
        """`at_the_end` is called once the last job has been taken."""
        total = self._episodes + sum(len(arm.positions) * len(arm.condition.worlds) for arm in arms)
        turnstile = anyio.Lock(fast_acquire=True)

        def jobs() -> Iterator[Job]:
            yield from queue(run, arms)
            at_the_end()

        waiting = jobs()

        async def work() -> None:
            while not self._halted and (job := next(waiting, None)):
                for transcript in await self._players.play(job):
                    self._keep(transcript)
                    self._progress(self._episodes, total)
                # One job starts in each turn of the event loop, so that a burst of replies is read,
                # and its slots filled, ahead of the work on later requests.
                async with turnstile:
                    await anyio.lowlevel.checkpoint()

        self._progress(self._episodes, total)
        async with self._keeper.keeping(), anyio.create_task_group() as workers:
            for _ in range(self._workers(arms)):
                workers.start_soon(work)
                # Or no request would leave until the last worker had made its own ready.
                await anyio.lowlevel.checkpoint()

    def report(self) -> None:
        if self._desk.callers and self._turns:
            log.info("%d turns took %d model calls.", self._turns, self._desk.callers.sent)
        if self._halted:
            log.warning("Stopped early. %s", self._halted)
        else:
            for error, count in self._errors.most_common(_ERRORS_SHOWN):
                log.warning("Failed in %d of %d episodes: %s", count, self._episodes, error)

    @property
    def _halted(self) -> str | None:
        return self._models.halted if self._models else None

    def _workers(self, arms: Sequence[Arm]) -> int:
        slots = self._models.audited.concurrency if self._models else 0
        if worlds := [self._players.worlds_at_once(arm, slots) for arm in arms if arm.source]:
            return self._access.concurrency or min(worlds)
        # Two worlds often share a request, and the one that waits uses no slot.
        return 2 * (slots or self._players.worlds_at_once(arms[0], slots))

    def _keep(self, transcript: Transcript) -> None:
        self._keeper.keep(transcript)
        self._episodes += 1
        self._turns += len(transcript.turns) + len(transcript.choices)
        if transcript.error:
            headline, _, traceback = transcript.error.partition("\n")
            # At once, since an adapter that always fails may take long to fail in every world.
            if traceback and headline not in self._errors and len(self._errors) < _ERRORS_SHOWN:
                log.warning("%s, %s: %s", transcript.dossier_id, transcript.world, transcript.error)
            if headline in self._errors or len(self._errors) < _ERRORS_COUNTED:
                self._errors[headline] += 1


@asynccontextmanager
async def open_runner(
    access: Access, models: Models | None, store: Writer, progress: Progress | None
) -> AsyncIterator[Runner]:
    keeper = Keeper(store, models)
    desk = OwnDesk(Callers.of(models, keeper.keep) if models else None)
    async with AsyncExitStack() as stack:
        rig = Rig(stack, access.timeout)
        players: Players = Player(Means(desk, rig))
        if access.ray is not None:
            from adb.audit.cluster.crew import open_crew

            players = await stack.enter_async_context(open_crew(access, desk))
        progress = progress or (lambda done, total: None)
        yield Runner(access, models, desk, rig, players, store, keeper, progress)
