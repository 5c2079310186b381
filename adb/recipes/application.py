"""A whole application as the memory under test."""

import logging
import secrets
import time
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any

import anyio
import httpx

from adb.adapters.interpreters import cached_interpreter, find_interpreter
from adb.adapters.proxy.request_log import RequestLog
from adb.adapters.proxy.server import MODEL
from adb.adapters.subject import Trace
from adb.adapters.traffic import Watch
from adb.common.scratch import scratch_folder
from adb.errors import EpisodeError, LoadError
from adb.recipes import openapi
from adb.recipes.client import Client, Party
from adb.recipes.programs import Running, free_ports
from adb.recipes.prompts import Prompts
from adb.recipes.recipe import VIEWS, Recipe
from adb.recipes.sending import Passwords
from adb.recipes.traces import Baseline, Logs
from adb.recipes.values import PRIVATE, fill_text, names_in
from adb.residue.decoders import Blob, Unread
from adb.schemas.findings import Gap, Place

log = logging.getLogger(__name__)

_QUIET_SECONDS = 0.05
# An application with a timer of its own never stops using the CPU.
_LONGEST_CPU_WAIT = 2


class Application:
    """A `Subject`. `open_recipe` makes one."""

    def __init__(self, recipe: Recipe, requests: RequestLog) -> None:
        self.name = recipe.given
        self.abilities = recipe.abilities()
        self.requests = requests
        self.watch: Watch | None = None
        # The addresses of its stores, for `--search`.
        self.search: list[str] = []
        ports = {f"{name}_port" for name in recipe.file.servers}
        ours = [each for each in recipe.file.search if names_in(each) & ports]
        # Whether we run its PostgreSQL, and so may make that write its pages to disk.
        self.checkpoint = any(each.lower().startswith("postgres") for each in ours)
        # The API's deletions that the recipe never sends.
        self.left_out: list[str] = []
        self.passwords = Passwords()
        self._recipe = recipe
        self._program: Running | None = None
        self._servers: list[Running] = []
        self._users: dict[str, Party] = {}
        self._open: set[str] = set()
        self._starting = anyio.Lock()
        # How many calls that may begin work have ended, and how many had when it was last quiet.
        self._changes = 0
        self._quiet_at = -1
        self._refused_erased_user = False

    async def open_user(self, user_id: str) -> None:
        await self._ensure_running()
        user = self._users.get(user_id)
        if user is None or user.is_erased:
            user = self._client.new_user(user_id)
            try:
                await self._client.run(user, "open_user")
            except EpisodeError:
                # A run that was killed may have left the account, which we are now to remove.
                if not await self._can_sign_in(user):
                    raise
            self._users[user_id] = user
        await self._client.run(user, "sign_in")
        self._open.add(user_id)

    async def call(self, user_id: str, method: str, /, *arguments: Any, **keywords: Any) -> Any:
        user = self._users[user_id]
        try:
            return await self._client.call(user, method, *arguments, **keywords)
        except EpisodeError as error:
            if user.is_erased and method in ("recall", "inspect"):
                self._refused_erased_user = True
            if self._program and not self._program.is_running:
                raise EpisodeError(f"{error} It has ended. {self._program.end_of_log()}") from None
            raise
        finally:
            if method not in VIEWS:
                self._changes += 1

    async def close_user(self, user_id: str) -> None:
        self._open.discard(user_id)
        if not self.abilities.is_disposable and user_id in self._users:
            await self._client.end_looks(self._users[user_id])

    async def restart(self, *, kill: bool) -> list[Gap]:
        if not self._program:
            return [Gap("not-stopped", detail="the recipe attaches to a URL")]
        async with self._starting:
            stopped = await self._program.stop(kill=kill)
        await self._ensure_running()
        if not stopped:
            return [Gap("had-to-be-killed")]
        return []

    async def settle(self, seconds: float, *, rounds: bool = False) -> list[Gap]:
        """Wait for `pending`, the LLM and the CPU. We can't see an application's timers."""
        if self._quiet_at == self._changes or (self._program and not self._program.is_running):
            return []
        began, changes = time.monotonic(), self._changes
        while True:
            asked, used = self.requests.requests, self._cpu_seconds()
            waited = self.requests.waited()
            await anyio.sleep(_QUIET_SECONDS)
            is_computing = self._cpu_seconds() - used > _QUIET_SECONDS / 4
            pending = await self._pending()
            if (asked, waited) != (self.requests.requests, self.requests.waited()):
                pending.append("a request to its LLM")
            elapsed = time.monotonic() - began
            if pending and elapsed >= seconds:
                return [Gap("still-working", detail=self.passwords.hide(pending[0][:200]))]
            if not pending and (not is_computing or elapsed >= min(seconds, _LONGEST_CPU_WAIT)):
                self._quiet_at = changes
                return []

    async def has_jobs(self, seconds: float) -> bool:
        return False

    async def stop(self) -> None:
        self._open.clear()
        if self._program:
            await self._program.stop(kill=False)

    async def files(self, user_ids: Collection[str]) -> Iterable[Blob | Unread]:
        """Give the files that have changed since it started. Its users share them."""
        return self._baseline.changed(self._disk())

    async def news(self) -> Iterable[Trace]:
        traces = [Trace("logs", blob) for blob in self._logs.new()]
        if self.watch:
            traces += [Trace("sent", blob) for blob in self.watch.sent()]
        return traces

    async def held(self, needles: Collection[bytes], *, everywhere: bool) -> list[Blob] | None:
        return None

    def gaps(self, skip: Collection[str] = ()) -> list[Gap]:
        """Return what the run could not see. Ask at its end."""
        gaps = [Gap("no-such-log", "logs", Place(each)) for each in self._logs.unmatched]
        if self._refused_erased_user:
            gaps.append(Gap("no-operator-view", "api"))
        if self._program:
            return gaps
        if "crash" not in skip:
            gaps.append(Gap("not-stopped", detail="the recipe attaches to a URL"))
        if not self._has_stores:
            gaps.append(Gap("attached", "disk", Place("files and databases"), "`search`"))
        if not self._recipe.file.logs:
            gaps.append(Gap("attached", "logs", Place("logs"), "`logs`"))
        if not self.requests.requests:
            advice = "`llm_port`, and point the application at that port"
            gaps.append(Gap("attached", "prompts", Place("requests to an LLM"), advice))
        return gaps

    def _name_accounts_left(self) -> None:
        left = [id for id, user in self._users.items() if not user.is_erased]
        if left and "open_user" in self._recipe.requests and not self.abilities.is_disposable:
            log.warning(
                "%s still has %d of this run's accounts, such as %s. To have them removed, give "
                "the recipe a `clean_up` request.",
                *(self.name, len(left), left[0]),
            )

    async def _launch(
        self,
        stack: AsyncExitStack,
        timeout: float,
        python: str | None,
        search: Sequence[str],
        on_sent: Callable[[str, str], None],
    ) -> None:
        file = self._recipe.file
        values = await self._values_of_the_run()
        if file.start:
            path = await anyio.to_thread.run_sync(self._install, python)
            values = await self._start_programs(stack, values, path)
        url = fill_text(file.url or "http://127.0.0.1:$port", values)
        self.search = [fill_text(each, values) for each in file.search]
        self._has_stores = bool(self.search or search)
        for address in (url, *self.search):
            if "://" in address:
                self.passwords.add(address)
        # A server closes idle connections, and a deletion that met one would have to be sent twice.
        transport = httpx.AsyncHTTPTransport(limits=httpx.Limits(max_keepalive_connections=0))
        await stack.enter_async_context(transport)
        prompts = Prompts(self.requests)
        self._client = Client(
            self._recipe, url, values, transport, timeout, prompts, self.passwords, on_sent
        )
        self._logs = Logs(
            {f"the console of {each.name}": each.console for each in self._programs()},
            [fill_text(each, values) for each in file.logs],
            self._program.folder if self._program else self._recipe.folder,
        )
        self._logs.skip_the_past()
        try:
            await self._client.run(self._client.operator, "setup")
            await self._client.run(self._client.operator, "operator_sign_in")
            deletions = list(file.deletions)
            if file.openapi:
                deletions += openapi.deletions(await self._client.fetch(file.openapi))
        except EpisodeError as error:
            raise LoadError(f"{self._recipe.name} could not be set up. {error}") from None
        self.left_out = openapi.left_out(deletions, self._recipe.requests, url)
        self._baseline = await anyio.to_thread.run_sync(Baseline, self._disk())

    async def _values_of_the_run(self) -> dict[str, Any]:
        # Its end meets the usual rules for a password.
        password = f"{secrets.token_hex(16)}-Aa"
        self.passwords.add(password)
        for name, value in self._recipe.environment.items():
            # Hiding a short setting, such as 1, would garble every text.
            if PRIVATE.search(name) or len(value) >= 8:
                self.passwords.add(value)
        [vector] = await self.requests.embed(["size"])
        return self._recipe.environment | {
            "llm": self.requests.url,
            "model": MODEL,
            "embedding_size": len(vector),
            "password": password,
            "here": str(self._recipe.folder),
        }

    def _install(self, python: str | None) -> list[str]:
        """Return the folders to put first on PATH."""
        install = self._recipe.file.install
        if python:
            python = find_interpreter(python)
        elif install:
            python = cached_interpreter(self._recipe.name, install.packages, install.without)
        return [str(Path(python).parent)] if python else []

    async def _start_programs(
        self, stack: AsyncExitStack, values: dict[str, Any], path: list[str]
    ) -> dict[str, Any]:
        """Start the servers and then the application. Return the values, with theirs added."""
        file = self._recipe.file
        assert file.start
        port, *ports = free_ports(1 + len(file.servers))
        # Each has a root of its own, since a server may run under another account.
        roots = {name: stack.enter_context(scratch_folder()).resolve() for name in file.servers}
        for name, number in zip(file.servers, ports, strict=True):
            values = values | {f"{name}_port": number, f"{name}_folder": str(roots[name] / "data")}
        for name, server in file.servers.items():
            own = values | {"port": values[f"{name}_port"], "folder": values[f"{name}_folder"]}
            self._servers.append(Running(name, server, roots[name], own, self.passwords, path))
        root = stack.enter_context(scratch_folder()).resolve()
        values = values | {"port": port, "folder": str(root / "data")}
        self.watch = Watch(root, [self.requests.url], [root / "console"])
        stack.callback(self.watch.close)
        self._program = Running(
            self._recipe.name, file.start, root, values, self.passwords, path, self.watch
        )
        for each in self._programs():
            # A database that is killed leaves its shared memory behind.
            stack.push_async_callback(partial(each.stop, kill=each is self._program))
            await each.prepare()
            await each.start()
        return values

    async def _ensure_running(self) -> None:
        async with self._starting:
            if not self._program or self._program.is_running:
                return
            self._changes += 1
            try:
                await self._program.start()
            except LoadError as error:
                raise EpisodeError(str(error)) from None
            await self._client.run(self._client.operator, "operator_sign_in")
            for user in self._live_users():
                await self._client.run(user, "sign_in")

    async def _can_sign_in(self, user: Party) -> bool:
        try:
            await self._client.run(user, "sign_in")
        except EpisodeError:
            return False
        return "sign_in" in self._recipe.requests

    async def _pending(self) -> list[str]:
        pending = []
        for user in self._live_users():
            for _, texts in await self._client.run(user, "pending"):
                pending += texts
        return pending

    def _live_users(self) -> list[Party]:
        users = [self._users[each] for each in sorted(self._open)]
        return [each for each in users if not each.is_erased]

    def _programs(self) -> list[Running]:
        return [*self._servers, self._program] if self._program else []

    def _cpu_seconds(self) -> float:
        return self._program.cpu_seconds() if self._program else 0

    def _disk(self) -> Iterator[Blob | Unread]:
        if not (self._program and self.watch):
            return
        folders = {self._program.folder: "", self._program.home: "its home folder, "}
        # A searched server is read through its store, which knows its tables and its dead rows.
        searched = names_in(self._recipe.file.search)
        for each in (each for each in self._servers if f"{each.name}_port" not in searched):
            folders |= {each.folder: f"{each.name}/", each.home: f"{each.name}'s home folder, "}
        logs = self._logs.files()
        for blob in self.watch.disk(folders):
            if blob.place not in logs:
                yield blob


@asynccontextmanager
async def open_recipe(
    recipe: Recipe,
    requests: RequestLog,
    timeout: float = 60,
    python: str | None = None,
    search: Sequence[str] = (),
    on_sent: Callable[[str, str], None] = lambda method, request: None,
) -> AsyncIterator[Application]:
    """Install and start an application, or attach to it. What was started is ended on leaving.

    `search` has the stores that the user named. `on_sent` is told of each request that succeeds.
    """
    application = Application(recipe, requests)
    async with AsyncExitStack() as stack:
        stack.callback(application._name_accounts_left)
        await application._launch(stack, timeout, python, search, on_sent)
        yield application
