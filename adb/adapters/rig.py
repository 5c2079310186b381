"""All that a command's adapters need around them: fork servers, the proxy and embedders."""

import logging
import os
import shutil
import tempfile
import uuid
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import anyio

from adb import defaults
from adb.adapters.auth import auth_headers
from adb.adapters.hosting.host import Host, open_host
from adb.adapters.memory import AdapterMemory
from adb.adapters.proxy import copying
from adb.adapters.proxy.tap import Chat
from adb.adapters.proxy.vectors import Embedder
from adb.adapters.setup import Setup
from adb.adapters.sources import Source
from adb.errors import EpisodeError
from adb.memory.base import Context, no_model

if TYPE_CHECKING:
    from adb.adapters.proxy.server import Proxy

log = logging.getLogger(__name__)

# Each world is a process of some hundred megabytes.
_MOST_WORLDS_BY_DEFAULT = 16


class Rig:
    """What it starts lasts until `stack` closes."""

    def __init__(self, stack: AsyncExitStack, timeout: float | None) -> None:
        self._stack = stack
        self._timeout = timeout
        self._hosts: dict[Source, Host] = {}
        self._embedders: dict[Setup, Embedder] = {}
        self._proxy: Proxy | None = None

    async def prepare(self, source: Source, setup: Setup) -> Host:
        enter = self._stack.enter_async_context
        if source.url:
            auth_headers()
        if self._proxy is None:
            # Importing aiohttp would cost every audit a quarter of a second.
            from adb.adapters.proxy.server import open_proxy

            self._proxy = await enter(open_proxy())
        await self.embedder(setup)
        if source not in self._hosts:
            self._hosts[source] = await enter(open_host(source, self._patience))
            self._stack.callback(_warn_of_leftovers, self._hosts[source])
        return self._hosts[source]

    async def embedder(self, setup: Setup) -> Embedder:
        if setup not in self._embedders:
            from adb.adapters.proxy.embedders import open_embedder  # It imports numpy.

            opening = open_embedder(setup, self._timeout)
            self._embedders[setup] = await self._stack.enter_async_context(opening)
        return self._embedders[setup]

    @asynccontextmanager
    async def open(
        self, source: Source, setup: Setup, model: Chat | None = None
    ) -> AsyncIterator[AdapterMemory]:
        """A new memory, with its own process, folder and user_id. `model` is its LLM, if real."""
        host = self._hosts[source]
        chat = model if setup.memory_llm == "model" else copying.chat
        assert self._proxy
        assert chat
        context = Context(f"adb-{uuid.uuid4().hex}", no_model)
        workdir = Path(tempfile.mkdtemp(prefix="world-", dir=host.root))
        with self._proxy.tap(chat, self._embedders[setup]) as tap:
            memory = AdapterMemory(context, host, workdir, tap, setup, self._patience)
            try:
                await memory.open()
                yield memory
            finally:
                # An episode that got to its end has closed it. Any other has its own error.
                with anyio.CancelScope(shield=True), suppress(EpisodeError):
                    await memory.close()
                shutil.rmtree(workdir, ignore_errors=True)

    @property
    def _patience(self) -> float:
        return self._timeout or defaults.ADAPTER_TIMEOUT


def worlds_at_once(setup: Setup, model_slots: int) -> int:
    """One for each core and one to spare, or more where they mostly wait."""
    waiting = _MOST_WORLDS_BY_DEFAULT if setup.settle else model_slots
    return min(max((os.cpu_count() or 1) + 1, waiting), _MOST_WORLDS_BY_DEFAULT)


def _warn_of_leftovers(host: Host) -> None:
    if host.leftovers:
        log.warning(
            "%s may still hold records of %d worlds, under user_ids such as %s. %s",
            *(host.source.name, len(host.leftovers), *next(iter(host.leftovers.items()))),
        )
