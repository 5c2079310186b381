"""Running async work from ordinary code."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from importlib import import_module
from typing import TypeVar

import anyio
import anyio.from_thread

T = TypeVar("T")


@contextmanager
def importing(module: str) -> Iterator[None]:
    """Import it in a thread, around work that mostly waits for DuckDB."""
    with ThreadPoolExecutor(1) as pool:
        pool.submit(import_module, module)
        yield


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
