"""The watcher: a process that stays above a memory, and sees what it and its programs do.

It must be their ancestor, as most systems let nobody else read a process's memory without root.
`python -m` this module, with settings and a command, to watch any program.
"""

import faulthandler
import json
import os
import queue
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn
from urllib.parse import unquote, urlsplit

from adb.adapters.process import watch_kernel as kernel
from adb.adapters.process.family import (
    adopt_orphans,
    descendants_of,
    is_running,
    kill_children,
    tasks_of,
)
from adb.adapters.process.sending import report_traffic
from adb.adapters.process.watch_calls import Calls
from adb.adapters.process.watch_events import Event, Journal, Settings

# Sent to the process that called `begin`, it ends the memory with all that it started.
KILL_ALL = signal.SIGUSR2
_FORWARDED = (signal.SIGUSR1, signal.SIGTERM, signal.SIGINT)
# When the memory has ended, a program of its may still be writing down what it was given.
_SECONDS_TO_FINISH, _SECONDS_IDLE, _SECONDS_BETWEEN_LOOKS = 2, 0.1, 0.005


def begin(settings: Sequence[Any], own: Collection[int] = ()) -> None:
    """Watch what follows. Call it before any thread starts: it returns in a child process.

    The process that called it becomes the watcher, and ends with that child's exit status.
    `own` are the descriptors of pipes that lead to the audit.
    """
    given = Settings(*settings)
    journal = Journal(given)
    if why := kernel.unsupported() or _split(given, journal, own):
        journal.note(Event("unwatched", why))
        if journal.must_stop:
            os._exit(1)
        _follow_python(journal)
    else:
        report_traffic(journal)


def _split(settings: Settings, journal: Journal, own: Collection[int]) -> str:
    """Leave a watcher above this process. Return why it can't watch, if so."""
    ours, theirs = socket.socketpair()
    adopt_orphans()
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [KILL_ALL, *_FORWARDED])
    if memory := os.fork():
        theirs.close()
        _watch(Calls(settings, journal, memory, own), journal, memory, ours)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    ours.close()
    # Without the watcher, every write would fail.
    kernel.prctl(kernel.SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
    # Once filtered, this thread can't send anything until the watcher has the listener.
    listeners: queue.SimpleQueue[list[int]] = queue.SimpleQueue()
    sender = threading.Thread(target=lambda: socket.send_fds(theirs, [b"."], listeners.get()))
    sender.start()
    why, listener = "", []
    try:
        listener.append(kernel.install_filter(reads=settings.reads))
    except OSError as error:
        why = f"this system refuses seccomp user notification ({error.strerror})"
    listeners.put(listener)
    sender.join()
    theirs.close()
    for each in listener:
        os.close(each)
    return why


def _watch(calls: Calls, journal: Journal, memory: int, channel: socket.socket) -> NoReturn:
    try:
        faulthandler.disable()
        signal.set_wakeup_fd(-1)
        calls.inherit()
        # The audit learns of the memory's end when the descriptors that it was given close.
        _close_all_but(journal.descriptor, channel.fileno())
        for listener in socket.recv_fds(channel, 1, 1)[1]:
            arguments = kernel.Listener(listener), calls, journal
            threading.Thread(target=_serve, args=arguments, daemon=True).start()
        status = _wait_for(memory)
        if status >= 0:
            _let_orphans_finish()
    except BaseException:
        traceback.print_exc()
        status = 1
    kill_children()
    if status < 0:
        with suppress(OSError):  # SIGKILL has no handler.
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    os._exit(status)


def _close_all_but(*kept: int) -> None:
    """Each is pointed at nothing, since an object that we inherited may yet close its number."""
    nothing = os.open(os.devnull, os.O_RDWR)
    for each in Path("/proc/self/fd").iterdir():
        if int(each.name) not in (2, nothing, *kept):
            os.dup2(nothing, int(each.name))


def _serve(listener: kernel.Listener, calls: Calls, journal: Journal) -> None:
    while True:
        if not (call := listener.receive()):
            time.sleep(0.001)
            continue
        try:
            calls.see(call)
        except Exception as error:
            journal.note(Event("unwatched", f"reading a call to {call.name} raised {error!r}"))
        if journal.must_stop:  # The call is never answered, so it has no effect.
            os.kill(os.getpid(), KILL_ALL)
            return
        listener.resume(call, skip=calls.is_needless(call))


def _wait_for(memory: int) -> int:
    """Return its exit status, passing signals on to it and reaping orphans meanwhile."""

    def forward(number: int, _: object) -> None:
        os.kill(memory, signal.SIGKILL if number == KILL_ALL else number)

    for number in (KILL_ALL, *_FORWARDED):
        signal.signal(number, forward)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [KILL_ALL, *_FORWARDED])
    # It is reaped last, so that its id is still its own for as long as we may signal it.
    while (ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOWAIT)) and ended.si_pid != memory:
        os.waitpid(ended.si_pid, 0)
    for number in (KILL_ALL, *_FORWARDED):
        signal.signal(number, signal.SIG_IGN)
    return os.waitstatus_to_exitcode(os.waitpid(memory, 0)[1])


def _let_orphans_finish() -> None:
    began = busy = time.monotonic()
    while orphans := list(descendants_of(os.getpid())):
        now = time.monotonic()
        if any(is_running(task) for pid in orphans for task in tasks_of(pid)):
            busy = now
        if now > min(began + _SECONDS_TO_FINISH, busy + _SECONDS_IDLE):
            return
        time.sleep(_SECONDS_BETWEEN_LOOKS)


def _follow_python(journal: Journal) -> None:
    """Without the watcher a run can't pass, but what Python code writes can still fail it."""
    signal.signal(KILL_ALL, lambda *_: os.kill(os.getpid(), signal.SIGKILL))

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and arguments[2] & kernel.WRITING:
            path = arguments[0]
        elif event in ("os.rename", "os.link"):
            path = arguments[1]
        elif event == "sqlite3.connect":
            name = os.fsdecode(arguments[0])
            path = unquote(urlsplit(name).path) if name.startswith("file:") else name
        else:
            return
        if not isinstance(path, int):
            journal.note(Event("file", str(Path(os.fsdecode(path)).absolute())))

    sys.addaudithook(hook)


if __name__ == "__main__":
    begin(json.loads(sys.argv[1]))
    # Python ignores these, and a program would inherit that.
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored, signal.SIG_DFL)
    os.execvp(sys.argv[2], sys.argv[2:])
