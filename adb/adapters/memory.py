"""An adapter in its own process, behind the interface that the reference memories have."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import anyio

from adb.adapters.process.client import ForkServer, Process
from adb.adapters.process.protocol import Request
from adb.adapters.proxy.request_log import RequestLog
from adb.config import Settings
from adb.errors import EpisodeError
from adb.memory.base import Context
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
        workdir: Path,
        request_log: RequestLog,
        settings: Settings,
        timeout: float,
    ) -> None:
        super().__init__(context)
        self.workdir = workdir
        self.request_log = request_log
        # The optional methods that it has, once it is open.
        self.methods: list[str] = []
        self._server = server
        self._settings = settings
        self._timeout = timeout
        self._process: Process | None = None
        self._deleted: list[str] = []

    async def open(self) -> None:
        self._process = await self._server.fork()
        try:
            where = str(self.workdir), self.context.user_id, self.request_log.url
            self.methods = await self._send("__init__", *where)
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

    async def close(self) -> None:
        try:
            # A bundled adapter keeps everything in its folder, which goes as a whole.
            if not self._server.source.bundled:
                await self._remove_records()
            if self._process and self._process.usable:
                await self._call("close")
        finally:
            await self._end()

    async def _remove_records(self) -> None:
        """This comes before `close`, as an adapter may know its records only until then."""
        left, self.objects = list(self.objects), {}
        deleted, self._deleted = self._deleted, []
        # A purge also takes what was derived, so it could erase what `close` is about to write.
        thorough = "purge" in self.methods and (
            self._server.source.url or "close" not in self.methods
        )
        errors = []
        try:
            if left and not (self._process and self._process.usable):
                await self._end()
                await self.open()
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
            self.llm_calls = self.request_log.chats
            # Frameworks swallow such errors, and then store less than they would have.
            self.request_log.require_no_fault()

    async def _send(self, method: str, *arguments: str) -> Any:
        if not (self._process and self._process.usable):
            raise EpisodeError("The adapter's process has ended.")
        return await self._process.call(
            Request(method, [*arguments]), self._timeout, self.request_log.waited
        )

    async def _end(self) -> None:
        if self._process:
            await self._process.end()
