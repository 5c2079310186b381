"""Running async work from ordinary code."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from typing import TypeVar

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
    return anyio.run(work)
