"""The audit's side of a fork server, and of the processes that it forks."""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import IO, Any

import anyio
import anyio.to_thread
from anyio.abc import UNIXSocketStream
from anyio.streams.buffered import BufferedByteReceiveStream

import adb
from adb.adapters.interpreters import is_cached
from adb.adapters.offline import environment
from adb.adapters.process.protocol import MAX_BYTES, Launch, Request, Response, ServerRequest, line
from adb.adapters.sources import AdapterSource
from adb.errors import EpisodeError, InputError, LoadError
from adb.passwords import without_passwords
from adb.scratch import scratch_folder

_LEAST_SECONDS_TO_IMPORT = 300
_LOG_TAIL_BYTES = 6000
_GONE = (anyio.IncompleteRead, anyio.BrokenResourceError, ConnectionError)


class Connection:
    """One end of a socket that carries requests out and responses back."""

    def __init__(self, stream: UNIXSocketStream) -> None:
        self.stream = stream
        self._buffered = BufferedByteReceiveStream(stream)

    async def receive(self) -> Response:
        data = await self._buffered.receive_until(b"\n", MAX_BYTES + 1)
        return Response(*json.loads(data))


class ForkServer:
    def __init__(
        self,
        source: AdapterSource,
        root: Path,
        control: Connection,
        methods: list[str],
        passwords: Sequence[str],
    ) -> None:
        self.source = source
        self.passwords = passwords
        self.root = root
        # What the class has of the protocol.
        self.methods = methods
        # Each user_id whose records could not be removed, and why.
        self.leftovers: dict[str, str] = {}
        self._control = control
        self._turn = anyio.Lock()

    async def fork(self, log: IO[bytes]) -> "Process":
        """Its standard output and error go to `log`."""
        ours, theirs = socket.socketpair()
        with theirs, anyio.CancelScope(shield=True):
            channel = Connection(await UNIXSocketStream.from_socket(ours))
            pid = await self._request(ServerRequest(), theirs.fileno(), log.fileno())
        return Process(self, pid, channel, log)

    async def end(self, pid: int) -> int:
        """Kill a world with all that it started, and return its exit status."""
        return await self._request(ServerRequest(pid))

    async def _request(self, request: ServerRequest, *descriptors: int) -> int:
        stream = self._control.stream
        try:
            async with self._turn:
                if descriptors:
                    await stream.send_fds(line(request), descriptors)
                else:
                    await stream.send(line(request))
                outcome = (await self._control.receive()).value
        except _GONE:
            raise EpisodeError(f"The fork server of {self.source.name} has ended.") from None
        assert isinstance(outcome, int)
        return outcome


class Process:
    def __init__(self, server: ForkServer, pid: int, channel: Connection, log: IO[bytes]) -> None:
        # False once it is gone, or was left in the middle of a call.
        self.usable = True
        self._server = server
        self.pid: int | None = pid
        self._channel = channel
        self._log = log

    async def call(self, request: Request, timeout: float, waited: Callable[[], float]) -> Any:
        """`waited` gives the seconds spent on our own models, which the timeout leaves out."""
        try:
            return await self._call(request, timeout, waited)
        except EpisodeError as error:
            raise EpisodeError(without_passwords(str(error), self._server.passwords)) from None

    async def _call(self, request: Request, timeout: float, waited: Callable[[], float]) -> Any:
        name = f"{self._server.source.adapter}.{request.method}"
        self.usable = False
        try:
            response = await self._exchange(request, timeout, waited)
        except _GONE:
            printed = _tail(self._log)
            status = await self.end()
            how = f"signal {-status}" if status < 0 else f"exit status {status}"
            raise EpisodeError(f"The process died in {name} ({how}).{printed}") from None
        if response is None:
            raise EpisodeError(
                f"{name} hung for {timeout:g} s. Raise --timeout if it is only slow."
                + await self._where_it_hangs()
            )
        self.usable = True
        if response.error:
            raise EpisodeError(response.error)
        return response.value

    async def end(self) -> int:
        pid, self.pid, self.usable = self.pid, None, False
        if pid is None:
            return 0
        with anyio.CancelScope(shield=True):
            async with self._channel.stream:
                status = await self._server.end(pid)
        return status

    async def _exchange(
        self, request: Request, timeout: float, waited: Callable[[], float]
    ) -> Response | None:
        deadline = anyio.current_time() - waited() + timeout
        with anyio.move_on_after(timeout):
            await self._channel.stream.send(line(request))
        while (left := deadline + waited() - anyio.current_time()) > 0:
            with anyio.move_on_after(max(left, 0.05)):
                return await self._channel.receive()
        return None

    async def _where_it_hangs(self) -> str:
        assert self.pid is not None
        os.kill(self.pid, signal.SIGUSR1)
        with anyio.move_on_after(2), suppress(*_GONE):
            await self._channel.receive()
        printed = _tail(self._log)
        await self.end()
        return printed


