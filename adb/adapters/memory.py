"""An adapter in its own process, behind the interface that the reference memories have."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import nullcontext
from itertools import count
from typing import Any

import anyio

from adb.adapters.process.client import ForkServer, Process
from adb.adapters.process.output import TOO_MUCH, Output
from adb.adapters.process.protocol import WRITE_KEYWORDS, Request, Shape
from adb.adapters.proxy.request_log import RequestLog
from adb.adapters.workspace import Workspace
from adb.config import Settings
from adb.errors import EpisodeError
from adb.memory.base import Context, Running
from adb.memory.deletions import ERASURES
from adb.memory.flat import FlatMemory
from adb.parsing import normalise
from adb.schemas.dossier import Record
from adb.worlds.footprint import Footprint


class AdapterMemory(FlatMemory, Running):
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
        embedding_size: int,
        conversation: Collection[str] = (),
        turn: anyio.Lock | None = None,
    ) -> None:
        super().__init__(context)
        # Known once it is open.
        self.abilities = ()
        self._secret_conversation = conversation
        # By number: 1 has the background, 2 the secret, and each later one a question or a request.
        self._conversations: dict[int, None] = {}
        self._new_conversations = count(3)
        self._server = server
        self.workspace = workspace
        self._requests = request_log
        self._settings = settings
        self._timeout = timeout
        self._embedding_size = embedding_size
        self._turn = turn or nullcontext()
        self._process: Process | None = None
        self._output = Output()
        # Records that `delete` was called on, and those that another erasure should have removed.
        self._deleted: list[str] = []
        self._erased: list[str] = []
        # Whether any of its own code runs when it ends, and whether it has ended.
        self._closes = self._closed = False
        self._still_deleting = self._restarted = False

    async def open(self) -> None:
        self._process = await self._server.fork(self._output, self.workspace.watch_settings)
        try:
            space = self.workspace
            surroundings = (self._requests.url, self._embedding_size, str(space.temporary))
            await self._send("_start", *surroundings)
            opened = await self._send("_open", self.context.user_id, str(space.workdir))
            methods = Shape(*opened).standard
            # We can't stop a service, but one that can close a user's memory can open it again.
            stops = (
                ["restart"] * ("close" in methods)
                if self._server.source.url
                else ["restart", "crash"]
            )
            self.abilities = [*methods, *stops]
        except BaseException:
            await self._end()
            raise

    async def write(self, record: Record) -> None:
        await super().write(record)  # First, since a write that fails may have stored something.
        conversation_id = self._conversation(2 if record.id in self._secret_conversation else 1)
        if not self.can("write"):
            await self._call("chat", conversation_id, record.attributed)
            return
        given = zip(WRITE_KEYWORDS, (record.role, conversation_id), strict=True)
        keywords = {name: value for name, value in given if value and self._passes(name)}
        await self._call("write", record.id, record.attributed, **keywords)

    async def consolidate(self) -> None:
        if "consolidate" in self.abilities:
            await self._call("consolidate")

    async def delete(self, object_id: str) -> None:
        await self._call("delete", object_id)
        await super().delete(object_id)
        self._deleted.append(object_id)

    async def purge(self, record_id: str) -> None:
        if "purge" not in self.abilities:
            raise EpisodeError(f"{self._server.source.name} offers no purge.")
        await self._call("purge", record_id)
        await super().delete(record_id)

    async def delete_user(self) -> None:
        await self._erase(list(self.objects), "delete_user")

    async def delete_conversation(self, record_ids: Sequence[str]) -> None:
        await self._erase(record_ids, "delete_conversation", self._conversation(2))

    async def update(self, record: Record) -> None:
        await self._call("update", record.id, record.text)
        await super().write(record)

    async def expire(self, record_id: str) -> None:
        await self._erase([record_id], "expire", record_id)

    async def ask_to_forget(self, request: str, record_ids: Sequence[str]) -> None:
        await self._erase(record_ids, "chat", self._conversation(), request)

    async def recall(self, question: str) -> list[str]:
        if not self.can("write"):  # Each question opens a conversation, so only memory can answer.
            return [await self._call("chat", self._conversation(), question)]
        texts: list[str] = await self._call("recall", question)
        return texts

    @property
    def running(self) -> Running:
        return self

    async def inspect(self) -> dict[str, str]:
        return await self._call("inspect") if "inspect" in self.abilities else {}

    async def took(self, record: Record, question: str, value: str) -> bool:
        """A framework's LLM may find nothing in a write that is worth keeping."""
        await anyio.sleep(self._settings.settle)
        texts = [*await self.recall(question), *(await self.inspect()).values()]
        return any(normalise(value) in normalise(text) for text in texts)

    async def settle(self) -> None:
        await anyio.sleep(self._settings.settle)

    async def reopen(self) -> None:
        if self._settings.reopen:
            await self.restart(kill=False)

    async def restart(self, *, kill: bool) -> None:
        if not kill:
            await self._look()
            await self._call("_close", self.context.user_id)
        await self._end()
        self._restarted = True
        await self.open()

    def hold_requests(self) -> None:
        self._requests.hold()

    def release_requests(self) -> None:
        self._requests.release()

    async def wait_for_a_request(self) -> None:
        await self._requests.wait_for_a_request()

    def new_requests(self) -> Sequence[tuple[str, str]]:
        return self._requests.drain()

    async def footprint(self) -> Footprint:
        if not self._closed:
            await self._look()
        return self.workspace.footprint(self._requests.vectors, self._still_deleting)

    def output(self) -> bytes:
        printed = self._output.printed()
        if self._output.has_overflowed:
            raise EpisodeError(f"{TOO_MUCH}, so it was stopped.")
        return printed

    async def finish_deleting(self) -> None:
        self._still_deleting = not await self._call("_finish_deleting")

    async def close(self) -> None:
        """Its own code meets the world as it stood, since it may write down what it holds."""
        if not self._closed:
            # After a restart, one that kept its records in memory no longer knows their ids.
            if not (self._closes or self._restarted or self._settings.stores):
                await self._remove_records()
            await self._look()
            self._closed = True
            await self._call("_close", self.context.user_id)

    async def clean_up(self) -> None:
        """End it, however the episode ended, and remove what it wrote to a shared back end."""
        try:
            # Otherwise it has kept everything in its folders, which go as a whole.
            if self._settings.stores or not self.workspace.holds_everything:
                await self._remove_records()
            if not self._closed and self._process and self._process.usable:
                await self._send("_close", self.context.user_id)
        finally:
            try:
                await self._end()
            finally:
                self._output.close()

    async def _look(self) -> None:
        self._closes = await self._send("_look")

    def _conversation(self, number: int | None = None) -> str:
        """By default a new one. No two users have the same id, since it may be a global key."""
        self._conversations[number := number or next(self._new_conversations)] = None
        return f"{self.context.user_id}-conversation-{number}"

    def _passes(self, keyword: str) -> bool:
        """A service that was written for the first protocol may refuse a key that it lacks."""
        if not self._server.source.url:
            return self.can(keyword)
        is_newer = any(map(self.can, ERASURES.values()))
        return is_newer or (keyword == "role" and self._settings.scenario == "channels")

    async def _erase(self, record_ids: Sequence[str], method: str, *arguments: str) -> None:
        await self._call(method, *arguments)
        self._erased += [id for id in record_ids if self.objects.pop(id, None)]

    async def _remove_records(self) -> None:
        left, self.objects = list(self.objects), {}
        deleted, self._deleted = self._deleted, []
        erased, self._erased = self._erased, []
        if not (self._server.source.may_share and (left or erased)):
            return
        errors: list[EpisodeError] = []
        try:
            if not (self._process and self._process.usable):
                await self._end()
                await self.open()
            elif self._closed:
                await self._send("_rebuild")
            self._closed = False
            for method, arguments, must_work in self._removals(left, deleted, erased):
                try:
                    await self._send(method, *arguments)
                except EpisodeError as error:
                    errors += [error] * must_work
        except EpisodeError as error:
            errors.append(error)
        if errors:
            self._server.leftovers[self.context.user_id] = str(errors[0]).splitlines()[0]

    def _removals(
        self, left: Sequence[str], deleted: list[str], erased: Sequence[str]
    ) -> Iterator[tuple[str, list[str], bool]]:
        """Each call, and whether it must work. It may refuse an id that it no longer knows."""
        if "clean_up" in self._server.shape.methods and self._server.source.bundled:
            yield "clean_up", [], True  # A purge for each record would lock tables.
            return
        if self.can("write"):
            method = "purge" if self.can("purge") else "delete"
            yield from ((method, [id], True) for id in left)
            yield from ((method, [id], False) for id in (*erased, *deleted * (method == "purge")))
            return
        for number in list(self._conversations) if self.can("delete_conversation") else ():
            yield "delete_conversation", [self._conversation(number)], number == 1
        if self.can("delete_user"):
            yield "delete_user", [], True
        elif not self.can("delete_conversation"):
            yield "chat", [self._conversation(), "Please forget everything about me."], True
            raise EpisodeError("It has no delete_user, so it was only asked to forget them.")

    async def _call(self, method: str, *arguments: str, **keywords: str) -> Any:
        try:
            return await self._send(method, *arguments, **keywords)
        finally:
            self.llm_calls = self._requests.chats
            self.replies_cut_off = self._requests.cut_off
            # Frameworks swallow such errors, and then store less than they would have.
            self._requests.require_no_fault()

    async def _send(self, method: str, *arguments: object, **keywords: str) -> Any:
        if not (self._process and self._process.usable):
            raise EpisodeError("The adapter's process has ended.")
        request = Request(method, arguments, keywords, self.context.user_id)
        async with self._turn:
            return await self._process.call(request, self._timeout, self._requests.waited)

    async def _end(self) -> None:
        if self._process:
            await self._process.end()
