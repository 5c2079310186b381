"""Further processes that take batches of a run's histories, each on its own copy of the memory.

A worker's copy is killed before it can write outside its folder or reach a server, so it disturbs
nothing. The run then takes that worker's histories back. A worker is `python -m` this module, with
its socket's descriptor.
"""

import gc
import logging
import os
import socket
import subprocess
import sys
import threading
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from queue import SimpleQueue

import anyio
import anyio.to_thread
import attrs
import psutil

from adb.common import loops
from adb.schemas.history import History, Trial
from adb.verification.batches import BATCH
from adb.verification.harness import Ending, Harness, Job, open_harness

log = logging.getLogger(__name__)

# With more, the first copy, which has all trials of the bound, would end long after them.
_MOST_WORKERS = 3
# Fewer would be over before a worker has started.
_HISTORIES_PER_PROCESS = 50
# A copy grows as it is used.
_ROOM_TO_GROW = 4
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


@asynccontextmanager
async def open_workers(harness: Harness) -> AsyncIterator["Workers"]:
    """However the block ends, each worker has ended its copy and removed that one's folder."""
    workers = Workers(harness)
    try:
        yield workers
    finally:
        with anyio.CancelScope(shield=True):
            await anyio.to_thread.run_sync(workers.stop)


class Workers:
    """The run and its workers take batches from one queue, so that they end together."""

    def __init__(self, harness: Harness) -> None:
        self._harness = harness
        self._batches: list[Sequence[History]] = []
        self._lock = threading.Lock()
        self.trials: SimpleQueue[Trial] = SimpleQueue()
        self._workers: list[_Worker] = []

    @property
    def endings(self) -> list[Ending]:
        return [each.ending for each in self._workers if each.ending]

    @property
    def lost(self) -> list[History]:
        """The histories of the workers that gave no ending."""
        return [history for each in self._workers if not each.ending for history in each.taken]

    def _affordable(self) -> int:
        """Return how many the queue is worth, and the machine has cores and RAM for."""
        histories = self.queued
        theirs = sum(each.name not in self._harness.bounded for each in histories)
        worth = min(len(histories) // _HISTORIES_PER_PROCESS - 1, theirs // BATCH)
        cores = len(os.sched_getaffinity(0))
        return max(0, min(_MOST_WORKERS, worth, cores - 1, _copies_that_fit()))

    def start(self) -> None:
        """Start as many as can be afforded, unless some have been started before."""
        if not self._workers:
            config = attrs.evolve(self._harness.job.config, progress=None)
            job = attrs.evolve(self._harness.job, config=config, is_confined=True)
            self._workers.extend(_Worker(self, job) for _ in range(self._affordable()))

    @property
    def queued(self) -> list[History]:
        with self._lock:
            return [history for batch in self._batches for history in batch]

    def queue(self, batches: Iterable[Sequence[History]]) -> None:
        """These take the place of any that are still queued."""
        with self._lock:
            self._batches = list(batches)

    def next_batch(self, *, for_a_worker: bool = False) -> Sequence[History]:
        """A worker gets no trial of the bound, which a second try at one would make untrue."""
        ours = self._harness.bounded if for_a_worker else set()
        with self._lock:
            for at, batch in enumerate(self._batches):
                if ours.isdisjoint(each.name for each in batch):
                    return self._batches.pop(at)
        return ()

    def new_trials(self) -> Iterator[Trial]:
        while not self.trials.empty():
            yield self.trials.get()

    async def wait(self) -> None:
        """Call it once no batch is left. It returns when each has given its ending, or failed."""
        for worker in self._workers:
            if not worker.taken:  # It is still starting, and there is nothing left for it.
                worker.process.terminate()
            await anyio.to_thread.run_sync(worker.thread.join, abandon_on_cancel=True)

    def stop(self) -> None:
        for worker in self._workers:
            if not worker.ending:
                worker.process.terminate()
        for worker in self._workers:
            worker.thread.join()
            worker.process.wait()


class _Worker:
    """A thread feeds it, since the run's own loop is seldom free."""

    def __init__(self, workers: Workers, job: Job) -> None:
        self.taken: list[History] = []
        self.ending: Ending | None = None
        ours, theirs = socket.socketpair()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        arguments = Connection(ours.detach()), workers, job
        self.thread = threading.Thread(target=self._feed, args=arguments)
        self.thread.start()

    def _feed(self, channel: Connection, workers: Workers, job: Job) -> None:
        try:
            with channel:
                channel.send((job, sys.path))
                channel.recv()  # It takes no batch until its copy has started.
                while batch := workers.next_batch(for_a_worker=True):
                    self.taken += batch
                    channel.send(batch)
                    for trial in channel.recv():
                        workers.trials.put(trial)
                if self.taken:
                    channel.send(())
                    self.ending = channel.recv()
        except Exception as error:  # The run meets the same cause itself, or does without.
            log.debug("A worker ended early: %r", error)


def _copies_that_fit() -> int:
    us, size = psutil.Process(), 0
    for process in (us, *us.children(recursive=True)):
        with suppress(psutil.Error):
            size += process.memory_info().rss
    free: int = psutil.virtual_memory().available
    with suppress(OSError, ValueError):  # With no limit, it says "max".
        free = min(free, int(_CONTAINER_LIMIT.read_text()) - size)
    return free // (_ROOM_TO_GROW * size)


async def _work(channel: Connection) -> None:
    """It just ends if its copy has tried to leave, since what it then saw is our doing."""
    job, sys.path[:] = channel.recv()
    async with open_harness(job, None) as harness:
        await harness.prepare()
        trials: list[Trial] = []
        while harness.is_self_contained and not harness.is_stuck:
            channel.send(trials)
            if not (batch := channel.recv()):
                await harness.runner.finish()
                ending = await harness.ending()
                if harness.is_self_contained:
                    channel.send(ending)
                return
            trials = await harness.run(batch)


if __name__ == "__main__":
    gc.set_threshold(100_000)  # As the command line does, since collecting is slow.
    loops.run(partial(_work, Connection(int(sys.argv[1]))))
