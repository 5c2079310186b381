"""The audit's side of a fork server, and of the processes that it forks."""

import asyncio
import json
import os
import select
import signal
import socket
import subprocess
import sys
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path
from typing import Any

import anyio
import anyio.to_thread
import psutil

import adb
from adb.adapters.interpreters import is_cached
from adb.adapters.offline import environment
from adb.adapters.process.output import TOO_MUCH, Output
from adb.adapters.process.protocol import (
    QUICK_MILLISECONDS,
    Launch,
    Request,
    Response,
    ServerRequest,
    Shape,
    line,
    read_line,
)
from adb.adapters.sources import AdapterSource
from adb.common.passwords import without_passwords
from adb.common.scratch import scratch_folder
from adb.errors import EpisodeError, InputError, LoadError

LEAST_SECONDS_TO_IMPORT = 300
_SECONDS_TO_END, _SECONDS_BETWEEN_LOOKS = 3, 0.003
_GONE = (EOFError, ConnectionError)


class Connection:
    """One end of a socket that carries requests out and responses back."""

    def __init__(self, end: socket.socket) -> None:
        self.socket = end
        end.setblocking(False)
        self._received = bytearray()
        self._poll = select.poll()
        self._poll.register(end, select.POLLIN)

    async def send(self, data: bytes, timeout: float | None = None) -> None:
        """Past the timeout it gives up. No response will then come."""
        with suppress(BlockingIOError):
            data = data[self.socket.send(data) :]
        if data:
            with anyio.move_on_after(timeout):
                await asyncio.get_running_loop().sock_sendall(self.socket, data)

    def quick_response(self) -> Response | None:
        """Wait a moment without the event loop, whose turn takes longer than many a call."""
        return self._read() if self._poll.poll(QUICK_MILLISECONDS) else None

    async def receive(self) -> Response:
        while True:
            await anyio.wait_readable(self.socket)
            if response := self._read():
                return response

    def _read(self) -> Response | None:
        if not (chunk := self.socket.recv(1 << 18)):
            raise EOFError
        self._received += chunk
        if not chunk.endswith(b"\n"):
            return None
        data, self._received = self._received, bytearray()
        return Response(*read_line(data))


class ForkServer:
    def __init__(
        self,
        source: AdapterSource,
        root: Path,
        control: Connection,
        shape: Shape,
        passwords: Sequence[str],
        paired: bool,
    ) -> None:
        self.source = source
        self.paired = paired
        self.passwords = passwords
        self.root = root
        # What the class has, if the server has imported it.
        self.shape = shape
        # Each user_id whose records could not be removed, and why.
        self.leftovers: dict[str, str] = {}
        self._control = control
        self._turn = anyio.Lock()

    async def fork(self, output: Output, watch: Sequence[Any] | None = None) -> "Process":
        """`watch` are the settings of the watch over it."""
        ours, theirs = socket.socketpair()
        with theirs, anyio.CancelScope(shield=True):
            pid = await self._request(
                ServerRequest(watch=watch), theirs.fileno(), *output.descriptors
            )
        return Process(self, pid, Connection(ours), output)

    async def end(self, pid: int) -> int:
        """Kill a process with all that it started, and return its exit status."""
        return await self._request(ServerRequest(pid))

    async def _request(self, request: ServerRequest, *descriptors: int) -> int:
        try:
            async with self._turn:
                socket.send_fds(self._control.socket, [line(request)], descriptors)
                outcome = (await self._control.receive()).value
        except _GONE:
            raise EpisodeError(f"The fork server of {self.source.name} has ended.") from None
        assert isinstance(outcome, int)
        return outcome


