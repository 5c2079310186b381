"""Inside an adapter's process: build the adapters, and make the calls that are sent."""

import asyncio
import faulthandler
import inspect
import os
import select
import signal
import socket
import tempfile
from collections.abc import Awaitable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from adb.adapters.context import AdapterContext
from adb.adapters.offline import confine
from adb.adapters.process.loading import explain, load, shape_of
from adb.adapters.process.protocol import (
    MAX_BYTES,
    QUICK_MILLISECONDS,
    UNWATCHED,
    Launch,
    Request,
    Response,
    Shape,
    encodable,
    line,
    read_line,
)
from adb.plugins import WrongShape

_CHUNK = 1 << 16


class Dispatcher:
    """It has one adapter for each open user. The request `_NAME` calls its method `on_NAME`."""

    def __init__(self, kind: type | None, source: Launch) -> None:
        """`kind` is the adapter's class, if it has been imported."""
        self.kind = kind
        self.source = source
        self.adapters: dict[str, Any] = {}
        # It runs between calls, for an adapter's own tasks, but not around a plain method, which
        # may start a loop itself.
        self.loop = asyncio.new_event_loop()
        asyncio.set_event_loop(self.loop)
        self._llm_url = ""
        self._embedding_size = 0

    def serve(self, channel: socket.socket) -> None:
        """Answer requests until the other side has no more."""
        channel.set_inheritable(False)
        # The audit learns of this process's death when the socket closes, so no child may hold it.
        os.register_at_fork(after_in_child=channel.close)
        channel.setblocking(False)
        _report_faults(self.loop)
        poll = select.poll()
        poll.register(channel, select.POLLIN)
        unsent = b""
        while True:
            is_quick = not (unsent or _has_work(self.loop)) and poll.poll(QUICK_MILLISECONDS)
            data = channel.recv(_CHUNK) if is_quick else b""
            if not data.endswith(b"\n"):
                data = self.loop.run_until_complete(_exchange(channel, unsent, data))
            if not data:
                return
            unsent = self.answer(Request(*read_line(data)))
            with suppress(BlockingIOError):
                unsent = unsent[channel.send(unsent, UNWATCHED) :]

    def on_start(self, llm_url: str, embedding_size: int, temporary: str) -> Shape:
        self._llm_url, self._embedding_size = llm_url, embedding_size
        os.environ["TMPDIR"] = tempfile.tempdir = temporary
        self.kind = self.kind or load(self.source)
        if self.source.bundled:
            confine(llm_url, self.source.hosts)
            if not self.source.hosts:  # It needs no certificate, and each client would load all.
                os.environ.pop("SSL_CERT_FILE", None)
                os.environ["SSL_CERT_DIR"] = temporary
        return shape_of(self.kind, self.source)

    def on_open(self, user_id: str, workdir: str) -> Shape | None:
        assert self.kind
        context = AdapterContext(
            Path(workdir), user_id, self._llm_url, self.source.config, self._embedding_size
        )
        url = [self.source.url] if self.source.url else []
        adapter = self.adapters[user_id] = self.kind(context, *url)
        return self.describe(adapter)

    def describe(self, adapter: object) -> Shape | None:
        return shape_of(adapter, self.source)

    def on_close(self, user_id: str) -> None:
        close = getattr(self.adapters.pop(user_id), "close", None)
        if callable(close):
            self._finish(close())

    def call(self, request: Request) -> object:
        """Call an adapter's method. Check its result if we use it, and otherwise drop it."""
        method = getattr(self.adapters[request.user_id], request.method)
        value = self._finish(method(*request.arguments, **request.keywords))
        name = request.shown(self.source.adapter)
        match request.method:
            case "recall":
                return _texts(name, value)
            case "inspect":
                return _locations(name, value)
            case "chat":
                return _text(f"{name} must return a str", value)
            case "key" if isinstance(value, bytes | bytearray | memoryview):
                return bytes(value)
            case "key":
                raise WrongShape(f"{name} must return bytes, not {type(value).__name__}.")
        return None

    def answer(self, request: Request) -> bytes:
        name = request.shown(self.source.adapter)
        try:
            if request.method.startswith("_"):
                value = getattr(self, f"on{request.method}")(*request.arguments)
            else:
                value = self.call(request)
            response = line(Response(value))
            if len(response) > MAX_BYTES:
                raise WrongShape(f"{name} gave over {MAX_BYTES:,} bytes.")
        except BaseException as error:
            response = line(Response(error=explain(name, error)))
        return response

    def _finish(self, value: object) -> object:
        if inspect.isawaitable(value):
            return self.loop.run_until_complete(_awaited(value))
        return value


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


def _has_work(loop: Any) -> bool:
    return bool(loop._ready or loop._scheduled or asyncio.all_tasks(loop))


async def _exchange(channel: socket.socket, unsent: bytes, received: bytes) -> bytes:
    """Send the rest of the last response. Return the next request, or nothing if none will come."""
    loop = asyncio.get_running_loop()
    if unsent:
        await loop.sock_sendall(channel, unsent)
    data = bytearray(received)
    while not data.endswith(b"\n"):
        if not (chunk := await loop.sock_recv(channel, _CHUNK)):
            return b""
        data += chunk
    return bytes(data)


def _report_faults(loop: asyncio.AbstractEventLoop) -> None:
    """A process that hangs is sent SIGUSR1. It then prints where, and ends."""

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
