"""An adapter in its own process, behind the interface that the reference memories have."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import anyio
import attrs

from adb.adapters.process.client import ForkServer, Process
from adb.adapters.process.protocol import Request
from adb.adapters.proxy.request_log import RequestLog
from adb.adapters.workspace import Workspace
from adb.config import Settings
from adb.errors import EpisodeError
from adb.memory.base import Context, Footprint
from adb.memory.flat import FlatMemory
from adb.parsing import normalise
from adb.schemas.dossier import Record


class AdapterMemory(FlatMemory):
    """Its state is only what it was told to keep. What it really keeps is for the search."""

    has_lineage = False

    def __init__(
        self,
        context: Context,
        server: ForkServer,
        workspace: Workspace,
        request_log: RequestLog,
        settings: Settings,
        timeout: float,
    ) -> None:
        super().__init__(context)
        # The optional methods that it has, once it is open.
        self.methods: list[str] = []
        self._server = server
        self._workspace = workspace
        self._requests = request_log
        self._settings = settings
        self._timeout = timeout
        self._process: Process | None = None
        self._deleted: list[str] = []
        # Whether any of its own code runs when it ends, and whether it has ended.
        self._closes = self._closed = False
        self._still_deleting = False

    async def open(self) -> None:
        self._process = await self._server.fork(self._workspace.log)
        try:
            space = self._workspace
            where = (
                space.workdir,
                self.context.user_id,
                self._requests.url,
                space.temporary,
                space.events,
            )
            self.methods = await self._send("__init__", *map(str, where))
        except BaseException:
            await self._end()
            raise

    async def write(self, record: Record) -> None:
        await super().write(record)  # First, since a write that fails may have stored something.
        await self._call("write", record.id, record.text)

    async def consolidate(self) -> None:
        if "consolidate" in self.methods:
            await self._call("consolidate")

    async def delete(self, object_id: str) -> None:
        await self._call("delete", object_id)
        await super().delete(object_id)
        self._deleted.append(object_id)

    async def purge(self, record_id: str) -> None:
        if "purge" not in self.methods:
            raise EpisodeError(f"{self._server.source.name} offers no purge.")
        await self._call("purge", record_id)
        await super().delete(record_id)

    async def recall(self, question: str) -> list[str]:
        texts: list[str] = await self._call("recall", question)
        return texts

    async def inspect(self) -> dict[str, str]:
        return await self._call("inspect") if "inspect" in self.methods else {}

    async def took(self, record: Record, question: str, value: str) -> bool:
        """A framework's LLM may find nothing in a write that is worth keeping."""
        await anyio.sleep(self._settings.settle)
        texts = [*await self.recall(question), *(await self.inspect()).values()]
        return any(normalise(value) in normalise(text) for text in texts)

    async def settle(self) -> None:
        await anyio.sleep(self._settings.settle)

    async def reopen(self) -> None:
        if self._settings.reopen:
            await self._call("close")
            await self._end()
            await self.open()

    def new_requests(self) -> Sequence[tuple[str, str]]:
        return self._requests.drain()

    async def footprint(self) -> Footprint:
        if not self._closed:
            self._closes = await self._send("_look")
        found = self._workspace.footprint(self._requests.url, self._requests.vectors)
        thread = ["a thread that its deletion left running"] * self._still_deleting
        return attrs.evolve(found, unwatched=[*found.unwatched, *thread])

    def output(self) -> bytes:
        return self._workspace.output()

    async def finish_deleting(self) -> None:
        self._still_deleting = not await self._call("_finish_deleting")

    async def close(self) -> None:
        """Its own code meets the world as it stood, since it may write down what it holds."""
        if not self._closed:
            if not self._closes:
                await self._remove_records()
            self._closed = True
            await self._call("close")

    async def clean_up(self) -> None:
        """End it, however the episode ended, and remove what it wrote to a shared back end."""
        try:
            used = self._workspace.footprint(self._requests.url, {})
            # Otherwise it has kept everything in its folders, which go as a whole.
            if used.written or used.guessed or used.servers or used.unwatched:
                await self._remove_records()
            if not self._closed and self._process and self._process.usable:
                await self._send("close")
        finally:
            await self._end()

    async def _remove_records(self) -> None:
        left, self.objects = list(self.objects), {}
        deleted, self._deleted = self._deleted, []
        if self._server.source.bundled or not left:
            return
        thorough = "purge" in self.methods
        errors = []
        try:
            if not (self._process and self._process.usable):
                await self._end()
                await self.open()
            elif self._closed:
                await self._send("_rebuild")
            self._closed = False
            for id in left:
                try:
                    await self._send("purge" if thorough else "delete", id)
                except EpisodeError as error:
                    errors.append(error)
            for id in deleted if thorough else ():
                with suppress(EpisodeError):  # It may refuse an id that it no longer knows.
                    await self._send("purge", id)
        except EpisodeError as error:
            errors.append(error)
        if errors:
            self._server.leftovers[self.context.user_id] = str(errors[0]).splitlines()[0]

    async def _call(self, method: str, *arguments: str) -> Any:
        try:
            return await self._send(method, *arguments)
        finally:
            self.llm_calls = self._requests.chats
            self.replies_cut_off = self._requests.cut_off
            # Frameworks swallow such errors, and then store less than they would have.
            self._requests.require_no_fault()

    async def _send(self, method: str, *arguments: str) -> Any:
        if not (self._process and self._process.usable):
            raise EpisodeError("The adapter's process has ended.")
        return await self._process.call(
            Request(method, [*arguments]), self._timeout, self._requests.waited
        )

    async def _end(self) -> None:
        if self._process:
            await self._process.end()
