"""All that a command's adapters need around them: fork servers, the proxy and embedders."""

import logging
import uuid
from collections.abc import AsyncIterator, Collection
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import anyio
import attrs

from adb import defaults
from adb.adapters.context import AdapterContext
from adb.adapters.memory import AdapterMemory
from adb.adapters.process.client import ForkServer, open_fork_server
from adb.adapters.process.protocol import SECOND_USER
from adb.adapters.proxy import copying
from adb.adapters.proxy.request_log import Chat, Embedder
from adb.adapters.sources import AdapterSource, auth_headers
from adb.adapters.workspace import Workspace
from adb.config import COPYING, Settings
from adb.errors import EpisodeError, ServerError
from adb.inference.address import Address
from adb.memory.base import Context, no_model

if TYPE_CHECKING:
    from adb.adapters.proxy.server import Proxy

log = logging.getLogger(__name__)


_EMBEDDER_KEY_VARIABLE = "ADB_EMBEDDER_API_KEY"


def embedder_address(embedder: str | None) -> Address | None:
    return (
        Address.parse(embedder, _EMBEDDER_KEY_VARIABLE) if embedder and "://" in embedder else None
    )


class AdapterRuntime:
    """What it starts lasts until `stack` closes."""

    def __init__(
        self,
        stack: AsyncExitStack,
        timeout: float | None,
        database: Path | None = None,
        passwords: Collection[str] = (),
    ) -> None:
        """`passwords` are those of the searched stores."""
        self._passwords = passwords
        self._stack = stack
        self._database = database
        self._timeout = timeout
        self._servers: dict[AdapterSource, ForkServer] = {}
        self._embedders: dict[str, Embedder] = {}
        self._sizes: dict[str, int] = {}
        self._offered: dict[AdapterSource, set[str]] = {}
        self._proxy: Proxy | None = None
        # On a searched store, one world's open transaction would keep another's deleted rows.
        self._turn = anyio.Lock()

    async def prepare(self, source: AdapterSource, settings: Settings) -> ForkServer:
        enter = self._stack.enter_async_context
        if source.url:
            auth_headers()
        if self._proxy is None:
            # Importing aiohttp would cost every audit a quarter of a second.
            from adb.adapters.proxy.server import open_proxy

            self._proxy = await enter(open_proxy())
        embed = await self.embedder(settings)
        if settings.embedder_url and settings.embedder not in self._sizes:
            try:
                self._sizes[settings.embedder] = len((await embed(["Hello."]))[0])
            except EpisodeError as error:
                raise ServerError(str(error)) from None
        if source not in self._servers:
            passwords = [*source.config.passwords, *self._passwords]
            self._servers[source] = await enter(open_fork_server(source, self._patience, passwords))
            self._stack.callback(_warn_of_leftovers, self._servers[source])
        return self._servers[source]

    async def abilities(self, source: AdapterSource, settings: Settings) -> set[str]:
        """A class shows its own. A service must be opened, and says what it offers."""
        server = await self.prepare(source, settings)
        if not source.url:
            return {*server.methods, "restart", "crash"}
        if source not in self._offered:
            try:
                async with self.open(source, attrs.evolve(settings, memory_llm=COPYING)) as memory:
                    self._offered[source] = set(memory.abilities)
            except EpisodeError as error:
                raise ServerError(str(error)) from None
        return self._offered[source]

    async def embedder(self, settings: Settings) -> Embedder:
        if settings.embedder not in self._embedders:
            from adb.adapters.proxy.embedders import open_embedder  # It imports numpy.

            opening = open_embedder(
                settings, embedder_address(settings.embedder_url), self._timeout
            )
            self._embedders[settings.embedder] = await self._stack.enter_async_context(opening)
        return self._embedders[settings.embedder]

    @asynccontextmanager
    async def open(
        self,
        source: AdapterSource,
        settings: Settings,
        model: Chat | None = None,
        conversation: Collection[str] = (),
        beside: AdapterMemory | None = None,
    ) -> AsyncIterator[AdapterMemory]:
        """A new memory, with its own process, folder and user_id.

        `model` is its LLM, if real. `conversation` has the ids of the records that tell the secret.
        With `beside`, it is that memory's second user.
        """
        server = self._servers[source]
        chat = model if settings.memory_llm == "model" else copying.chat
        assert self._proxy
        assert chat
        user_id = beside.context.user_id + SECOND_USER if beside else f"adb-{uuid.uuid4().hex}"
        context = Context(user_id, no_model)
        workdir = beside.workspace.workdir if beside and "shared_folder" in server.methods else None
        with (
            closing(Workspace(server, self._database, workdir)) as workspace,
            self._proxy.open_log(chat, self._embedders[settings.embedder]) as request_log,
        ):
            memory = AdapterMemory(
                context,
                server,
                workspace,
                request_log,
                settings,
                self._patience,
                self._sizes.get(settings.embedder, AdapterContext.embedding_size),
                conversation,
                self._turn if settings.stores else None,
            )
            try:
                await memory.open()
                yield memory
            finally:
                # Whatever goes wrong now, the episode has its result or its own error.
                with anyio.CancelScope(shield=True), suppress(EpisodeError):
                    await memory.clean_up()

    @property
    def _patience(self) -> float:
        return self._timeout or defaults.ADAPTER_TIMEOUT


def _warn_of_leftovers(server: ForkServer) -> None:
    if server.leftovers:
        log.warning(
            "%s may still hold records of %d worlds, under user_ids such as %s. %s",
            *(server.source.name, len(server.leftovers), *next(iter(server.leftovers.items()))),
        )
