"""What each system call of a memory's processes says of the files and destinations they use."""

# Paths stay strings here, since a process waits while this runs.
# ruff: noqa: PTH110, PTH115, PTH116, PTH118, PTH119, PTH120, PTH123, PTH208

import os
import re
import socket
import stat
import struct
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Literal, NamedTuple

from adb.adapters.process.watch_events import (
    BY_PROGRAM,
    Event,
    EventKind,
    Journal,
    Settings,
    address_of,
    server_of,
)
from adb.adapters.process.watch_kernel import WRITING, Call

# The system's own name and user look-ups. They store nothing.
_LOOKUP = re.compile(r":53$|/nscd/socket$|/io\.systemd\.(?!Journal)|/sss/pipes/nss$")
_SYNCS = ("fsync", "fdatasync")
_AT_FDCWD = -100
_PAGE = 4096
# A send of this size may be taken only in part, and its rest then be offered again.
_LARGE_SEND, _SHORTEST_REST = 16_384, 16
# For each call that names a path: what it makes there, and the arguments with folder and path.
_PATHS: dict[str, tuple[EventKind, int | None, int]] = {
    "open": ("file", None, 0),
    "creat": ("file", None, 0),
    "openat": ("file", 0, 1),
    "openat2": ("file", 0, 1),
    "setxattr": ("file", None, 0),
    "link": ("file", None, 1),
    "linkat": ("file", 2, 3),
    "rename": ("moved", None, 1),
    "renameat": ("moved", 2, 3),
    "renameat2": ("moved", 2, 3),
    "mkdir": ("name", None, 0),
    "mkdirat": ("name", 0, 1),
    "symlink": ("name", None, 1),
    "symlinkat": ("name", 1, 2),
}


class _Target(NamedTuple):
    kind: Literal["server", "program"]
    name: str


class _Thread:
    """A thread that waits in a call, as /proc shows it."""

    def __init__(self, id: int) -> None:
        self.id = id
        self.folder = f"/proc/{id}"

    def link(self, descriptor: int) -> str:
        """Return a descriptor's path, or a name such as `socket:[123]`."""
        descriptor = _signed(descriptor)
        return os.readlink(
            self.folder + ("/cwd" if descriptor == _AT_FDCWD else f"/fd/{descriptor}")
        )

    def flags(self, descriptor: int) -> int:
        with open(f"{self.folder}/fdinfo/{_signed(descriptor)}", "rb") as file:
            return int(file.read().split()[3], 8)

    def is_tcp(self, descriptor: int) -> bool:
        return b"TCP" in os.getxattr(
            f"{self.folder}/fd/{_signed(descriptor)}", "system.sockprotoname"
        )

    def read(self, address: int, size: int) -> bytes:
        if not (address and size):
            return b""
        memory = os.open(f"{self.folder}/mem", os.O_RDONLY)
        try:
            return os.pread(memory, size, address)
        finally:
            os.close(memory)

    def string(self, address: int) -> bytes:
        found = b""
        while (page := self.read(address + len(found), _PAGE)) and b"\0" not in page:
            found += page
        return found + page.partition(b"\0")[0]

    def strings(self, address: int) -> Iterator[bytes]:
        while pointer := int.from_bytes(self.read(address, 8), "little"):
            yield self.string(pointer)
            address += 8

    def gathered(self, address: int, count: int) -> bytes:
        pieces = struct.iter_unpack("QQ", self.read(address, 16 * count))
        return b"".join(self.read(*each) for each in pieces)

    def path(self, folder: int, address: int) -> str:
        path = os.fsdecode(self.string(address))
        return path if path.startswith("/") else os.path.join(self.link(folder), path)

    def socket_address(self, address: int, size: int) -> str:
        """Return nothing for no address, or for one of the kernel's own."""
        raw = self.read(address, size & 0xFFFFFFFF)
        family = int.from_bytes(raw[:2], "little")
        if family in (socket.AF_INET, socket.AF_INET6):
            host = socket.inet_ntop(family, raw[4:8] if family == socket.AF_INET else raw[8:24])
            return address_of((host, int.from_bytes(raw[2:4], "big")))
        if family != socket.AF_UNIX:
            return ""
        if raw[2:3] == b"\0":
            return address_of(raw[2:].rstrip(b"\0"))
        path = os.fsdecode(raw[2:].partition(b"\0")[0])
        return os.path.realpath(os.path.join(self.link(_AT_FDCWD), path))

    def program(self) -> str:
        with open(f"{self.folder}/cmdline", "rb") as file:
            return _program(file.read().partition(b"\0")[0].partition(b" ")[0].rstrip(b":"))


