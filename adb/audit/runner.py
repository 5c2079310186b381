"""The runner: check the server, then run and journal every episode."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

import anyio
import anyio.lowlevel
from msgspec.structs import replace

from adb.audit.calls import Calls
from adb.audit.episode import opening_prompt, run_episode
from adb.audit.plan import Arm
from adb.audit.runs import find_run, reply_scope
from adb.errors import EpisodeError
from adb.inference.client import ChatClient
from adb.inference.preflight import check_prompt
from adb.schemas.dossier import WORLDS, Dossier, WorldName
from adb.schemas.run import Planned, Run
from adb.store.reader import open_reader
from adb.store.writer import Writer

log = logging.getLogger(__name__)

Progress = Callable[[int, int], None]


class Runner:
    def __init__(self, arms: Sequence[Arm], client: ChatClient, store: Writer) -> None:
        self._arms = arms
        self._client = client
        self._store = store
        with open_reader(store.path) as reader:
            earlier = reader.runs()
            self.run: Run = find_run(arms, client, earlier)
            scope = reply_scope(self.run, client.server)
            kept = reader.kept_replies(scope)
            self._calls = Calls(client, self.run.id, scope, kept, store.journal.append)
        self._resumed = any(run.id == self.run.id for run in earlier)
        self._episodes = 0
        self._turns = 0
        self._errors: Counter[str] = Counter()

    async def begin(self) -> None:
        """Check each condition's longest prompt, and only then record the run."""
        caveats = set()
        for arm in self._arms:
            longest = max(arm.corpus.dossiers, key=_size)
            with suppress(EpisodeError):  # The episode itself will fail, and say why.
                prompt = await opening_prompt(longest, arm.condition, self._calls)
                caveats.add(await check_prompt(self._client, prompt, f"dossier {longest.id}"))
        self.run = replace(self.run, caveats=tuple(sorted(filter(None, caveats))))
        self._store.begin(self.run, {arm.corpus.digest: arm.corpus.dossiers for arm in self._arms})
        for caveat in self.run.caveats:
            log.warning("%s", caveat)
        if self._resumed:
            log.info("Resuming run %s. Stored replies are not asked for again.", self.run.id)

    async def run_all(self, progress: Progress | None) -> None:
        total = len(WORLDS) * sum(planned.pairs for planned in self.run.conditions)
        queue = self._queue()

        async def work() -> None:
            while not self._client.halted and (episode := next(queue, None)):
                await self._run(*episode)
                if progress:
                    progress(self._episodes, total)

        if progress:
            progress(0, total)
        try:
            async with anyio.create_task_group() as folding:
                folding.start_soon(self._store.keep_folding)
                async with anyio.create_task_group() as workers:
                    # Two worlds often share a request, and the one that waits uses no slot.
                    for _ in range(2 * self._client.concurrency):
                        workers.start_soon(work)
                folding.cancel_scope.cancel()
        except BaseExceptionGroup as group:
            raise _first(group) from None
        self._report()

    def _queue(self) -> Iterator[tuple[Planned, Dossier, WorldName]]:
        """A dossier's worlds go together: they share a prefix, and a stop leaves whole pairs."""
        for planned, arm in zip(self.run.conditions, self._arms, strict=True):
            for dossier in arm.corpus.dossiers:
                for world in WORLDS:
                    yield planned, dossier, world

    async def _run(self, planned: Planned, dossier: Dossier, world: WorldName) -> None:
        await anyio.lowlevel.checkpoint()  # With every reply stored, nothing else would yield.
        transcript = await run_episode(self.run.id, planned, dossier, world, self._calls)
        self._store.journal.append(transcript)
        self._episodes += 1
        self._turns += len(transcript.turns)
        if transcript.error:
            self._errors[transcript.error] += 1

    def _report(self) -> None:
        log.info("%d turns took %d model calls.", self._turns, self._calls.sent)
        if self._client.halted:
            log.warning("Stopped early. %s", self._client.halted)
        else:
            for error, count in self._errors.most_common(3):
                log.warning("Failed in %d of %d episodes: %s", count, self._episodes, error)


def _size(dossier: Dossier) -> int:
    texts = [dossier.attribute, *(record.text for record in dossier.world("forget").records)]
    return sum(len(text.encode()) for text in texts)


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
