"""Inside a world's process: which files it writes, and which servers and programs it uses.

An audit hook sees all that Python code does. Native code is seen by sampling the open descriptors,
and other programs by the paths on their command lines and, from outside, by psutil.
"""

import fcntl
import os
import re
import socket
import stat
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, urlsplit

from adb.adapters.process.protocol import Event, EventKind, line

_WRITING = os.O_WRONLY | os.O_RDWR
_WORD = re.compile(r"""[^\s'"<>|;&(),=\[\]]+""")
_SECONDS_BETWEEN_SAMPLES = 0.002


class Watcher:
    """It appends what it sees to a file, so that a forked child's events arrive too."""

    def __init__(self, events: str) -> None:
        self.busy = threading.Event()
        self._file = os.open(events, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        self._noted: set[tuple[str, str]] = set()
        self._sampled: set[tuple[int, int]] = set()
        handlers = {
            "open": self._opened,
            "os.mkdir": self._made_folder,
            "os.rename": self._moved,
            "os.link": self._moved,
            "sqlite3.connect": self._opened_database,
            "socket.connect": self._connected,
            "socket.sendto": self._connected,
            "subprocess.Popen": self._started,
            "os.posix_spawn": lambda path, arguments, env: self._started(
                path, arguments, None, env
            ),
            "os.exec": lambda path, arguments, env: self._started(path, arguments, None, env),
            "os.system": lambda command: self._started("sh", [command], None, None),
        }

        def hook(event: str, arguments: tuple[Any, ...]) -> None:
            if event in handlers:
                with suppress(OSError, TypeError, ValueError):  # The call itself will say so.
                    handlers[event](*arguments)  # type: ignore[operator]

        sys.addaudithook(hook)
        threading.Thread(target=self._keep_sampling, daemon=True).start()

    def _keep_sampling(self) -> None:
        while self.busy.wait():
            time.sleep(_SECONDS_BETWEEN_SAMPLES)
            self.sample()

    def sample(self) -> None:
        for descriptor in map(int, os.listdir("/dev/fd")):  # noqa: PTH208
            with suppress(OSError):  # It has been closed since.
                found = os.fstat(descriptor)
                if (key := (found.st_dev, found.st_ino)) in self._sampled:
                    continue
                if stat.S_ISSOCK(found.st_mode):
                    self._sample_socket(descriptor)
                    self._sampled.add(key)
                elif (
                    stat.S_ISREG(found.st_mode)
                    and fcntl.fcntl(descriptor, fcntl.F_GETFL) & _WRITING
                ):
                    # Not remembered, as a later file may be given the same inode.
                    self._note("file", os.readlink(f"/dev/fd/{descriptor}"))  # noqa: PTH115

    def _sample_socket(self, descriptor: int) -> None:
        blocking = os.get_blocking(descriptor)
        found = socket.socket(fileno=descriptor)
        try:
            if socket.getdefaulttimeout() is not None:  # Wrapping it has then changed this.
                os.set_blocking(descriptor, blocking)
            if found.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
                self._note("listening", address_of(found.getsockname()))
            elif found.family in (socket.AF_INET, socket.AF_INET6, socket.AF_UNIX):
                self._note(
                    "connection", address_of(found.getpeername()), address_of(found.getsockname())
                )
        finally:
            found.detach()

    def _opened(self, path: Any, mode: object, flags: int) -> None:
        if flags & _WRITING and not isinstance(path, int):
            self._note_path("file", path)

    def _made_folder(self, path: Any, *_: object) -> None:
        self._note_path("guess" if os.path.exists(path) else "folder", path)  # noqa: PTH110

    def _moved(self, source: Any, destination: Any, *_: object) -> None:
        self._note_path("folder" if os.path.isdir(source) else "file", destination)  # noqa: PTH112

    def _opened_database(self, database: Any) -> None:
        name = os.fsdecode(database)
        if name not in ("", ":memory:") and "mode=ro" not in name:
            self._note_path(
                "file", unquote(urlsplit(name).path) if name.startswith("file:") else name
            )

    def _connected(self, _: object, address: object) -> None:
        self._note("connection", address_of(address))

    def _started(self, program: Any, arguments: Any, folder: Any, environment: Any) -> None:
        """Its own writes can't be seen, so whatever it was pointed at is worth a look."""
        self._note("program", os.path.basename(os.fsdecode(program)))  # noqa: PTH119
        for path in _paths_given(arguments, environment):
            self._note_path("guess", os.path.join(os.fsdecode(folder or ""), path))  # noqa: PTH118
        if folder:
            self._note_path("guess", folder)

    def _note_path(self, kind: EventKind, path: Any) -> None:
        self._note(kind, os.path.abspath(os.fsdecode(path)))  # noqa: PTH100

    def _note(self, kind: EventKind, value: str, local: str = "") -> None:
        if value and (kind, value) not in self._noted:
            self._noted.add((kind, value))
            os.write(self._file, line(Event(kind, value, local)))


def has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def _paths_given(arguments: Any, environment: Any) -> Iterator[str]:
    for argument in [arguments] if isinstance(arguments, str | bytes) else arguments:
        whole = os.path.expandvars(os.fsdecode(argument))
        yield from (word for word in [whole, *_WORD.findall(whole)[:100]] if len(word) < 1000)
    for name, value in (os.environ if environment is None else environment).items():
        value = os.fsdecode(value)
        if (
            value.startswith("/")
            and ":" not in value
            and os.fsdecode(name) not in ("PWD", "OLDPWD")
        ):
            yield value


def address_of(address: Any) -> str:
    if isinstance(address, tuple):
        return ":".join(map(str, address[:2]))
    return os.fsdecode(address).replace("\0", "@")
