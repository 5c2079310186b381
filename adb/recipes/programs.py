"""Running an application or one of its servers, in a folder of its own."""

import glob
import os
import pwd
import shutil
import signal
import socket
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import anyio
import httpx
import psutil

from adb.adapters.offline import environment
from adb.adapters.process.watch import KILL_ALL
from adb.adapters.traffic import Watch
from adb.errors import LoadError
from adb.recipes.schema import Program
from adb.recipes.sending import Passwords
from adb.recipes.values import Values, as_text, fill, fill_path, fill_text

# Any other variable could point a program at the user's real data or accounts.
_INHERITED = ("LANG", "LC_ALL", "LC_CTYPE", "TZ", "LD_LIBRARY_PATH")
_SECONDS_TO_STOP = 30
_PAUSE = 0.05
_END_OF_LOG_BYTES, _END_OF_LOG_LINES = 4000, 25
# It reads from a pipe that only we hold, so it acts when we die, however that happens.
_GUARD = 'read -r _; kill -s "$0" -- "$1"'


def free_ports(count: int) -> list[int]:
    listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [each.getsockname()[1] for each in listeners]
    for each in listeners:
        each.close()
    return ports


class Running:
    """One program, over all its restarts. Under `root` lie its data, its home and its console."""

    def __init__(
        self,
        name: str,
        program: Program,
        root: Path,
        values: Values,
        passwords: Passwords,
        path: Sequence[str] = (),
        watch: Watch | None = None,
    ) -> None:
        self.name = name
        self.folder, self.home, self.console = root / "data", root / "home", root / "console"
        self._root = root
        self._program = program
        self._values = values
        self._passwords = passwords
        self._watch = watch
        self._process: subprocess.Popen[bytes] | None = None
        self._guard: subprocess.Popen[bytes] | None = None
        further = [fill_text(each, values) for each in program.path]
        found = [folder for each in further for folder in sorted(glob.glob(each))[::-1]]  # noqa: PTH207
        self._path = os.pathsep.join([*path, os.environ.get("PATH", os.defpath), *found])
        self._account: dict[str, Any] = {}
        if program.unprivileged and os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            self._account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}

    @property
    def is_running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    async def prepare(self) -> None:
        """Make its folders and files, and run the commands that come before its first start."""
        self.folder.mkdir()
        self.home.mkdir()
        self.console.touch()
        for name, content in self._program.files.items():
            file = self.folder / name
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(as_text(fill(content, self._values)), encoding="utf-8")
        if self._account:
            for each in (self._root, *self._root.rglob("*")):
                os.chown(each, self._account["user"], self._account["group"])
        if self._program.check:
            await self._choose_installation(self._program.check)
        for command in self._program.prepare:
            if status := await self._run(command):
                raise self._failure(f"{command[0]} ended with status {status}.")

    async def start(self) -> None:
        await self.stop(kill=True)
        words = self._words(self._program.command)
        self._process = self._spawn(self._watch.command(words) if self._watch else words)
        number, target = self._fatal_signal(self._process.pid)
        self._guard = subprocess.Popen(  # noqa: ASYNC220
            ["/bin/sh", "-c", _GUARD, number.name.removeprefix("SIG"), str(target)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        with anyio.move_on_after(self._program.start_seconds):
            while self.is_running:
                if await self._is_ready():
                    return
                await anyio.sleep(_PAUSE)
            advice = " It must stay in the foreground." if self._process.returncode == 0 else ""
            status = self._process.returncode
            raise self._failure(f"It ended with status {status} before it was ready.{advice}")
        seconds = self._program.start_seconds
        raise self._failure(
            f"It was not ready in {seconds:g} s. Check `ready` and `start_seconds`."
        )

    async def stop(self, *, kill: bool) -> bool:
        """End it with all that it started. Return whether it ended in the way that was asked."""
        if not (process := self._process):
            return True
        ended = True
        with anyio.CancelScope(shield=True):
            family = self._family()
            if self.is_running and not kill:
                process.send_signal(signal.Signals[self._program.stop])
                ended = await _ends(process, _SECONDS_TO_STOP)
            if self.is_running:
                number, target = self._fatal_signal(process.pid)
                os.kill(target, number)
                await _ends(process, _SECONDS_TO_STOP)
            for each in family:
                with suppress(psutil.Error):
                    each.kill()
            process.wait()
            if self._guard:
                with self._guard:
                    self._guard.kill()
            self._process = self._guard = None
        return ended

    def cpu_seconds(self) -> float:
        seconds = 0.0
        for each in self._family():
            with suppress(psutil.Error):
                seconds += sum(each.cpu_times()[:2])
        return seconds

    def end_of_log(self) -> str:
        with self.console.open("rb") as file:
            file.seek(max(0, self.console.stat().st_size - _END_OF_LOG_BYTES))
            lines = file.read().decode(errors="replace").strip().splitlines()
        if not lines:
            return "It printed nothing."
        return self._passwords.hide("\n".join(["Its log ends:", *lines[-_END_OF_LOG_LINES:]]))

    async def _choose_installation(self, check: Sequence[object]) -> None:
        name, path = fill_text(self._program.command[0], self._values), self._path
        for folder in path.split(os.pathsep):
            if found := shutil.which(name, path=folder):
                self._path = os.pathsep.join([_real_folder(found), path])
                with suppress(LoadError):
                    if await self._run(check) == 0:
                        return
        whom = " as nobody" if self._account else ""
        raise self._missing(f"No {name} on PATH passes the recipe's `check`{whom}.")

    def _missing(self, what: str) -> LoadError:
        if self._program.get_with:
            return LoadError(
                f"{what} Install it with: {fill_text(self._program.get_with, self._values)}"
            )
        return LoadError(f"{what} Install it, or put its folder on PATH.")

    def _fatal_signal(self, pid: int) -> tuple[signal.Signals, int]:
        """The watcher also ends programs that have left the process group."""
        return (KILL_ALL, pid) if self._watch else (signal.SIGKILL, -pid)

    def _family(self) -> list[psutil.Process]:
        if self._process and self.is_running:
            with suppress(psutil.Error):
                head = psutil.Process(self._process.pid)
                return [head, *head.children(recursive=True)]
        return []

    async def _is_ready(self) -> bool:
        ready, port = self._program.ready, self._values["port"]
        if isinstance(ready, list):
            return await self._run(ready) == 0
        try:
            await (await anyio.connect_tcp("127.0.0.1", port)).aclose()
            if ready is None:
                return True
            method, path = ready.split()
            async with httpx.AsyncClient(trust_env=False, verify=False) as client:  # Plain HTTP.
                url = f"http://127.0.0.1:{port}{fill_path(path, self._values)}"
                return (await client.request(method, url)).is_success
        except (OSError, httpx.HTTPError):
            return False

    async def _run(self, command: Sequence[object]) -> int:
        process = self._spawn(self._words(command))
        try:
            await _ends(process, self._program.start_seconds)
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        return process.returncode

    def _words(self, command: Sequence[object]) -> list[str]:
        name, *arguments = (fill_text(each, self._values) for each in command)
        if not (found := shutil.which(name, path=self._path)):
            raise self._missing(f"{self.name} needs the program {name}, which is missing.")
        return [str(Path(found).absolute()), *arguments]

    def _spawn(self, words: Sequence[str]) -> subprocess.Popen[bytes]:
        inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        temporary = self._watch.temporary if self._watch else self.home
        env = environment(inherited, bundled=True)
        env |= {"PATH": self._path, "HOME": str(self.home), "TMPDIR": str(temporary)}
        env |= {"PYTHONUNBUFFERED": "1"}
        env |= {name: fill_text(each, self._values) for name, each in self._program.env.items()}
        try:
            with self.console.open("ab") as console:
                return subprocess.Popen(
                    words,
                    cwd=self.folder,
                    env=env,
                    stdin=subprocess.DEVNULL,
                    stdout=console,
                    stderr=console,
                    start_new_session=True,
                    **self._account,
                )
        except (OSError, ValueError) as error:
            raise LoadError(f"{self.name} could not be started: {error}") from None

    def _failure(self, what: str) -> LoadError:
        return LoadError(f"{self.name} did not start. {what} {self.end_of_log()}")


def _real_folder(program: str) -> str:
    return str(Path(program).resolve().parent)


async def _ends(process: subprocess.Popen[bytes], seconds: float) -> bool:
    with anyio.move_on_after(seconds):
        while process.poll() is None:  # noqa: ASYNC110
            await anyio.sleep(0.01)
    return process.poll() is not None