class Calls:
    """It turns calls into events. Streams are known by their links, such as `pipe:[123]`."""

    def __init__(
        self, settings: Settings, journal: Journal, memory: int, own_pipes: Collection[int]
    ) -> None:
        self._settings = settings
        self._journal = journal
        self._memory = memory
        self._own_pipes = own_pipes
        self._environment = {b"=".join(each) for each in os.environb.items()}
        # The address that each socket was connected to, and where each stream leads.
        self._peers: dict[str, str] = {}
        self._targets: dict[str, _Target | None] = {}
        # The tree's own servers, by socket until its address is known. None is the memory itself.
        self._bound: dict[str, tuple[str, _Target | None]] = {}
        self._own: dict[str, _Target | None] = {}
        self._large: dict[str, bytes] = {}
        self._resent: set[str] = set()

    def inherit(self) -> None:
        """Note what this process has open, since the memory has the same."""
        us, read_here = _Thread(os.getpid()), []
        for descriptor in set(map(int, os.listdir("/proc/self/fd"))) - {0, 1, 2, *self._own_pipes}:
            with suppress(OSError):
                link = us.link(descriptor)
                if link.startswith("socket:"):
                    with socket.socket(fileno=os.dup(descriptor)) as found:
                        self._peers[link] = address_of(found.getpeername())
                elif not us.flags(descriptor) & WRITING:
                    read_here.append(link)
                elif link.startswith("pipe:"):
                    self._targets[link] = _Target("server", "a program that it started at import")
                else:
                    self._journal.note(Event("mapped", link))
        for link in read_here:
            self._targets.pop(link, None)

    def see(self, call: Call) -> None:
        try:
            self._see(_Thread(call.thread), call.name, call.arguments)
        except PermissionError:
            self._journal.note(
                Event("unwatched", "the system won't let us read one of its processes")
            )
        except (OSError, ValueError, OverflowError, struct.error):
            pass  # The process has ended, or the call will fail on these arguments too.

    def is_needless(self, call: Call) -> bool:
        """Waiting for the disk is most of a write's time, and serves no file that we remove."""
        if call.name not in _SYNCS:
            return False
        try:
            path = _Thread(call.thread).link(call.arguments[0])
        except OSError:
            return False
        # A temporary file may be about to replace one that stays.
        is_temporary = path.startswith(os.path.dirname(self._settings.path))
        return path.startswith(f"{self._settings.scratch}/") and not is_temporary

    def _see(self, thread: _Thread, name: str, arguments: list[int]) -> None:
        first, second, third, *_ = arguments
        match name:
            case "write" | "writev" | "sendto" | "sendmsg" | "sendmmsg":
                self._send(thread, name, arguments)
            case "sendfile" | "splice":
                link = thread.link(first if name == "sendfile" else third)
                if (target := self._target(link)) and target.kind == "server":
                    why = b"it was sent straight from a file"
                    self._journal.note(Event("unreadable", target.name, data=why))
            case "connect":
                self._connect(thread, first, thread.socket_address(second, third))
            case "bind" | "listen":
                if name == "bind" and self._is_contested(thread.socket_address(second, third)):
                    self._journal.note(Event("left"))
                target = None if self._is_memory(thread) else _Target("program", thread.program())
                self._bound[thread.link(first)] = f"{thread.folder}/fd/{_signed(first)}", target
            case "execve":
                self._start(thread, thread.path(_AT_FDCWD, first), second, third)
            case "execveat":
                self._start(thread, thread.path(first, second).rstrip("/"), third, arguments[3])
            case "mmap":
                if thread.flags(arguments[4]) & os.O_RDWR:
                    self._journal.note(Event("mapped", thread.link(arguments[4])))
            case "":
                self._journal.note(Event("unwatched", f"{thread.program()} is a 32-bit one"))
            case _ if name in _PATHS:
                self._name_path(thread, name, arguments)

    def _is_contested(self, address: str) -> bool:
        """Whether two copies of the memory might both want to bind this address."""
        is_own = address.endswith(":0") or address.startswith(f"{self._settings.scratch}/")
        return bool(address) and not is_own

    def _is_memory(self, thread: _Thread) -> bool:
        return os.path.exists(f"/proc/{self._memory}/task/{thread.id}")

    def _connect(self, thread: _Thread, descriptor: int, address: str) -> None:
        self._peers[link := thread.link(descriptor)] = address
        self._targets.pop(link, None)
        target = self._target_at(address)
        if not target or target.kind != "server":
            return
        # A connection by UDP may only look up a route, and other programs probe Unix sockets.
        if thread.is_tcp(descriptor) or (address.startswith("/") and self._is_memory(thread)):
            self._journal.note(Event("tried", address))

    def _name_path(self, thread: _Thread, name: str, arguments: list[int]) -> None:
        kind, folder, path = _PATHS[name]
        if name.startswith("open"):
            flags = arguments[path + 1]
            if name == "openat2":
                flags = int.from_bytes(thread.read(flags, 8), "little")
            if not flags & WRITING:
                if not self._settings.reads:
                    return
                kind = "read"
        found = thread.path(_AT_FDCWD if folder is None else arguments[folder], arguments[path])
        if not (kind == "name" and os.path.lexists(found)):
            self._journal.note(Event(kind, found, "" if self._is_memory(thread) else BY_PROGRAM))

    def _start(self, thread: _Thread, path: str, arguments: int, environment: int) -> None:
        if not os.path.exists(path):  # Each folder of PATH is tried in turn.
            return
        target = _Target("program", _program(os.fsencode(path)))
        settings = [each for each in thread.strings(environment) if each not in self._environment]
        given = b"\n".join([b" ".join(thread.strings(arguments)), *settings])
        self._journal.record(Event("program", target.name, data=given))
        for descriptor in map(int, os.listdir(f"{thread.folder}/fd")):
            link = thread.link(descriptor)
            if link.startswith("pipe:") and not thread.flags(descriptor) & (WRITING | os.O_CLOEXEC):
                self._targets[link] = target

    def _send(self, thread: _Thread, name: str, arguments: list[int]) -> None:
        descriptor, address, size, _, to, to_size = arguments
        link = thread.link(descriptor)
        if name in ("sendmsg", "sendmmsg"):
            for number in range(min(size & 0xFFFF, 1024) if name == "sendmmsg" else 1):
                header = thread.read(address + 64 * number, 32)
                to, to_size, pieces, count = struct.unpack("QIQQ", header)
                if target := self._target(link, thread.socket_address(to, to_size)):
                    self._record(link, target, thread.gathered(pieces, count))
        elif target := self._target(
            link, thread.socket_address(to, to_size) if name == "sendto" else ""
        ):
            read = thread.gathered if name == "writev" else thread.read
            self._record(link, target, read(address, size))

    def _record(self, link: str, target: _Target, data: bytes) -> None:
        before = self._large.pop(link, b"")
        is_rest = len(data) >= _SHORTEST_REST and before.endswith(data)
        if is_rest and (len(data) < len(before) or link in self._resent):
            self._resent.add(link)
            self._large[link] = data
            return
        self._resent.discard(link)
        if len(data) >= _LARGE_SEND:
            self._large[link] = data
        self._journal.record(Event(target.kind, target.name, link, data))

    def _target(self, link: str, address: str = "") -> _Target | None:
        """Return where data goes, unless that is a file, the memory itself or a server of ours."""
        if address:
            return self._target_at(address)
        if link not in self._targets:
            if link.startswith("/"):
                is_pipe = os.path.exists(link) and stat.S_ISFIFO(os.stat(link).st_mode)
                self._targets[link] = _Target("server", link) if is_pipe else None
            else:
                self._targets[link] = self._target_at(self._peers.get(link, ""))
        return self._targets[link]

    def _target_at(self, address: str) -> _Target | None:
        server = server_of(address)
        if not address or server in self._settings.ignored or _LOOKUP.search(address):
            return None
        if self._bound:
            self._find_own_servers()
        return self._own.get(server, _Target("server", address))

    def _find_own_servers(self) -> None:
        """Ask the kernel, since a bind may fail, or leave the port for the kernel to choose."""
        listening = dict(_listening())
        for link, (descriptor, target) in list(self._bound.items()):
            if link in listening:
                self._own[listening[link]] = target
                self._journal.note(Event("listening", listening[link]))
            if link in listening or link in self._peers or not _still_is(descriptor, link):
                del self._bound[link]


def _listening() -> Iterator[tuple[str, str]]:
    """Give each socket of the machine that waits for data, with its port or path."""
    for table, waiting in (("tcp", "0A"), ("tcp6", "0A"), ("udp", "07"), ("udp6", "07")):
        for row in _rows(table):
            if row[3] == waiting:
                yield f"socket:[{row[9]}]", str(int(row[1].rpartition(":")[2], 16))
    for row in _rows("unix"):
        if len(row) > 7:
            path = row[7] if row[7].startswith("@") else os.path.realpath(row[7])
            yield f"socket:[{row[6]}]", server_of(path)


def _rows(table: str) -> list[list[str]]:
    with suppress(FileNotFoundError), open(f"/proc/net/{table}", errors="surrogateescape") as file:
        return [line.split() for line in file][1:]
    return []


def _still_is(descriptor: str, link: str) -> bool:
    with suppress(OSError):
        return os.readlink(descriptor) == link
    return False


def _program(path: bytes) -> str:
    return f"the program {os.path.basename(path).decode(errors='replace')}"


def _signed(argument: int) -> int:
    """A C int, from the register that held it."""
    return ((argument & 0xFFFFFFFF) ^ 0x80000000) - 0x80000000
