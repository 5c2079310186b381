"""Linux's seccomp user notification: a process waits in certain system calls while we read them.

It is the one way, without root, to see every program that a memory starts, however short-lived and
whatever its language or environment. Audit hooks see only Python, sampling /proc misses what is
quick, inotify doesn't say who wrote, and ptrace stops at every signal and shuts out debuggers.
"""

import ctypes
import errno
import fcntl
import mmap
import os
import struct
import sys
from contextlib import suppress
from typing import NamedTuple

from adb.adapters.process.protocol import UNWATCHED

# Each call's number on x86-64 and on arm64, which lacks the older ones.
_NUMBERS = {
    "write": (1, 64),
    "writev": (20, 66),
    "sendto": (44, 206),
    "sendmsg": (46, 211),
    "sendmmsg": (307, 269),
    "sendfile": (40, 71),
    "splice": (275, 76),
    "connect": (42, 203),
    "bind": (49, 200),
    "listen": (50, 201),
    "execve": (59, 221),
    "execveat": (322, 281),
    "open": (2, None),
    "creat": (85, None),
    "openat": (257, 56),
    "openat2": (437, 437),
    "mmap": (9, 222),
    "rename": (82, None),
    "renameat": (264, 38),
    "renameat2": (316, 276),
    "link": (86, None),
    "linkat": (265, 37),
    "symlink": (88, None),
    "symlinkat": (266, 36),
    "mkdir": (83, None),
    "mkdirat": (258, 34),
    "setxattr": (188, 5),
    "fsync": (74, 82),
    "fdatasync": (75, 83),
}
WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT
# These calls matter only if this argument has one of these bits.
_OPENS = {"open": (1, WRITING), "openat": (2, WRITING)}
_MAPS = {"mmap": (3, mmap.MAP_SHARED)}
_IO_URING_SETUP = 425


class _Machine(NamedTuple):
    audit_arch: int
    seccomp: int
    column: int


_MACHINES = {"x86_64": _Machine(0xC000003E, 317, 0), "aarch64": _Machine(0xC00000B7, 277, 1)}

# From <linux/filter.h>, <linux/seccomp.h> and <linux/prctl.h>.
_LOAD, _IF_EQUAL, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x45, 0x06
_ALLOW, _NOTIFY, _ERRNO = 0x7FFF0000, 0x7FC00000, 0x00050000
_SET_MODE_FILTER, _SPEC_ALLOW, _NEW_LISTENER, _WAIT_KILLABLE = 1, 4, 8, 32
_RECEIVE, _SEND, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082104
_CONTINUE = _SYNC_WAKE_UP = 1
SET_PARENT_DEATH_SIGNAL, _SET_NO_NEW_PRIVS = 1, 38
_NOTIFICATION, _RESPONSE = struct.Struct("QIIiIQ6Q"), struct.Struct("QqiI")


class Call(NamedTuple):
    id: int
    thread: int
    # Empty for a program of another architecture, whose calls have other numbers.
    name: str
    arguments: list[int]


def unsupported() -> str:
    """Return why this system can't be watched, or nothing if it may."""
    system = os.uname()
    if system.sysname != "Linux" or system.machine not in _MACHINES or sys.maxsize < 2**32:
        return "that needs Linux on x86-64 or arm64"
    major, minor = system.release.split(".")[:2]
    if (int(major), int(minor.partition("-")[0])) < (5, 5):
        return "that needs Linux 5.5 or later"
    return ""


def prctl(option: int, value: int) -> None:
    ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


def install_filter(*, reads: bool) -> int:
    """Filter this thread and all that it starts. Return the descriptor that gives their calls."""
    machine = _MACHINES[os.uname().machine]
    code = ctypes.create_string_buffer(_program(machine, _MAPS if reads else _MAPS | _OPENS))
    program = struct.pack("HP", len(code) // 8, ctypes.addressof(code))
    prctl(_SET_NO_NEW_PRIVS, 1)
    syscall = ctypes.CDLL(None, use_errno=True).syscall
    # Since Linux 5.19, a signal need not interrupt a call that we are reading.
    for optional in (_WAIT_KILLABLE, 0):
        numbers = machine.seccomp, _SET_MODE_FILTER, _NEW_LISTENER | _SPEC_ALLOW | optional
        if (listener := syscall(*map(ctypes.c_long, numbers), program)) >= 0:
            return int(listener)
    raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _program(machine: _Machine, conditions: dict[str, tuple[int, int]]) -> bytes:
    """Each instruction is an operation, how many to skip if true and if false, and an operand."""
    allow, notify = (_RETURN, 0, 0, _ALLOW), (_RETURN, 0, 0, _NOTIFY)
    code = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, machine.audit_arch), notify, (_LOAD, 0, 0, 0)]
    # io_uring would bypass the filter. Programs do without it, since Docker refuses it too.
    code += [(_IF_EQUAL, 0, 1, _IO_URING_SETUP), (_RETURN, 0, 0, _ERRNO | errno.ENOSYS)]
    for number, name in _names(machine).items():
        then = [notify]
        if name in conditions:
            argument, bits = conditions[name]
            then = [(_LOAD, 0, 0, 16 + 8 * argument), (_IF_ANY_BIT, 0, 1, bits), notify, allow]
        elif name == "sendto":
            then = [(_LOAD, 0, 0, 16 + 8 * 3), (_IF_EQUAL, 1, 0, UNWATCHED), notify, allow]
        code += [(_IF_EQUAL, 0, len(then), number), *then]
    return b"".join(struct.pack("HBBI", *each) for each in [*code, allow])


def _names(machine: _Machine) -> dict[int, str]:
    return {number: name for name, each in _NUMBERS.items() if (number := each[machine.column])}


class Listener:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._machine = _MACHINES[os.uname().machine]
        self._names = _names(self._machine)
        with suppress(OSError):  # Since Linux 6.6, the two sides can take turns on one core.
            fcntl.ioctl(descriptor, _SET_FLAGS, _SYNC_WAKE_UP)

    def receive(self) -> Call | None:
        """Wait for a call. Return None if it was interrupted, or if no process is left."""
        try:
            fcntl.ioctl(self._descriptor, _RECEIVE, found := bytearray(_NOTIFICATION.size))
        except (FileNotFoundError, InterruptedError):
            return None
        id, thread, _, number, arch, _, *arguments = _NOTIFICATION.unpack(found)
        name = self._names[number] if arch == self._machine.audit_arch else ""
        return Call(id, thread, name, arguments)

    def resume(self, call: Call, *, skip: bool) -> None:
        """A call that is skipped returns 0."""
        response = _RESPONSE.pack(call.id, 0, 0, 0 if skip else _CONTINUE)
        with suppress(FileNotFoundError):  # Its process was killed.
            fcntl.ioctl(self._descriptor, _SEND, response)
