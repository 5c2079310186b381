"""Inside an adapter's process: tell the programs that are at work from those that only wait."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from adb.adapters.process.family import descendants_of, is_running, read_proc, tasks_of

_TCP_LISTEN, _UNIX_ACCEPTS = "0A", "00010000"
# The system calls that can wait for a time, by number, each with the argument that holds it: the
# two sleeps, futex, and the kinds of select, poll and epoll_wait.
_TIME_LIMITS = {
    "x86_64": {35: 0, 230: 2, 202: 3, 23: 4, 270: 4, 7: 2, 271: 2, 232: 3, 281: 3, 441: 3},
    "aarch64": {101: 0, 115: 2, 98: 3, 72: 4, 73: 2, 22: 3, 441: 3},
}
# A null pointer, and -1 as an int and as a long.
_NO_LIMIT = (0, 2**32 - 1, 2**64 - 1)


class Programs:
    """Those under the process `top`. It sees them only on Linux."""

    def __init__(self, top: int) -> None:
        self._top = top
        # Those that an import or a constructor started, and the ones that no call has followed.
        self._standing: set[int] = set()
        self._new: set[int] = set()
        # Those that have been seen to wait for a request.
        self._servers: set[int] = set()

    @contextmanager
    def starting_up(self) -> Iterator[None]:
        before = set(self._all())
        try:
            yield
        finally:
            self._new |= set(self._all()) - before
            self._standing |= self._new

    def note_call(self) -> None:
        """A worker that is given a job at once might never be seen idle again."""
        self._servers.update(filter(_waits_for_requests, self._new))
        self._new.clear()

    def busy(self) -> Iterator[str]:
        """Name those at work. One that a call started is a job, unless it serves others."""
        if not (programs := self._all()):
            return
        jobs = set(descendants_of(self._top, without=self._standing))
        for pid in programs:
            tasks = tasks_of(pid)
            if any(map(is_running, tasks)):
                is_busy = True
            elif _waits_for_requests(pid):
                self._servers.add(pid)
                is_busy = pid in jobs and any(map(_has_time_limit, tasks)) and not _serves(pid)
            else:
                is_busy = pid in jobs or pid in self._servers or _is_fed(pid)
            if is_busy:
                yield f"the program {read_proc(f'{pid}/comm').strip()}"

    def sleepers(self) -> set[tuple[int, str]]:
        """Return the servers' threads that will wake unasked, each with how often it has slept."""
        tasks = (task for pid in self._all() if pid in self._servers for task in tasks_of(pid))
        return {(task, _sleeps_of(task)) for task in tasks if _has_time_limit(task)}

    def _all(self) -> list[int]:
        return [each for each in descendants_of(self._top) if each != os.getpid()]


def _waits_for_requests(pid: int) -> bool:
    """Whether a program listens on a socket, waits for input, or waits for one that does."""
    # The kernel's function in which it sleeps. Its name varies a little between versions.
    waits_in = read_proc(f"{pid}/wchan")
    if any(word in waits_in for word in ("pipe", "futex", "unix", "accept", "do_wait")):
        return True
    return "nanosleep" not in waits_in and _serves(pid)


def _serves(pid: int) -> bool:
    return _is_fed(pid) or not _listening_sockets().isdisjoint(_opened_by(pid).values())


def _is_fed(pid: int) -> bool:
    """Whether the memory can write to its standard input."""
    stdin = _opened_by(pid).get("0", "")
    return stdin.startswith("socket:") or (
        stdin.startswith("pipe:") and stdin in _opened_by(os.getpid()).values()
    )


def _has_time_limit(task: int) -> bool:
    number, *arguments = read_proc(f"{task}/task/{task}/syscall").split() or [""]
    limits = _TIME_LIMITS.get(os.uname().machine, {})
    if not number.isdigit() or int(number) not in limits:
        return False
    return int(arguments[limits[int(number)]], 16) not in _NO_LIMIT


def _sleeps_of(task: int) -> str:
    status = read_proc(f"{task}/task/{task}/status")
    return status.partition("\nvoluntary_ctxt_switches:")[2].partition("\n")[0]


def _opened_by(pid: int) -> dict[str, str]:
    opened = {}
    with suppress(OSError):
        for descriptor in Path(f"/proc/{pid}/fd").iterdir():
            with suppress(OSError):
                opened[descriptor.name] = str(descriptor.readlink())
    return opened


def _listening_sockets() -> set[str]:
    def rows(table: str) -> list[list[str]]:
        return [each.split() for each in read_proc(f"net/{table}").splitlines()[1:]]

    inodes = [row[9] for row in (*rows("tcp"), *rows("tcp6")) if row[3] == _TCP_LISTEN]
    inodes += [row[6] for row in rows("unix") if row[3] == _UNIX_ACCEPTS]
    return {f"socket:[{inode}]" for inode in inodes}
