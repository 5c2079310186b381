"""The runner: check the server, then run and journal every episode."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import product

import anyio
import anyio.lowlevel
from msgspec.structs import replace

from adb.audit.calls import Callers
from adb.audit.episode import Episode
from adb.audit.fit import check_fit
from adb.audit.plan import Arm
from adb.audit.runs import find_run
from adb.errors import first_error
from adb.inference.models import Models
from adb.schemas.dossier import WORLDS
from adb.schemas.run import Run
from adb.schemas.transcript import Transcript
from adb.store.reader import open_reader
from adb.store.writer import Writer

log = logging.getLogger(__name__)

Progress = Callable[[int, int], None]


class Runner:
    """It serves one command. If that makes several runs, they share their requests."""

    def __init__(self, models: Models, store: Writer, progress: Progress | None) -> None:
        self._models = models
        self._store = store
        self._progress = progress or (lambda done, total: None)
        self._callers = Callers.of(models, store.journal.append)
        self._episodes = 0
        self._turns = 0
        self._errors: Counter[str] = Counter()

    async def begin(self, arms: Sequence[Arm]) -> Run:
        """Check each condition's longest prompts, and only then record the run."""
        with open_reader(self._store.path) as reader:
            earlier = reader.runs()
            run = find_run(arms, self._models, earlier)
            self._callers.serve(run.id, reader)
        run = replace(run, caveats=await check_fit(arms, self._callers))
        self._store.begin(run, [(arm.corpus.digest, arm.corpus.dossiers) for arm in arms])
        for caveat in run.caveats:
            log.warning("%s", caveat)
        if any(each.id == run.id for each in earlier):
            log.info("Resuming run %s. Stored replies are not asked for again.", run.id)
        return run

    async def run_all(self, run: Run, arms: Sequence[Arm]) -> None:
        total = self._episodes + len(WORLDS) * sum(planned.pairs for planned in run.conditions)
        queue = self._queue(run, arms)

        async def work() -> None:
            while not self._models.halted and (episode := next(queue, None)):
                await anyio.lowlevel.checkpoint()  # With every reply stored, nothing else yields.
                self._keep(await episode.run())
                self._progress(self._episodes, total)

        self._progress(self._episodes, total)
        with first_error():
            async with anyio.create_task_group() as folding:
                folding.start_soon(self._store.keep_folding)
                async with anyio.create_task_group() as workers:
                    # Two worlds often share a request, and the one that waits uses no slot.
                    for _ in range(2 * self._models.audited.concurrency):
                        workers.start_soon(work)
                folding.cancel_scope.cancel()

    def report(self) -> None:
        log.info("%d turns took %d model calls.", self._turns, self._callers.sent)
        if self._models.halted:
            log.warning("Stopped early. %s", self._models.halted)
        else:
            for error, count in self._errors.most_common(3):
                log.warning("Failed in %d of %d episodes: %s", count, self._episodes, error)

    def _queue(self, run: Run, arms: Sequence[Arm]) -> Iterator[Episode]:
        """A dossier's episodes go together: they share prefixes, and a stop leaves whole pairs."""
        by_corpus = defaultdict(list)
        for planned, arm in zip(run.conditions, arms, strict=True):
            by_corpus[arm.corpus.digest].append((planned, arm))
        for sharing in by_corpus.values():
            positions = range(max(planned.pairs for planned, _ in sharing))
            for position, world, (planned, arm) in product(positions, WORLDS, sharing):
                if position < planned.pairs:
                    dossier = arm.corpus.dossiers[position]
                    blank = Transcript(run.id, planned.id, dossier.id, world)
                    yield Episode(blank, arm, dossier, self._callers)

    def _keep(self, transcript: Transcript) -> None:
        self._store.journal.append(transcript)
        self._episodes += 1
        self._turns += len(transcript.turns) + len(transcript.choices)
        if transcript.error:
            self._errors[transcript.error] += 1
