"""One world's process: it builds the adapter, and makes the calls that it is sent."""

import asyncio
import atexit
import faulthandler
import gc
import inspect
import json
import os
import pickle
import signal
import socket
import tempfile
import threading
import time
from collections.abc import Awaitable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from adb.adapters.context import AdapterContext
from adb.adapters.offline import confine
from adb.adapters.process.loading import explain, methods_of
from adb.adapters.process.protocol import (
    MAX_BYTES,
    WRITE_KEYWORDS,
    Launch,
    Request,
    Response,
    encodable,
    line,
)
from adb.adapters.process.watch import Watcher, has_children
from adb.plugins import WrongShape

_SECONDS_TO_FINISH_DELETING = 2
# A pool's threads wait for more work, and so never end.
_POOL_THREADS = ("ThreadPoolExecutor", "asyncio_", "AnyIO worker")


def serve(kind: type, source: Launch, channel: socket.socket) -> None:
    channel.set_inheritable(False)
    # The audit learns of this process's death when the socket closes, so no child may hold it.
    os.register_at_fork(after_in_child=channel.close)
    channel.setblocking(False)
    # It runs between calls, for an adapter's own tasks, but not around a plain method, which may
    # start a loop itself.
    loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    _report_faults(loop)
    atexit._clear()  # Those of the import are not this world's to run.
    world = _World(kind, source, loop)
    while request := loop.run_until_complete(_receive(channel)):
        try:
            response = line(Response(world.call(request.method, request.arguments)))
            if len(response) > MAX_BYTES:
                raise WrongShape(f"{kind.__name__}.{request.method} gave over {MAX_BYTES:,} bytes.")
        except BaseException as error:
            response = line(Response(error=explain(f"{kind.__name__}.{request.method}", error)))
        loop.run_until_complete(loop.sock_sendall(channel, response))


class _World:
    def __init__(self, kind: type, source: Launch, loop: asyncio.AbstractEventLoop) -> None:
        self._kind = kind
        self._source = source
        self._loop = loop
        self._adapter: Any = None
        self._context: AdapterContext
        self._watcher: Watcher
        self._deleting: list[threading.Thread] = []
        # The closed adapter's lists and dictionaries, pickled.
        self._bookkeeping: dict[str, bytes] = {}

    def call(self, method: str, arguments: list[str]) -> object:
        """An adapter's method, or one of the audit's own steps, which have underscores."""
        if method == "__init__":
            self._prepare(*arguments)
        self._watcher.busy.set()
        try:
            match method:
                case "__init__" | "_rebuild":
                    return self._build()
                case "_look":
                    self._watcher.sample()
                    return self._closes, has_children()
                case "_finish_deleting":
                    return self._finish_deleting()
                case "close":
                    self._close()
                    return None
                case "recall":
                    return _texts(f"{self._kind.__name__}.recall", self._call(method, arguments))
                case "inspect":
                    return _locations(f"{self._kind.__name__}.inspect", self._call(method, []))
                case "chat":
                    return _text(
                        f"{self._kind.__name__}.chat must return a str",
                        self._call(method, arguments),
                    )
                case "write":
                    given = zip(WRITE_KEYWORDS, arguments[2:], strict=True)
                    self._call(
                        method, arguments[:2], **{name: each for name, each in given if each}
                    )
                    return None
            before = threading.enumerate()
            self._call(method, arguments)
            if method != "consolidate":
                started = (each for each in threading.enumerate() if each not in before)
                self._deleting += [
                    each for each in started if not each.name.startswith(_POOL_THREADS)
                ]
            return None
        finally:
            self._watcher.busy.clear()

    @property
    def _closes(self) -> bool:
        """Whether any of its own code runs when it ends."""
        has_method = "close" in methods_of(self._adapter) or hasattr(self._adapter, "__del__")
        return has_method or atexit._ncallbacks() > 0

    def _call(self, method: str, arguments: list[str], **keywords: str) -> object:
        value = getattr(self._adapter, method)(*arguments, **keywords)
        return (
            self._loop.run_until_complete(_awaited(value)) if inspect.isawaitable(value) else value
        )

    def _prepare(
        self, workdir: str, user_id: str, llm_url: str, temporary: str, events: str, size: str
    ) -> None:
        if self._source.bundled:
            confine(llm_url, self._source.hosts)
            if not self._source.hosts:  # It needs no certificate, and each client would load all.
                os.environ.pop("SSL_CERT_FILE", None)
                os.environ["SSL_CERT_DIR"] = temporary
        os.environ["TMPDIR"] = tempfile.tempdir = temporary
        self._context = AdapterContext(
            Path(workdir), user_id, llm_url, self._source.config, int(size)
        )
        self._watcher = Watcher(events)

    def _build(self) -> list[str]:
        self._adapter = self._kind(self._context, *filter(None, [self._source.url]))
        # One that is built to clean up must know the records, as the closed one did.
        for name, pickled in self._bookkeeping.items():
            if not getattr(self._adapter, name, None):
                setattr(self._adapter, name, pickle.loads(pickled))
        return methods_of(self._adapter)

    def _finish_deleting(self) -> bool:
        deadline = time.monotonic() + _SECONDS_TO_FINISH_DELETING
        for thread in self._deleting:
            thread.join(max(deadline - time.monotonic(), 0))
        return not any(thread.is_alive() for thread in self._deleting)

    def _close(self) -> None:
        """All that happens when a program ends."""
        self._watcher.sample()
        self._keep_bookkeeping()
        if "close" in methods_of(self._adapter):
            self._call("close", [])
        atexit._run_exitfuncs()
        self._adapter = None
        gc.collect()  # Files that it left open are flushed.

    def _keep_bookkeeping(self) -> None:
        for name, value in getattr(self._adapter, "__dict__", {}).items():
            if isinstance(value, dict | list | set):
                with suppress(Exception):  # It holds a connection, say.
                    self._bookkeeping[name] = pickle.dumps(value)


