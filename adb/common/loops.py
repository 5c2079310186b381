"""Running async work from ordinary code."""

import asyncio
import signal
import sys
import threading
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import anyio
import anyio.from_thread

T = TypeVar("T")


def meanwhile(load: Callable[[], object]) -> None:
    """Start a slow import in a thread. Whoever needs the module waits for it by importing it."""
    threading.Thread(target=load).start()


def run(work: Callable[[], Awaitable[T]]) -> T:
    """In a loop of its own. Where one is already running, as in a notebook, that takes a thread."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        with anyio.from_thread.start_blocking_portal() as portal:
            return portal.call(work)
    try:
        return anyio.run(_stoppable, work)
    except asyncio.CancelledError:
        raise KeyboardInterrupt from None


async def _stoppable(work: Callable[[], Awaitable[T]]) -> T:
    """A cancelled CI job or a closed terminal stops it as Ctrl-C does, so that it cleans up."""
    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    assert task
    loop.set_exception_handler(_unless_cancelled_read)
    if threading.current_thread() is threading.main_thread() and sys.platform != "win32":
        for number in (signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) is signal.SIG_DFL:
                loop.add_signal_handler(number, lambda: task.cancelling() or task.cancel())
    return await work()


def _unless_cancelled_read(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """anyio raises this when a socket becomes readable just as its read is cancelled."""
    if not isinstance(context.get("exception"), asyncio.InvalidStateError):
        loop.default_exception_handler(context)
