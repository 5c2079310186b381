"""Running episodes on a Ray cluster, with a worker on each of its CPUs.

Each request for a model comes back to the command's own process, which sends and journals it as it
would any other. So a worker that dies takes no reply with it.
"""

import logging
import os
import socket
from collections.abc import AsyncIterator, Iterator, Sequence, Set
from contextlib import asynccontextmanager, contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from types import ModuleType
from typing import Any

import anyio
import attrs
from anyio.abc import TaskGroup
from msgspec.structs import replace

from adb.config import RunConfig
from adb.engine.executors import Job
from adb.engine.executors.channel import Channel, Disconnected
from adb.engine.executors.local import codes_of
from adb.engine.executors.worker import ArmMessage, Worker
from adb.engine.gateway import ModelGateway
from adb.engine.plan import Arm
from adb.errors import InputError, ServerError, first_error
from adb.schemas.transcript import Transcript

log = logging.getLogger(__name__)


_MOST_WORKERS = 256
_DEATHS_PER_JOB = 3
_SECONDS_WITHOUT_A_WORKER = 120
_SECONDS_TO_CLOSE = 30


@attrs.define(eq=False)
class _WorkerHandle:
    """A live worker."""

    channel: Channel
    jobs: int = 0
    # The arms that it has loaded.
    prepared: object = None
    preparing: anyio.Lock = attrs.Factory(anyio.Lock)


class RayExecutor:
    def __init__(
        self, ray: ModuleType, config: RunConfig, gateway: ModelGateway, tasks: TaskGroup
    ) -> None:
        self.workers = min(int(ray.cluster_resources().get("CPU", 0)), _MOST_WORKERS) or 1
        self.size = 2 * self.workers
        self._ray = ray
        self._config = config
        self._gateway = gateway
        self._tasks = tasks
        self._workers: list[_WorkerHandle] = []
        self._joined = anyio.Event()
        self._plan: tuple[Sequence[ArmMessage], Set[str]] = (), frozenset()

    async def prepare(self, arms: Sequence[Arm]) -> None:
        """One worker loads them now, so that a bad adapter is refused before anything is stored."""
        sent = [(a.condition, attrs.evolve(a.corpus, dossiers=()), a.weights) for a in arms]
        self._plan = sent, codes_of(arms)
        for _ in range(_DEATHS_PER_JOB):
            with suppress(Disconnected):
                return await self._send_plan(await self._idlest())
        raise ServerError(f"{_DEATHS_PER_JOB} Ray workers died while loading the memories.")

    async def run(self, job: Job) -> list[Transcript]:
        for _ in range(_DEATHS_PER_JOB):
            worker = await self._idlest()
            worker.jobs += 1
            try:
                with suppress(Disconnected):
                    await self._send_plan(worker)
                    transcripts: list[Transcript] = await worker.channel.call("run", job)
                    return transcripts
            finally:
                worker.jobs -= 1
        error = f"{_DEATHS_PER_JOB} Ray workers died while running this."
        return [replace(blank, error=error) for blank in job.blanks]

    async def supervise(self) -> None:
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
                log.warning("A Ray worker died. Others run its episodes again.")
            finally:
                ray.kill(actor)
            await anyio.sleep(1)

    async def _work_with(self, actor: Any) -> None:
        if (theirs := await actor.version.remote()) != (ours := version("afterdeletebench")):
            raise InputError(f"A Ray node has adb {theirs}, not {ours}. Install the same on all.")
        serving = actor.serve.remote(str(Path.cwd()), self._config.timeout)
        # A dead worker's requests go on in our own tasks, so that their replies are kept.
        worker = _WorkerHandle(Channel(self._gateway, self._tasks))

        async def send() -> None:
            while True:
                await actor.deliver.remote(await worker.channel.collect())

        async def receive() -> None:
            while True:
                worker.channel.deliver(await actor.collect.remote())

        self._workers.append(worker)
        self._joined.set()
        try:
            async with anyio.create_task_group() as pumps:
                pumps.start_soon(send)
                pumps.start_soon(receive)
                await serving
        finally:
            self._workers.remove(worker)
            worker.channel.close()
            closing = anyio.move_on_after(_SECONDS_TO_CLOSE, shield=True)
            with closing, suppress(self._ray.exceptions.RayError):
                await actor.stop.remote()

    async def _idlest(self) -> _WorkerHandle:
        seconds = self._config.wait or _SECONDS_WITHOUT_A_WORKER
        while not self._workers:
            if self._joined.is_set():
                self._joined = anyio.Event()
            with anyio.move_on_after(seconds) as waiting:
                await self._joined.wait()
            if waiting.cancelled_caught:
                raise ServerError(
                    f"The Ray cluster has had no free CPU for {seconds:g} s. See "
                    '"ray status", or raise --wait. The same command resumes.'
                )
        return min(self._workers, key=lambda worker: worker.jobs)

    async def _send_plan(self, worker: _WorkerHandle) -> None:
        if worker.prepared is not self._plan:
            async with worker.preparing:
                try:
                    if worker.prepared is not (plan := self._plan):
                        await worker.channel.call("prepare", *plan)
                except InputError as error:
                    raise type(error)(f"On a Ray node: {error}") from None
                worker.prepared = plan


@asynccontextmanager
async def open_ray_executor(config: RunConfig, gateway: ModelGateway) -> AsyncIterator[RayExecutor]:
    assert config.ray is not None
    with attached(config.ray.strip()) as ray, first_error():
        async with anyio.create_task_group() as tasks:
            executor = RayExecutor(ray, config, gateway, tasks)
            log.info("Running the episodes on up to %d Ray workers.", executor.workers)
            for _ in range(executor.workers):
                tasks.start_soon(executor.supervise)
            yield executor
            tasks.cancel_scope.cancel()


@contextmanager
def attached(address: str) -> Iterator[ModuleType]:
    """A program that has already called `ray.init` keeps its connection."""
    if address != "auto":
        _require_listener(address)
    # Both are read on import. Under `uv run`, Ray would upload this folder, database and all.
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    os.environ["RAY_ENABLE_UV_RUN_RUNTIME_ENV"] = "0"
    try:
        import ray
    except ModuleNotFoundError:
        raise InputError(
            '--ray needs its extra. Where adb is installed, run: pip install "afterdeletebench[ray]'
            '". In a clone: uv sync --inexact --extra ray'
        ) from None
    if ray.is_initialized():
        yield ray
        return
    try:
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (ConnectionError, RuntimeError, ValueError) as error:
        raise ServerError(f"Can't join the Ray cluster at {address}: {error}") from None
    try:
        yield ray
    finally:
        ray.shutdown()


def _require_listener(address: str) -> None:
    """Ray would try for many minutes, and takes some other words as an order to start a cluster."""
    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 65536) or "/" in host:
        raise InputError(f"--ray is a head node's HOST:PORT, or auto, not {address!r}.")
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
    except (OSError, UnicodeError) as error:
        raise ServerError(
            f'Nothing answers at {address} ({error}). Start a cluster with "ray start --head".'
        ) from None
