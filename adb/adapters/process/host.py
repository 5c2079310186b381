"""A long-lived process with many users. It imports the adapter, and exits as any program does."""

import asyncio
import signal
import socket
import threading
from collections.abc import Sequence
from contextlib import suppress

from adb.adapters.process.dispatch import Dispatcher
from adb.adapters.process.held import Search, search
from adb.adapters.process.logs import capture_logging
from adb.adapters.process.programs import Programs
from adb.adapters.process.protocol import Launch, Request, Shape
from adb.adapters.process.quiet import Activity

_SECONDS_BETWEEN_CHECKS = 0.05
_SECONDS_TO_CANCEL = 1


class _OnlyIdleThreads(BaseException):
    pass


class Host(Dispatcher):
    def __init__(self, kind: type | None, source: Launch, log_pipe: int, top: int) -> None:
        """`top` is the process under which all the programs that it starts will stay."""
        super().__init__(kind, source)
        self._programs = Programs(top)
        self._activity = Activity(self.loop, self._programs)
        if not source.url:  # A service's client is our own code.
            capture_logging(log_pipe)

    def serve(self, channel: socket.socket) -> None:
        super().serve(channel)
        self._cancel_tasks()
        self._exit_past_idle_threads()

    def call(self, request: Request) -> object:
        self._activity.note_call(request.arguments)
        return super().call(request)

    def on_start(self, llm_url: str, embedding_size: int, temporary: str) -> Shape:
        with self._programs.starting_up():
            return super().on_start(llm_url, embedding_size, temporary)

    def on_open(self, user_id: str, workdir: str) -> Shape | None:
        with self._programs.starting_up():
            return super().on_open(user_id, workdir)

    def describe(self, adapter: object) -> Shape | None:
        return super().describe(adapter) if self.source.url else None

    def on_pending(self, wait_id: float, seconds: float) -> tuple[list[str], bool]:
        return self._activity.pending(wait_id, seconds)

    def on_held(self, needles: Sequence[bytes], everywhere: bool) -> Search:
        assert self.kind
        roots = [("adapter", each) for each in self.adapters.values()] + self._activity.states()
        return search(self.kind, roots, needles, everywhere=everywhere)

    def _cancel_tasks(self) -> None:
        """Do as `asyncio.run` does when it returns."""
        if tasks := asyncio.all_tasks(self.loop):
            for task in tasks:
                task.cancel()
            self.loop.run_until_complete(asyncio.wait(tasks, timeout=_SECONDS_TO_CANCEL))

    def _exit_past_idle_threads(self) -> None:
        """Python joins each thread that is no daemon before it runs the exit handlers.

        A worker that waits for more work would hold that up for ever, so we interrupt the joining
        once all are idle, as Ctrl-C would.
        """
        join_threads = threading._shutdown  # type: ignore[attr-defined]

        def interrupt_if_idle(*_: object) -> None:
            if not self._activity.has_busy_threads():
                raise _OnlyIdleThreads
            signal.setitimer(signal.ITIMER_REAL, _SECONDS_BETWEEN_CHECKS)

        def join_busy_threads() -> None:
            before = signal.signal(signal.SIGALRM, interrupt_if_idle)
            try:
                with suppress(_OnlyIdleThreads):
                    signal.setitimer(signal.ITIMER_REAL, _SECONDS_BETWEEN_CHECKS)
                    join_threads()
            finally:
                signal.setitimer(signal.ITIMER_REAL, 0)
                signal.signal(signal.SIGALRM, before)

        threading._shutdown = join_busy_threads  # type: ignore[attr-defined]
