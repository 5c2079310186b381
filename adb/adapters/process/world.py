"""One world's process: it builds the adapter, and makes the calls that it is sent."""

import asyncio
import faulthandler
import gc
import inspect
import os
import signal
import socket
from collections.abc import Awaitable, Iterable, Mapping
from pathlib import Path
from typing import Any

import msgspec

from adb.adapters.context import AdapterContext
from adb.adapters.offline import confine
from adb.adapters.process.loading import explain, methods_of
from adb.adapters.process.protocol import MAX_BYTES, Request, Response, encodable, line
from adb.adapters.sources import AdapterSource
from adb.plugins import WrongShape


def serve(kind: type, source: AdapterSource, channel: socket.socket) -> None:
    channel.set_inheritable(False)
    # The audit learns of this process's death when the socket closes, so no child may hold it.
    os.register_at_fork(after_in_child=channel.close)
    channel.setblocking(False)
    # It runs between calls, for an adapter's own tasks, but not around a plain method, which may
    # start a loop itself.
    loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    _report_faults(loop)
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
    def __init__(self, kind: type, source: AdapterSource, loop: asyncio.AbstractEventLoop) -> None:
        self._kind = kind
        self._source = source
        self._loop = loop
        self._adapter: Any = None

    def call(self, method: str, arguments: list[str]) -> object:
        if method == "__init__":
            return self._build(*arguments)
        value = None
        if method != "close" or method in methods_of(self._adapter):
            value = getattr(self._adapter, method)(*arguments)
        if inspect.isawaitable(value):
            value = self._loop.run_until_complete(_awaited(value))
        name = f"{self._kind.__name__}.{method}"
        if method == "recall":
            return _texts(name, value)
        if method == "inspect":
            return _locations(name, value)
        if method == "close":
            self._adapter = value = None
            gc.collect()  # Files that it left open are flushed, as they would be on exit.
        return None

    def _build(self, workdir: str, user_id: str, llm_url: str) -> list[str]:
        if self._source.bundled:
            confine(llm_url)
        context = AdapterContext(Path(workdir), user_id, llm_url)
        self._adapter = self._kind(context, *filter(None, [self._source.url]))
        return methods_of(self._adapter)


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
    return msgspec.json.decode(data, type=Request)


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