class Process:
    def __init__(self, server: ForkServer, pid: int, channel: Connection, output: Output) -> None:
        # False once it is gone, or was left in the middle of a call.
        self.usable = True
        self._server = server
        self.pid: int | None = pid
        self._channel = channel
        self._output = output
        self._has_overflowed = False
        output.on_overflow = self._stop_printing

    async def call(self, request: Request, timeout: float, waited: Callable[[], float]) -> Any:
        """`waited` gives the seconds spent on our own models, which the timeout leaves out."""
        try:
            return await self._call(request, timeout, waited)
        except EpisodeError as error:
            raise EpisodeError(without_passwords(str(error), self._server.passwords)) from None

    async def _call(self, request: Request, timeout: float, waited: Callable[[], float]) -> Any:
        name = request.shown(self._server.source.adapter)
        self.usable = False
        try:
            response = await self._exchange(request, timeout, waited)
        except _GONE:
            await self._ends_within(_SECONDS_TO_END)  # Its watcher passes its exit status on.
            printed = self._output.tail()
            status = await self.end()
            if self._has_overflowed:
                raise EpisodeError(f"{TOO_MUCH}, so it was stopped in {name}.") from None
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

    async def exit(self, timeout: float) -> None:
        """Let it exit as a program does when it has no more requests."""
        assert self.pid
        self.usable = False
        with suppress(OSError):
            self._channel.socket.shutdown(socket.SHUT_WR)
        has_ended = await self._ends_within(timeout)
        printed = self._output.tail() if has_ended else await self._where_it_hangs()
        printed = without_passwords(printed, self._server.passwords)
        status = await self.end()
        name = self._server.source.adapter
        if not has_ended:
            raise EpisodeError(f"The process of {name} did not exit within {timeout:g} s.{printed}")
        if self._has_overflowed:
            raise EpisodeError(f"{TOO_MUCH}, so it was stopped as it exited.")
        if status < 0:  # Its exit handlers may not have run.
            raise EpisodeError(
                f"The process of {name} died as it exited (signal {-status}).{printed}"
            )

    async def end(self) -> int:
        pid, self.pid, self.usable = self.pid, None, False
        status = 0
        if pid is not None:
            with anyio.CancelScope(shield=True), self._channel.socket:
                status = await self._server.end(pid)
        return status

    async def _ends_within(self, seconds: float) -> bool:
        """Only the server could wait for it, and the server must stay free to end it."""
        with anyio.move_on_after(seconds) as waiting, suppress(psutil.NoSuchProcess):
            process = psutil.Process(self.pid)
            while process.status() != psutil.STATUS_ZOMBIE:  # noqa: ASYNC110
                await anyio.sleep(_SECONDS_BETWEEN_LOOKS)
        return not waiting.cancelled_caught

    def _stop_printing(self) -> None:
        self._has_overflowed = True
        if self.pid:
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)

    async def _exchange(
        self, request: Request, timeout: float, waited: Callable[[], float]
    ) -> Response | None:
        deadline = anyio.current_time() - waited() + timeout
        await self._channel.send(line(request), timeout)
        # Paired worlds run side by side, so none may hold up the loop.
        if not self._server.paired and (response := self._channel.quick_response()):
            return response
        while (left := deadline + waited() - anyio.current_time()) > 0:
            with anyio.move_on_after(max(left, 0.05)):
                return await self._channel.receive()
        return None

    async def _where_it_hangs(self) -> str:
        assert self.pid is not None
        os.kill(self.pid, signal.SIGUSR1)
        with anyio.move_on_after(2), suppress(*_GONE):
            await self._channel.receive()
        printed = self._output.tail()
        await self.end()
        return printed


@asynccontextmanager
async def open_fork_server(
    source: AdapterSource, timeout: float, passwords: Sequence[str], *, paired: bool
) -> AsyncIterator[ForkServer]:
    """Its errors may quote a connection string, so `passwords` are masked in them."""
    if not hasattr(os, "fork"):
        raise InputError("Adapters need a system that can fork. On Windows, use WSL.")
    ours, theirs = socket.socketpair()
    with scratch_folder() as root, closing(Output()) as output:
        with theirs:
            server = _spawn(source, theirs, root, output)
        output.on_overflow = lambda: _kill(server)
        control = Connection(ours)
        try:
            try:
                launch = _launch(source, root, paired=paired)
                shape = await _loaded(source, launch, control, output, timeout, passwords)
            except BaseException:
                _kill(server)  # It may still be importing, and it has no world yet.
                raise
            yield ForkServer(source, root.resolve(), control, shape, passwords, paired)
        finally:
            ours.close()
            with anyio.CancelScope(shield=True):
                await anyio.to_thread.run_sync(server.wait)


def _kill(server: subprocess.Popen[bytes]) -> None:
    """Kill a server, and the programs that it can then no longer end."""
    if server.poll() is None:
        with suppress(psutil.Error):
            for program in psutil.Process(server.pid).children(recursive=True):
                with suppress(psutil.Error):
                    program.kill()
        server.kill()


def _spawn(
    source: AdapterSource, control: socket.socket, root: Path, output: Output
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
        stdout=output.descriptors[0],
        stderr=output.descriptors[1],
        pass_fds=[control.fileno()],
        # Ctrl-C must reach the audit alone, which still has records to remove.
        start_new_session=True,
    )


def _launch(source: AdapterSource, root: Path, *, paired: bool) -> Launch:
    if source.bundled or source.url:
        import_path = []
    else:
        import_path = [str(Path.cwd()), *map(str, () if source.python else sys.path)]
    return Launch(
        location=source.location,
        adapter=source.adapter,
        url=source.url,
        bundled=source.bundled,
        config=json.loads(source.config.text),
        hosts=list(source.config.hosts),
        root=str(root),
        import_path=import_path,
        # A service's client is our own code, which starts nothing when it is imported.
        preload=paired or bool(source.url),
        paired=paired,
    )


async def _loaded(
    source: AdapterSource,
    launch: Launch,
    control: Connection,
    output: Output,
    timeout: float,
    passwords: Sequence[str],
) -> Shape:
    seconds = max(timeout, LEAST_SECONDS_TO_IMPORT)
    try:
        with anyio.fail_after(seconds):
            await control.send(line(launch))
            response = await control.receive()
    except TimeoutError:
        response = Response(error=f"Importing it took over {seconds:g} s.{output.tail()}")
    except _GONE:
        why = f"{TOO_MUCH}." if output.has_overflowed else "Importing it ended the process."
        response = Response(error=why + output.tail())
    if response.error:
        why = without_passwords(response.error, passwords)
        raise LoadError(f"Can't load {source.name}. {why}")
    assert isinstance(response.value, list)
    return Shape(*response.value)
