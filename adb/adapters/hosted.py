"""A class or a service as a `Subject`: one long-lived process, in which users come and go."""

import tempfile
import time
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import anyio

from adb.adapters.process.client import LEAST_SECONDS_TO_IMPORT, ForkServer, Process
from adb.adapters.process.held import MAX_OBJECTS
from adb.adapters.process.output import Output
from adb.adapters.process.protocol import HISTORY_METHODS, Request, Shape, encodable
from adb.adapters.proxy.request_log import RequestLog
from adb.adapters.subject import Abilities, Trace
from adb.adapters.traffic import Watch
from adb.errors import EpisodeError, LoadError, ServerError
from adb.memory.deletions import ERASURES
from adb.residue.decoders import Blob, Unread
from adb.schemas.findings import Gap

_FIRST_PAUSE, _LONGEST_PAUSE = 0.001, 0.05
_JOBS_NAMED = 3


class HostedSubject:
    """See `Subject` for what each method does."""

    abilities: Abilities

    def __init__(
        self,
        server: ForkServer,
        requests: RequestLog,
        timeout: float,
        embedding_size: int,
        database: Path | None,
        *,
        confined: bool,
    ) -> None:
        self._source = source = server.source
        self.name = source.name
        self.requests = requests
        self._server = server
        self._timeout = timeout
        self._embedding_size = embedding_size
        ours = [database] if database else []
        self._watch = Watch(server.root, [requests.url], ours, confined=confined)
        self.watch = None if source.url else self._watch
        self._output = Output()
        self._process: Process | None = None
        self._shape = server.shape
        self._home = server.root / "users"
        self._home.mkdir()
        self._watch.add_home(self._home)
        self._folders: dict[str, Path] = {}
        self._open: list[str] = []
        self._is_first_protocol = False
        self._why_ended = ""

    async def start(self, probe_user: str) -> None:
        """Learn what it can do. Only a service needs the user."""
        try:
            await self._start_process()
        except EpisodeError as error:
            raise LoadError(f"Can't load {self.name}. {error}") from None
        if self._source.url:
            try:
                await self.open_user(probe_user)
                await self.close_user(probe_user)
            except EpisodeError as error:
                raise ServerError(str(error)) from None
        is_disposable = self._watch.settings.confined or not self._source.may_share
        self.abilities = Abilities(
            self._methods(), self._shape.operations, is_disposable=is_disposable
        )

    async def leave(self) -> None:
        try:
            with suppress(EpisodeError):  # The run has its result, or its own error.
                await self.stop()
        finally:
            self._output.close()
            self._watch.close()

    async def open_user(self, user_id: str) -> None:
        if not self._is_running:
            await self._start_process()
        if user_id not in self._open:
            await self._open_adapter(user_id)

    async def call(self, user_id: str, method: str, /, *arguments: Any, **keywords: Any) -> Any:
        if self._is_running and user_id not in self._open:
            raise EpisodeError(f"The user {user_id} is not open.")
        if self._is_first_protocol and keywords.get("role") == "user":
            del keywords["role"]
        try:
            return await self._send(Request(method, arguments, keywords, user_id))
        finally:
            self._require_no_fault()

    async def close_user(self, user_id: str) -> None:
        if user_id in self._open:
            self._open.remove(user_id)
            if self._is_running:
                await self._send(Request("_close", [user_id]))

    async def restart(self, *, kill: bool) -> list[Gap]:
        if self._source.url and kill:
            return [Gap("not-stopped", detail=f"adb can't kill the service at {self.name}")]
        users = list(self._open)
        try:
            if not kill:
                await self.stop()
        finally:
            self._open = users
        await self._start_process()
        return []

    async def settle(self, seconds: float, *, rounds: bool = False) -> list[Gap]:
        began, pause = time.monotonic(), _FIRST_PAUSE
        deadline = began + seconds
        while True:
            waited = self.requests.waited()
            pending, has_round = await self._pending(began if rounds else 0, seconds)
            if self.requests.waited() > waited:
                pending.append("a request to its LLM")
            left = deadline - time.monotonic()
            if left <= 0 or not (pending or has_round):
                return [Gap("still-working", detail=_listed(pending))] if pending else []
            await anyio.sleep(min(pause, left))
            pause = min(2 * pause, _LONGEST_PAUSE)

    async def has_jobs(self, seconds: float) -> bool:
        return any(await self._pending(time.monotonic(), seconds))

    async def stop(self) -> None:
        errors = []
        try:
            for user_id in list(self._open):
                try:
                    await self.close_user(user_id)
                except EpisodeError as error:  # The others are still to be closed.
                    errors.append(error)
            if self._process and self._is_running:
                await self._process.exit(self._timeout)
        finally:
            await self._end_process()
        if errors:
            raise errors[0]

    async def files(self, user_ids: Collection[str]) -> Iterable[Blob | Unread]:
        folders = {self._folders[each] for each in user_ids if each in self._folders}
        # Every user's files have the same names, so that an accept entry can match them.
        return self._watch.disk(dict.fromkeys(sorted(folders), ""))

    async def news(self) -> Iterable[Trace]:
        logged = self._output.drain()
        if not self.watch:  # All that its process prints and sends is our own client's.
            return []
        return [*logged, *(Trace("sent", each) for each in self.watch.sent())]

    async def held(
        self, needles: Collection[bytes], *, everywhere: bool
    ) -> Sequence[Blob | Unread] | None:
        if self._source.url:
            return None
        if not needles:
            return []
        found, is_whole = await self._send(Request("_held", [list(needles), everywhere]))
        blobs: list[Blob | Unread] = [Blob("object", encodable(way), data) for way, data in found]
        if not is_whole:
            why = f"it holds over {MAX_OBJECTS:,} objects"
            blobs.append(Unread("The memory's process", why, code="process-too-large"))
        return blobs

    @property
    def _is_running(self) -> bool:
        return bool(self._process and self._process.usable)

    async def _pending(self, wait_id: float, seconds: float) -> tuple[list[str], bool]:
        if self._source.url or not self._is_running:
            return [], False
        pending, has_round = await self._send(Request("_pending", [wait_id, seconds]))
        return pending, has_round

    def _methods(self) -> dict[str, list[str]]:
        methods = dict(self._shape.methods)
        if not self._source.url:
            return methods | {"restart": [], "crash": []}
        # A service that was written for the first protocol may refuse a key that it lacks.
        later = {*ERASURES.values(), *HISTORY_METHODS}
        self._is_first_protocol = not self._shape.operations and later.isdisjoint(methods)
        if self._is_first_protocol:
            methods["write"] = ["role"]
        if "close" in methods:  # We can't stop it, but it can close a user's memory and open it.
            methods["restart"] = []
        return methods

    async def _start_process(self) -> None:
        """Start a process in place of any that there is, and open its users again."""
        await self._end_process()
        settings = self.watch.settings if self.watch else None
        self._process = await self._server.fork(self._output, settings)
        surroundings = [self.requests.url, self._embedding_size, str(self._watch.temporary)]
        try:
            patience = max(self._timeout, LEAST_SECONDS_TO_IMPORT)
            shape = await self._send(Request("_start", surroundings), patience)
        except BaseException:
            await self._end_process()
            raise
        if not self._source.url:
            self._shape = Shape(*shape)
        users, self._open = self._open, []
        for user_id in users:
            await self._open_adapter(user_id)

    async def _end_process(self) -> None:
        if self._process:
            await self._process.end()

    async def _open_adapter(self, user_id: str) -> None:
        if user_id not in self._folders:
            self._folders[user_id] = self._new_folder()
        shape = await self._send(Request("_open", [user_id, str(self._folders[user_id])]))
        self._open.append(user_id)
        if shape:
            self._shape = Shape(*shape)

    def _new_folder(self) -> Path:
        # Each look reads all of a shared folder. A bundled adapter writes to none whose users
        # are all closed, so it then starts a new one.
        sharing = self._open if self._source.bundled else list(self._folders)
        if self._shape.shared_folder and sharing:
            return self._folders[sharing[0]]
        return Path(tempfile.mkdtemp(prefix="user-", dir=self._home))

    async def _send(self, request: Request, patience: float | None = None) -> Any:
        if not (self._process and self._process.usable):
            raise EpisodeError(f"The adapter's process has ended. {self._why_ended}".strip())
        process, self._why_ended = self._process, ""
        try:
            return await process.call(request, patience or self._timeout, self.requests.waited)
        except EpisodeError as error:
            if not process.usable:  # It may be a call of ours, whose failure nobody reports.
                self._why_ended = str(error)
            raise

    def _require_no_fault(self) -> None:
        """Frameworks swallow a failed request to their LLM, and then store less than they would."""
        try:
            self.requests.require_no_fault()
        finally:
            self.requests.fault = None  # It fails this call, and not every later one.


def _listed(jobs: Sequence[str]) -> str:
    names = [encodable(each) for each in dict.fromkeys(jobs)]
    more = f", and {len(names) - _JOBS_NAMED} more" if len(names) > _JOBS_NAMED else ""
    return ", ".join(names[:_JOBS_NAMED]) + more
