"""The programs that a process has started. They can be followed only on Linux."""

import os
import signal
import sys
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

_PR_SET_CHILD_SUBREAPER = 36
_IS_LINUX = sys.platform == "linux"


def adopt_orphans() -> None:
    """Become the parent of each descendant whose own parent ends, so that no daemon escapes."""
    if _IS_LINUX:
        with suppress(ImportError):  # Python can be built without it.
            import ctypes

            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def children_of(pid: int) -> list[int]:
    if not _IS_LINUX:
        return []
    if Path("/proc/thread-self/children").exists():
        listed = (read_proc(f"{pid}/task/{task}/children") for task in tasks_of(pid))
        return [int(child) for children in listed for child in children.split()]
    everyone = (int(each.name) for each in Path("/proc").glob("[0-9]*"))
    return [each for each in everyone if status_of(each)[1:2] == [str(pid)]]


def descendants_of(pid: int, without: Collection[int] = ()) -> Iterator[int]:
    """Yield those that still run, leaving out `without` and all that those started."""
    for child in children_of(pid):
        if child not in without and is_alive(child):
            yield child
            yield from descendants_of(child, without)


def kill_children(spared: Collection[int] = ()) -> None:
    """Kill and reap this process's children, and those that it adopts as they die."""
    spared = set(spared)
    while doomed := set(children_of(os.getpid())) - spared:
        for pid in doomed:
            try:
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)
            except OSError:  # It runs as another user, or another thread has reaped it.
                spared.add(pid)


def is_alive(pid: int) -> bool:
    return status_of(pid)[:1] not in ([], ["Z"], ["X"])


def is_running(task: int) -> bool:
    """Whether a thread is on a processor, ready for one, or waiting for a disk."""
    return status_of(task)[:1] in (["R"], ["D"])


def tasks_of(pid: int) -> list[int]:
    try:
        return [int(each.name) for each in os.scandir(f"/proc/{pid}/task")]
    except OSError:
        return []


def status_of(task: int) -> list[str]:
    """Return the fields after the name in its `stat` file: its state, its parent and so on."""
    return read_proc(f"{task}/task/{task}/stat").rpartition(")")[2].split()


def read_proc(name: str) -> str:
    """Return a file under /proc, which is empty once its process has ended."""
    try:
        with open(f"/proc/{name}", "rb", buffering=0) as file:  # noqa: PTH123  # Every look reads many.
            return file.read().decode(errors="replace")
    except OSError:
        return ""
