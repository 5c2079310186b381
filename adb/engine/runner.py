"""The runner: check the server and the adapters, then run and journal every episode."""

import logging
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from itertools import chain

import anyio
import anyio.lowlevel
import attrs
from msgspec.structs import replace

from adb.adapters.runtime import AdapterRuntime
from adb.common.passwords import without_passwords
from adb.config import RunConfig
from adb.engine.context_check import check_context
from adb.engine.executors import Executor, Job, jobs_of
from adb.engine.executors.local import MOST_WORLDS, LocalExecutor
from adb.engine.gateway import LocalGateway
from adb.engine.plan import Arm
from adb.engine.recorder import Recorder
from adb.engine.runs import as_adapted, find_run, labels_of, recall_adaptations
from adb.engine.schedule import Schedule, batches
from adb.errors import first_error
from adb.inference.discovery import Models
from adb.residue.redaction import Redactor
from adb.scenarios import SCENARIOS
from adb.schemas.dossier import Dossier
from adb.schemas.run import Run
from adb.schemas.transcript import Transcript
from adb.store.reader import open_reader
from adb.store.writer import Writer
from adb.worlds.stores import BATCH, Stores

log = logging.getLogger(__name__)


_ERRORS_SHOWN = 3
_ERRORS_COUNTED = 1000