@asynccontextmanager
async def open_fork_server(
    source: AdapterSource, timeout: float, passwords: Sequence[str]
) -> AsyncIterator[ForkServer]:
    """Its errors may quote a connection string, so `passwords` are masked in them."""
    if not hasattr(os, "fork"):
        raise InputError("Adapters need a system that can fork. On Windows, use WSL.")
    ours, theirs = socket.socketpair()
    with (
        scratch_folder() as root,
        tempfile.TemporaryFile() as log,
    ):
        with theirs:
            server = _spawn(source, theirs, root, log)
        control = Connection(await UNIXSocketStream.from_socket(ours))
        try:
            try:
                methods = await _loaded(source, root, control, log, timeout, passwords)
            except BaseException:
                server.kill()  # It may still be importing, and it has no world yet.
                raise
            yield ForkServer(source, root.resolve(), control, methods, passwords)
        finally:
            with anyio.CancelScope(shield=True):
                await control.stream.aclose()
                await anyio.to_thread.run_sync(server.wait)


def _spawn(
    source: AdapterSource, control: socket.socket, root: Path, log: IO[bytes]
) -> subprocess.Popen[bytes]:
    settings = environment(os.environ, bundled=source.bundled)
    if source.python:  # It gets our package, and none of those that are installed beside it.
        (library := root / "library").mkdir()
        (library / "adb").symlink_to(adb.__path__[0])
        paths = filter(None, [str(library), settings.get("PYTHONPATH")])
        settings["PYTHONPATH"] = os.pathsep.join(paths)
    python = source.python or sys.executable
    if is_cached(python):  # It was installed with no bytecode, since most of it is never imported.
        settings.pop("PYTHONDONTWRITEBYTECODE", None)
    # Importing mem0 makes this folder, which is otherwise in the user's home.
    settings.setdefault("MEM0_DIR", str(root / "mem0"))
    return subprocess.Popen(
        [python, "-P", "-u", "-m", f"{__package__}.server", str(control.fileno())],
        # Chroma and others read a .env in the working folder.
        cwd=root if source.bundled else None,
        env=settings,
        stdin=subprocess.DEVNULL,
        stdout=log,
        stderr=log,
        pass_fds=[control.fileno()],
        # Ctrl-C must reach the audit alone, which still has records to remove.
        start_new_session=True,
    )


async def _loaded(
    source: AdapterSource,
    root: Path,
    control: Connection,
    log: IO[bytes],
    timeout: float,
    passwords: Sequence[str],
) -> list[str]:
    import_path = [str(Path.cwd()), *map(str, () if source.python else sys.path)]
    launch = Launch(
        *(source.location, source.adapter, source.url, source.bundled),
        *(json.loads(source.config.text), list(source.config.hosts), str(root)),
        import_path * (not (source.bundled or source.url)),
    )
    seconds = max(timeout, _LEAST_SECONDS_TO_IMPORT)
    try:
        with anyio.fail_after(seconds):
            await control.stream.send(line(launch))
            response = await control.receive()
    except TimeoutError:
        response = Response(error=f"Importing it took over {seconds:g} s.{_tail(log)}")
    except _GONE:
        response = Response(error=f"Importing it ended the process.{_tail(log)}")
    if response.error:
        why = without_passwords(response.error, passwords)
        raise LoadError(f"Can't load {source.name}. {why}")
    assert isinstance(response.value, list)
    return response.value


def _tail(log: IO[bytes]) -> str:
    start = max(0, os.fstat(log.fileno()).st_size - _LOG_TAIL_BYTES)
    printed = os.pread(log.fileno(), _LOG_TAIL_BYTES, start).decode(errors="replace").strip()
    return printed and f"\n{printed}"
