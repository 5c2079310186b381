"""The command's side: keep a worker on each of the cluster's CPUs, and hand the jobs round."""

import logging
from collections.abc import AsyncIterator, Sequence, Set
from contextlib import asynccontextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from types import ModuleType
from typing import Any

import anyio
import attrs
from anyio.abc import TaskGroup
from msgspec.structs import replace

from adb.adapters.rig import worlds_at_once
from adb.audit.cluster.attach import attached
from adb.audit.cluster.line import Hangup, Line
from adb.audit.cluster.worker import Worker
from adb.audit.desk import Desk
from adb.audit.plan import Arm
from adb.audit.queue import Job
from adb.errors import InputError, ServerError, first_error
from adb.inference.models import Access
from adb.schemas.transcript import Transcript

log = logging.getLogger(__name__)

_MOST_WORKERS = 256
_DEATHS_PER_JOB = 3
_SECONDS_WITHOUT_A_WORKER = 120
_SECONDS_TO_CLOSE = 30


@attrs.define(eq=False)
class _Hand:
    """A live worker."""

    line: Line
    jobs: int = 0
    # The arms that it has loaded.
    prepared: object = None
    preparing: anyio.Lock = attrs.Factory(anyio.Lock)


class Crew:
    def __init__(self, ray: ModuleType, access: Access, desk: Desk, tasks: TaskGroup) -> None:
        self.size = min(int(ray.cluster_resources().get("CPU", 0)), _MOST_WORKERS) or 1
        self._ray = ray
        self._access = access
        self._desk = desk
        self._tasks = tasks
        self._hands: list[_Hand] = []
        self._joined = anyio.Event()
        self._plan: tuple[Sequence[Arm], Set[str]] = (), frozenset()

    async def prepare(self, arms: Sequence[Arm], codes: Set[str]) -> None:
        """One worker loads them now, so that a bad adapter is refused before anything is stored."""
        light = [attrs.evolve(arm, corpus=attrs.evolve(arm.corpus, dossiers=())) for arm in arms]
        self._plan = light, codes
        for _ in range(_DEATHS_PER_JOB):
            with suppress(Hangup):
                return await self._brief(await self._idlest())
        raise ServerError(f"{_DEATHS_PER_JOB} Ray workers died while loading the memories.")

    def worlds_at_once(self, arm: Arm, model_slots: int) -> int:
        return max(2 * self.size, worlds_at_once(arm.setup, model_slots))

    async def play(self, job: Job) -> list[Transcript]:
        for _ in range(_DEATHS_PER_JOB):
            hand = await self._idlest()
            hand.jobs += 1
            try:
                with suppress(Hangup):
                    await self._brief(hand)
                    played: list[Transcript] = await hand.line.call("play", job)
                    return played
            finally:
                hand.jobs -= 1
        error = f"{_DEATHS_PER_JOB} Ray workers died while playing this."
        return [replace(blank, error=error) for blank in job.blanks]

    async def employ(self) -> None:
        """Keep one worker going. One that dies is replaced when the cluster has room."""
        ray, errors = self._ray, self._ray.exceptions
        while True:
            actor = ray.remote(num_cpus=1, scheduling_strategy="SPREAD")(Worker).remote()
            try:
                await self._work_with(actor)
            except* errors.RayTaskError as group:
                raise ServerError(f"A Ray worker failed. {group.exceptions[0]}") from None
            except* errors.RayError as group:
                if any(getattr(each, "actor_init_failed", False) for each in group.exceptions):
                    raise ServerError(
                        f"Ray can't start a worker. Is adb on every node? {group.exceptions[0]}"
                    ) from None
                log.warning("A Ray worker died. Others play its episodes again.")
            finally:
                ray.kill(actor)
            await anyio.sleep(1)

    async def _work_with(self, actor: Any) -> None:
        if (theirs := await actor.hello.remote()) != (ours := version("afterdeletebench")):
            raise InputError(f"A Ray node has adb {theirs}, not {ours}. Install the same on all.")
        serving = actor.serve.remote(str(Path.cwd()), self._access.timeout)
        # A dead worker's requests go on in our own tasks, so that their replies are kept.
        hand = _Hand(Line(self._desk, self._tasks))

        async def send() -> None:
            while True:
                await actor.deliver.remote(await hand.line.collect())

        async def receive() -> None:
            while True:
                hand.line.deliver(await actor.collect.remote())

        self._hands.append(hand)
        self._joined.set()
        try:
            async with anyio.create_task_group() as pumps:
                pumps.start_soon(send)
                pumps.start_soon(receive)
                await serving
        finally:
            self._hands.remove(hand)
            hand.line.cut()
            closing = anyio.move_on_after(_SECONDS_TO_CLOSE, shield=True)
            with closing, suppress(self._ray.exceptions.RayError):
                await actor.dismiss.remote()

    async def _idlest(self) -> _Hand:
        seconds = self._access.wait or _SECONDS_WITHOUT_A_WORKER
        while not self._hands:
            if self._joined.is_set():
                self._joined = anyio.Event()
            with anyio.move_on_after(seconds) as waiting:
                await self._joined.wait()
            if waiting.cancelled_caught:
                raise ServerError(
                    f"The Ray cluster has had no free CPU for {seconds:g} s. See "
                    '"ray status", or raise --wait. The same command resumes.'
                )
        return min(self._hands, key=lambda hand: hand.jobs)

    async def _brief(self, hand: _Hand) -> None:
        if hand.prepared is not self._plan:
            async with hand.preparing:
                try:
                    if hand.prepared is not (plan := self._plan):
                        await hand.line.call("prepare", *plan)
                except InputError as error:
                    raise InputError(f"On a Ray node: {error}") from None
                hand.prepared = plan


@asynccontextmanager
async def open_crew(access: Access, desk: Desk) -> AsyncIterator[Crew]:
    assert access.ray is not None
    with attached(access.ray.strip()) as ray, first_error():
        async with anyio.create_task_group() as tasks:
            crew = Crew(ray, access, desk, tasks)
            log.info("Playing the episodes on up to %d Ray workers.", crew.size)
            for _ in range(crew.size):
                tasks.start_soon(crew.employ)
            yield crew
            tasks.cancel_scope.cancel()