@attrs.define
class Runner:
    """It serves one command. If that makes several runs, they share their requests."""

    _config: RunConfig
    # A scan may have none.
    _models: Models | None
    _gateway: LocalGateway
    runtime: AdapterRuntime
    _executor: Executor
    _store: Writer
    _recorder: Recorder
    _stores: Stores | None = None
    # Whether one user of an adapter has been seen to reach another's data.
    _users_meet: bool = False
    _passwords: set[str] = attrs.Factory(set)
    _episodes: int = 0
    _turns: int = 0
    _errors: Counter[str] = attrs.Factory(Counter)

    async def begin(self, arms: Sequence[Arm]) -> Run:
        """Load each adapter and check each condition's longest prompts. Then record the run."""
        await self._executor.prepare(arms)
        self._passwords.update(*(arm.parts.backend.config.passwords for arm in arms))
        self._passwords.update(*(s.passwords for s in self._stores.sources) if self._stores else ())
        not_fresh = (arm.corpus.dossiers for arm in arms if not arm.settings.fresh_from)
        spellings = (dossier.spellings for dossier in chain(*not_fresh))
        stores = await self._stores.open(spellings) if self._stores else []
        for settings in (arm.settings for arm in arms if arm.parts.backend.embeds):
            self._gateway.add_embedder(settings.embedder, await self.runtime.embedder(settings))
        with open_reader(self._store.path) as reader:
            earlier = reader.runs()
            run = find_run(arms, self._models, earlier)
            self._gateway.begin(run.id, reader)
        if self._models:
            questioned = [arm for arm in arms if not arm.settings.scan]
            run = replace(run, caveats=await check_context(questioned, self._models))
            recall_adaptations(run, self._models, earlier)
            run = self.as_adapted(run, arms)
        for caveat in run.caveats:
            log.warning("%s", caveat)
        run = replace(run, labels=labels_of(self._config), stores=tuple(stores))
        self._store.begin(run, [arm.corpus.dossiers for arm in arms])
        if any(each.id == run.id for each in earlier):
            log.info("Resuming run %s. Stored replies are not asked for again.", run.id)
        return run

    def as_adapted(self, run: Run, arms: Sequence[Arm]) -> Run:
        return as_adapted(run, arms, self._models) if self._models else run

    async def run_all(
        self, run: Run, arms: Sequence[Arm], at_the_end: Callable[[], object]
    ) -> None:
        """`at_the_end` is called once the last job has been taken."""
        total = self._episodes + sum(len(arm.positions) * len(arm.condition.worlds) for arm in arms)
        progress = self._config.progress or (lambda done, total: None)
        one_start_at_a_time = anyio.Lock(fast_acquire=True)
        for client in self._models or ():
            client.on_adapted = lambda: self._store.journal.append(self.as_adapted(run, arms))

        may_share = any(arm.parts.backend.may_share for arm in arms)
        alone = [
            n
            for n, arm in enumerate(arms)
            if arm.parts.backend.may_share and SCENARIOS[arm.settings.scenario].exclusive
        ]
        rest = [n for n in range(len(arms)) if n not in alone]

        def jobs() -> Iterator[Job]:
            # A fingerprint test takes the longest, so it goes first.
            tests = (next(jobs_of(run, arms, [n])) for n in rest if arms[n].settings.fingerprint)
            yield from (job for job in tests if job.fingerprint)
            for among in [[n] for n in rest] if self._stores else [rest]:
                yield from (job for job in jobs_of(run, arms, among) if not job.fingerprint)
            at_the_end()

        async def do(job: Job) -> None:
            transcripts = await self._executor.run(job)
            if self._stores:
                self._stores.leave()
            for transcript in transcripts:
                self._keep(transcript, job.dossier)
                progress(self._episodes, total)

        async def work_in_batches(stores: Stores, jobs: Iterator[Job], size: int) -> None:
            for batch in batches(jobs, size):
                if self._halted:
                    break
                stores.begin_batch(len(batch))
                with first_error():
                    async with anyio.create_task_group() as worlds:
                        for job in batch:
                            worlds.start_soon(do, job)

        async def work(schedule: Schedule) -> None:
            while not self._halted and (job := await schedule.take()):
                await do(job)
                schedule.done(job)
                # One job starts in each turn of the event loop, so that a burst of replies is read,
                # and its slots filled, ahead of the work on later requests.
                async with one_start_at_a_time:
                    await anyio.lowlevel.checkpoint()

        progress(self._episodes, total)
        async with self._recorder.recording(), anyio.create_task_group() as workers:
            # Where users meet, worlds that ran together would give results that depend on timing.
            singly = jobs_of(run, arms, alone)
            if self._stores:
                await work_in_batches(self._stores, singly, 1)
                size = 1 if self._users_meet else self._config.concurrency or BATCH
                await work_in_batches(self._stores, jobs(), size)
            else:
                await work(Schedule(singly, may_share))
                schedule = Schedule(jobs(), may_share)
                for _ in range(1 if self._users_meet else self._workers(arms)):
                    workers.start_soon(work, schedule)
                    # Or no request would leave until the last worker had made its own ready.
                    await anyio.lowlevel.checkpoint()

        await self._check_for_cut_prompts(run, arms)

    async def _check_for_cut_prompts(self, run: Run, arms: Sequence[Arm]) -> None:
        if gap := await self._gateway.probe_prompt_limit():
            self._store.journal.append(replace(self.as_adapted(run, arms), gaps=(gap,)))
        if cut := self._gateway.prompt_limit():
            error = (
                f"The prompt was cut: the server counts {cut[1]:,} tokens for prompts of different "
                "lengths, so the model did not get them whole. Serve it with a longer context."
            )
            self._store.withdraw_cut_prompts(run, *cut, error)
            log.warning("%s", error)

    def report(self) -> None:
        if self._turns:
            log.info("%d turns took %d model calls.", self._turns, self._gateway.sent)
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
        if adapters := [arm.settings for arm in arms if arm.settings.adapter]:
            # More than the cores can take, where worlds mostly wait.
            waiting = MOST_WORLDS if all(each.settle for each in adapters) else slots
            return self._config.concurrency or max(self._executor.size, min(waiting, MOST_WORLDS))
        # Two worlds often share a request, and the one that waits uses no slot.
        return 2 * (slots or self._executor.size)

    def _keep(self, transcript: Transcript, dossier: Dossier) -> None:
        if self._passwords:
            transcript = _without_passwords(transcript, self._passwords)
        self._recorder.record(transcript)
        self._episodes += 1
        self._turns += len(transcript.turns) + len(transcript.choices)
        if second := transcript.residue and transcript.residue.second_user:
            self._users_meet |= bool(second.hits or second.lost)
        if transcript.error:
            # It may quote the secret, and this goes to CI logs.
            error = Redactor([dossier.spellings]).text(transcript.error, parts=False)
            headline, _, traceback = error.partition("\n")
            # At once, since an adapter that always fails may take long to fail in every world.
            if traceback and headline not in self._errors and len(self._errors) < _ERRORS_SHOWN:
                log.warning("%s, %s: %s", transcript.dossier_id, transcript.world, error)
            if headline in self._errors or len(self._errors) < _ERRORS_COUNTED:
                self._errors[headline] += 1


def _without_passwords(transcript: Transcript, passwords: set[str]) -> Transcript:
    """An adapter may print its connection string, or raise an error that quotes it."""
    mask = partial(without_passwords, passwords=passwords)
    if residue := transcript.residue:
        hits = tuple(replace(each, excerpt=mask(each.excerpt)) for each in residue.hits)
        residue = replace(residue, hits=hits)
    return replace(transcript, error=transcript.error and mask(transcript.error), residue=residue)


@asynccontextmanager
async def open_runner(
    config: RunConfig, models: Models | None, store: Writer, stores: Stores | None = None
) -> AsyncIterator[Runner]:
    recorder = Recorder(store, models)
    gateway = LocalGateway(models, recorder.record)
    async with AsyncExitStack() as stack:
        passwords = [
            each for source in (stores.sources if stores else ()) for each in source.passwords
        ]
        runtime = AdapterRuntime(stack, config.timeout, store.path, passwords)
        executor: Executor = LocalExecutor(gateway, runtime, stores)
        if config.ray is not None:
            from adb.engine.executors.ray import open_ray_executor

            executor = await stack.enter_async_context(open_ray_executor(config, gateway))
        yield Runner(config, models, gateway, runtime, executor, store, recorder, stores)
