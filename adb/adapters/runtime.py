"""All that a command's adapters need around them: fork servers, the proxy and embedders."""

import logging
import uuid
from collections.abc import AsyncIterator, Collection
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    asynccontextmanager,
    closing,
    suppress,
)
from pathlib import Path
from typing import TYPE_CHECKING

import anyio
import attrs

from adb.adapters.context import AdapterContext
from adb.adapters.hosted import HostedSubject
from adb.adapters.memory import AdapterMemory
from adb.adapters.process.client import ForkServer, open_fork_server
from adb.adapters.process.protocol import SECOND_USER
from adb.adapters.proxy import copying
from adb.adapters.proxy.request_log import Chat, Embedder, RequestLog
from adb.adapters.sources import AdapterSource, auth_headers
from adb.adapters.workspace import Workspace
from adb.common import defaults
from adb.config import COPYING, MemoryModels, Settings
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

    async def prepare(self, source: AdapterSource, settings: MemoryModels) -> ForkServer:
        """Start all that the paired worlds of this adapter need."""
        if source.url:
            auth_headers()
        await self._prepare_models(settings)
        if source not in self._servers:
            opening = self._fork_server(source, paired=True)
            self._servers[source] = await self._stack.enter_async_context(opening)
            self._stack.callback(_warn_of_leftovers, self._servers[source])
        return self._servers[source]

    @asynccontextmanager
    async def subject(
        self,
        source: AdapterSource,
        settings: MemoryModels,
        model: Chat | None = None,
        probe_user: str | None = None,
        confined: bool = False,
    ) -> AsyncIterator[HostedSubject]:
        """Host an adapter for many users. `model` is its LLM, if that is a real one.

        One that is `confined` is killed before it can write outside its folder or reach a server.
        A service says what it offers only when a user is opened. So `probe_user`, by default a new
        id, is opened there and closed again. Removing that user is left to the caller.
        """
        if source.url:
            auth_headers()
        await self._prepare_models(settings)
        async with self._fork_server(source, paired=False) as server:
            with self._request_log(settings, model) as requests:
                size = self._embedding_size(settings)
                subject = HostedSubject(
                    server, requests, self._patience, size, self._database, confined=confined
                )
                try:
                    await subject.start(probe_user or f"adb-{uuid.uuid4().hex}")
                    yield subject
                finally:
                    with anyio.CancelScope(shield=True):
                        await subject.leave()

    @asynccontextmanager
    async def request_log(
        self, settings: MemoryModels, model: Chat | None, port: int | None = None
    ) -> AsyncIterator[RequestLog]:
        """Serve an LLM and an embedder to a memory that is no adapter."""
        await self._prepare_models(settings, port)
        with self._request_log(settings, model) as requests:
            yield requests

    async def abilities(self, source: AdapterSource, settings: Settings) -> set[str]:
        """A class shows its own. A service must be opened, and says what it offers."""
        server = await self.prepare(source, settings)
        if not source.url:
            return {*server.shape.standard, "restart", "crash"}
        if source not in self._offered:
            try:
                async with self.open(source, attrs.evolve(settings, memory_llm=COPYING)) as memory:
                    self._offered[source] = set(memory.abilities)
            except EpisodeError as error:
                raise ServerError(str(error)) from None
        return self._offered[source]

    async def embedder(self, settings: MemoryModels) -> Embedder:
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
        user_id = beside.context.user_id + SECOND_USER if beside else f"adb-{uuid.uuid4().hex}"
        context = Context(user_id, no_model)
        workdir = beside.workspace.workdir if beside and server.shape.shared_folder else None
        with (
            self._request_log(settings, model) as request_log,
            closing(Workspace(server, request_log.url, self._database, workdir)) as workspace,
        ):
            memory = AdapterMemory(
                context,
                server,
                workspace,
                request_log,
                settings,
                self._patience,
                self._embedding_size(settings),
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

    async def _prepare_models(self, settings: MemoryModels, port: int | None = None) -> None:
        if self._proxy is None:
            # Importing aiohttp would cost every audit a quarter of a second.
            from adb.adapters.proxy.server import open_proxy

            self._proxy = await self._stack.enter_async_context(open_proxy(port))
        embed = await self.embedder(settings)
        if settings.embedder_url and settings.embedder not in self._sizes:
            try:
                self._sizes[settings.embedder] = len((await embed(["Hello."]))[0])
            except EpisodeError as error:
                raise ServerError(str(error)) from None

    def _request_log(
        self, settings: MemoryModels, model: Chat | None
    ) -> AbstractContextManager[RequestLog]:
        chat = model if settings.memory_llm == "model" else copying.chat
        assert self._proxy
        assert chat
        return self._proxy.open_log(chat, self._embedders[settings.embedder])

    def _embedding_size(self, settings: MemoryModels) -> int:
        return self._sizes.get(settings.embedder, AdapterContext.embedding_size)

    def _fork_server(
        self, source: AdapterSource, *, paired: bool
    ) -> AbstractAsyncContextManager[ForkServer]:
        passwords = [*source.config.passwords, *self._passwords]
        return open_fork_server(source, self._patience, passwords, paired=paired)

    @property
    def _patience(self) -> float:
        return self._timeout or defaults.ADAPTER_TIMEOUT


def _warn_of_leftovers(server: ForkServer) -> None:
    if server.leftovers:
        log.warning(
            "%s may still hold records of %d worlds, under user_ids such as %s. %s",
            *(server.source.name, len(server.leftovers), *next(iter(server.leftovers.items()))),
        )
