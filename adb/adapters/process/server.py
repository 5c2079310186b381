"""The fork server: `python -m` this module with its control socket's descriptor.

It is a new interpreter that reads no dossier, so its processes inherit no target. When its control
socket closes it ends them, with all that they started, and removes their folders, even if the audit
was killed.
"""

import gc
import json
import os
import platform
import shutil
import signal
import socket
import sys
import traceback
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from adb.adapters.process.family import adopt_orphans, children_of, kill_children
from adb.adapters.process.host import Host
from adb.adapters.process.loading import explain, load, shape_of
from adb.adapters.process.protocol import Launch, Response, ServerRequest, line
from adb.adapters.process.watch import begin
from adb.adapters.process.world import World


def main(control: socket.socket) -> None:
    """Return only in a forked process, which then exits as any program does."""
    control.set_inheritable(False)
    with control.makefile("rb") as lines:
        launch = Launch(*json.loads(lines.readline()))
    sys.path[:0] = launch.import_path
    adopt_orphans()
    forked: set[int] = set()
    try:
        adapter = _preload(launch, control)
        request, descriptors = _fork_on_request(control, forked)
    except (EOFError, ConnectionError):
        _leave(launch, forked)
    except BaseException:
        traceback.print_exc()
        _leave(launch, forked)
    control.close()
    os.setsid()
    adopt_orphans()
    channel, stdout, stderr, log_pipe = descriptors
    for given, standard in ((stdout, 1), (stderr, 2)):
        os.dup2(given, standard)
        os.close(given)
    os.set_inheritable(log_pipe, False)
    top = os.getpid()
    if request.watch:
        begin(request.watch, own=[log_pipe])
    dispatcher = World(adapter, launch) if launch.paired else Host(adapter, launch, log_pipe, top)
    dispatcher.serve(socket.socket(fileno=channel))


def _preload(launch: Launch, control: socket.socket) -> type | None:
    try:
        adapter = load(launch) if launch.preload else None
        shape = shape_of(adapter, launch)
    except BaseException as error:  # A script may well call sys.exit().
        control.sendall(line(Response(error=explain("Importing it", error))))
        raise EOFError from None
    # OpenAI's client asks for this. Uncached, it would start `uname` in every process.
    platform.platform()
    gc.freeze()  # Or each process's first collection would copy every page.
    control.sendall(line(Response(shape)))
    return adapter


def _fork_on_request(control: socket.socket, forked: set[int]) -> tuple[ServerRequest, list[int]]:
    """Return, in a forked process, its request and the descriptors that came with it."""
    of_import = set(children_of(os.getpid()))
    while True:
        message, descriptors, _, _ = socket.recv_fds(control, 1 << 16, 4)
        if not message:
            raise EOFError
        request = ServerRequest(*json.loads(message))
        if (pid := request.end) is not None:
            forked.remove(pid)
            outcome = _end(pid)
            # The programs that it started have just become ours.
            kill_children(spared=forked | of_import)
        elif outcome := os.fork():
            forked.add(outcome)
            for descriptor in descriptors:
                os.close(descriptor)
        else:
            return request, descriptors
        control.sendall(line(Response(outcome)))


def _end(pid: int) -> int:
    """A process is reaped only here, so until now its id can't have passed to another."""
    for kill in (os.kill, os.killpg):
        with suppress(ProcessLookupError, PermissionError):
            kill(pid, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def _leave(launch: Launch, forked: set[int]) -> NoReturn:
    try:
        for pid in forked:
            _end(pid)
        kill_children()
        shutil.rmtree(Path(launch.root), ignore_errors=True)
    finally:
        os._exit(0)  # A normal exit would wait for any thread that the adapter's import started.


if __name__ == "__main__":
    main(socket.socket(fileno=int(sys.argv[1])))
