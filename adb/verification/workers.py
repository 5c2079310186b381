"""Further processes that take batches of a run's histories, each on its own copy of the memory.

A worker's copy is ended before it can write outside its folder or reach a server, so it can
disturb nothing. The run then takes that worker's histories back.
"""

import logging
import os
import queue
import socket
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import NamedTuple

import anyio.to_thread
import psutil

from adb.schemas.findings import Gap, Outcome
from adb.schemas.history import History, Trial
from adb.verification.outcomes import Sights

log = logging.getLogger(__name__)

# With more, each copy would meet too few users to show a fault that builds up.
_MOST_WORKERS = 3
# Fewer would be over before a worker has started.
_HISTORIES_PER_PROCESS = 50
# A copy grows as it is used.
_ROOM_TO_GROW = 4


class Ending(NamedTuple):
    """What a process saw of its histories after their trials were made."""

    late: list[Outcome]
    gaps: list[Gap]
    delay: float
    sights: Sights


def affordable(histories: int) -> int:
    """Return how many workers the histories are worth, and the machine has cores and RAM for."""
    cores, us, size = len(os.sched_getaffinity(0)), psutil.Process(), 0
    for process in (us, *us.children(recursive=True)):
        with suppress(psutil.Error):
            size += process.memory_info().rss
    copies = psutil.virtual_memory().available // (_ROOM_TO_GROW * size)
    return max(0, min(_MOST_WORKERS, cores - 1, copies, histories // _HISTORIES_PER_PROCESS - 1))


class Workers:
    """The run and its workers take batches from one queue, so that they end together."""

    def __init__(self) -> None:
        self.batches: deque[Sequence[History]] = deque()
        self.endings: list[Ending] = []
        # The histories of the workers that did not reach their ends.
        self.lost: list[History] = []
        self._trials: queue.SimpleQueue[Trial] = queue.SimpleQueue()
        self._running: list[tuple[subprocess.Popen[bytes], threading.Thread]] = []

    def start(self, job: object) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", f"{__package__}.worker", str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        thread = threading.Thread(target=self._feed, args=(Connection(ours.detach()), job))
        thread.start()
        self._running.append((process, thread))

    def next_batch(self) -> Sequence[History]:
        with suppress(IndexError):
            return self.batches.popleft()
        return ()

    def trials(self) -> Iterator[Trial]:
        """Give those that have come in since the last call."""
        while not self._trials.empty():
            yield self._trials.get()

    async def wait(self) -> None:
        """Wait until each has given its ending, or has failed."""
        for _, thread in self._running:
            await anyio.to_thread.run_sync(thread.join, abandon_on_cancel=True)

    async def stop(self) -> None:
        """Each ends its copy and removes that one's folder."""
        for process, thread in self._running:
            if thread.is_alive():
                process.terminate()
        for process, thread in self._running:
            await anyio.to_thread.run_sync(process.wait)
            await anyio.to_thread.run_sync(thread.join)
        self._running = []

    def _feed(self, channel: Connection, job: object) -> None:
        taken: list[History] = []
        try:
            with channel:
                channel.send((job, sys.path))
                channel.recv()  # It takes no batch until its copy has started.
                while batch := self.next_batch():
                    taken += batch
                    channel.send(batch)
                    for trial in channel.recv():
                        self._trials.put(trial)
                if taken:
                    channel.send(())
                    self.endings.append(channel.recv())
        except Exception as error:  # Whatever the cause, the run itself will meet it or do without.
            log.debug("A worker ended early: %r", error)
            self.lost += taken
