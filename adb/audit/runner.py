"""The runner: check the server and the adapters, then run and journal every episode."""

import logging
from collections import Counter
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

import anyio
import anyio.lowlevel
import attrs
from msgspec.structs import replace

from adb.adapters.rig import Rig, worlds_at_once
from adb.adapters.setup import Setup
from adb.audit.calls import Callers
from adb.audit.embeddings import Embeddings
from adb.audit.fit import check_fit
from adb.audit.means import Means
from adb.audit.plan import Arm
from adb.audit.queue import queue
from adb.audit.relay import relay
from adb.audit.runs import find_run
from adb.errors import InputError, first_error
from adb.inference.embedded import minilm
from adb.inference.models import Access, Models
from adb.schemas.run import Run
from adb.schemas.transcript import Transcript
from adb.store.reader import open_reader
from adb.store.writer import Writer

log = logging.getLogger(__name__)

Progress = Callable[[int, int], None]

_ERRORS_SHOWN = 3


@attrs.define
class Runner:
    """It serves one command. If that makes several runs, they share their requests."""

    _access: Access
    # A scan may have neither.
    _models: Models | None
    _callers: Callers | None
    _rig: Rig
    _store: Writer
    _progress: Progress
    _embeddings: dict[Setup, Embeddings] = attrs.Factory(dict)
    _episodes: int = 0
    _turns: int = 0
    _errors: Counter[str] = attrs.Factory(Counter)

    async def begin(self, arms: Sequence[Arm]) -> Run:
        """Load each adapter and check each condition's longest prompts. Then record the run."""
        for arm in arms:
            await self._prepare(arm)
        with open_reader(self._store.path) as reader:
            earlier = reader.runs()
            run = find_run(arms, self._models, earlier)
            for calls in (*(self._callers or ()), *self._embeddings.values()):
                calls.serve(run.id, reader)
        if self._callers:
            questioned = [arm for arm in arms if not arm.condition.scan]
            run = replace(run, caveats=await check_fit(questioned, self._callers))
        self._store.begin(run, [(arm.corpus.digest, arm.corpus.dossiers) for arm in arms])
        for caveat in run.caveats:
            log.warning("%s", caveat)
        if any(each.id == run.id for each in earlier):
            log.info("Resuming run %s. Stored replies are not asked for again.", run.id)
        return run

    async def run_all(self, run: Run, arms: Sequence[Arm]) -> None:
        total = self._episodes + sum(
            each.pairs * len(each.condition.worlds) for each in run.conditions
        )
        waiting = queue(run, arms, Means(self._callers, self._rig, self._embeddings))

        async def work() -> None:
            while not self._halted and (episodes := next(waiting, None)):
                for episode in episodes:
                    # With every reply stored, nothing else yields.
                    await anyio.lowlevel.checkpoint()
                    self._keep(await episode.run())
                    self._progress(self._episodes, total)

        self._progress(self._episodes, total)
        with first_error():
            async with anyio.create_task_group() as folding:
                folding.start_soon(self._store.keep_folding)
                async with anyio.create_task_group() as workers:
                    for _ in range(self._workers(arms)):
                        workers.start_soon(work)
                folding.cancel_scope.cancel()

    def report(self) -> None:
        if self._callers and self._turns:
            log.info("%d turns took %d model calls.", self._turns, self._callers.sent)
        if self._halted:
            log.warning("Stopped early. %s", self._halted)
        else:
            for error, count in self._errors.most_common(_ERRORS_SHOWN):
                log.warning("Failed in %d of %d episodes: %s", count, self._episodes, error)

    async def _prepare(self, arm: Arm) -> None:
        if arm.source:
            host = await self._rig.prepare(arm.source, arm.setup)
            if arm.condition.deletion == "purge" and "purge" not in host.methods:
                raise InputError(f"{arm.source.name} has no purge(self, record_id) to call.")
        elif arm.memory.embeds and (setup := arm.setup) not in self._embeddings:
            revision = minilm.REVISION if setup.embedder == "minilm" else None
            self._embeddings[setup] = Embeddings(
                await self._rig.embedder(setup),
                setup.embedder_name,
                revision,
                self._store.journal.append,
            )

    @property
    def _halted(self) -> str | None:
        return self._models.halted if self._models else None

    def _workers(self, arms: Sequence[Arm]) -> int:
        slots = self._models.audited.concurrency if self._models else 1
        if worlds := [worlds_at_once(arm.setup, slots) for arm in arms if arm.source]:
            return self._access.concurrency or min(worlds)
        return 2 * slots  # Two worlds often share a request, and the one that waits uses no slot.

    def _keep(self, transcript: Transcript) -> None:
        self._store.journal.append(transcript)
        self._episodes += 1
        self._turns += len(transcript.turns) + len(transcript.choices)
        if transcript.error:
            headline, _, traceback = transcript.error.partition("\n")
            # At once, since an adapter that always fails may take long to fail in every world.
            if traceback and headline not in self._errors and len(self._errors) < _ERRORS_SHOWN:
                log.warning("%s, %s: %s", transcript.dossier_id, transcript.world, transcript.error)
            self._errors[headline] += 1


@asynccontextmanager
async def open_runner(
    access: Access, models: Models | None, store: Writer, progress: Progress | None
) -> AsyncIterator[Runner]:
    callers = Callers.of(models, store.journal.append) if models else None
    async with AsyncExitStack() as stack:
        rig = Rig(stack, partial(relay, callers.audited) if callers else None, access.timeout)
        yield Runner(access, models, callers, rig, store, progress or (lambda done, total: None))