def _texts(name: str, value: object) -> list[str]:
    """Anything else would be searched as something it isn't, and so could hide a leak."""
    if isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable):
        raise WrongShape(f"{name} must return a list of str, not {type(value).__name__}.")
    return [_text(f"{name} must return a list of str", each) for each in value]


def _locations(name: str, value: object) -> dict[str, str]:
    rule = f"{name} must return a dict from location to str"
    if not isinstance(value, Mapping):
        raise WrongShape(f"{rule}, not {type(value).__name__}.")
    return {encodable(str(place)): _text(rule, text) for place, text in value.items()}


def _text(rule: str, value: object) -> str:
    if not isinstance(value, str):
        raise WrongShape(f"{rule}, but one item is of type {type(value).__name__}.")
    return encodable(value)


async def _awaited(value: Awaitable[object]) -> object:
    return await value


async def _receive(channel: socket.socket) -> Request | None:
    data = bytearray()
    while not data.endswith(b"\n"):
        if not (chunk := await asyncio.get_running_loop().sock_recv(channel, 1 << 16)):
            return None
        data += chunk
    return Request(*json.loads(data))


def _report_faults(loop: asyncio.AbstractEventLoop) -> None:
    """A world that hangs is sent SIGUSR1. It then prints where, and ends."""

    def print_tasks(*_: object) -> None:
        for task in asyncio.all_tasks(loop):
            step: Any = task.get_coro()
            while frame := getattr(step, "cr_frame", None):
                code = frame.f_code
                place = f'File "{code.co_filename}", line {frame.f_lineno} in {code.co_name}'
                os.write(2, f"Awaiting: {place}\n".encode(errors="replace"))
                step = step.cr_await
        os._exit(1)

    faulthandler.enable()
    signal.signal(signal.SIGUSR1, print_tasks)
    # This one also works while native code holds the interpreter.
    faulthandler.register(signal.SIGUSR1, chain=True)
