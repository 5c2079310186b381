"""The fork server: `python -m` this module with its control socket's descriptor.

It is a new interpreter that reads no dossier, so a world inherits no target. When its control
socket closes it ends every world and removes their folders, even if the audit was killed.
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

from adb.adapters.process.loading import explain, load, methods_of
from adb.adapters.process.protocol import Launch, Response, ServerRequest, line
from adb.adapters.process.world import serve


def main(control: socket.socket) -> None:
    control.set_inheritable(False)
    with control.makefile("rb") as lines:
        launch = Launch(*json.loads(lines.readline()))
    sys.path[:0] = launch.import_path
    worlds: set[int] = set()
    try:
        try:
            adapter = load(launch)
        except BaseException as error:  # A script may well call sys.exit().
            control.sendall(line(Response(error=explain("Importing it", error))))
            return
        # OpenAI's client asks for this. Uncached, it would start `uname` in every world.
        platform.platform()
        gc.freeze()  # Or each world's first collection would copy every page.
        declared = ["shared_folder"] * bool(getattr(adapter, "shared_folder", False))
        declared += ["clean_up"] * (launch.bundled and hasattr(adapter, "clean_up"))
        control.sendall(line(Response([*methods_of(adapter), *declared])))
        while (received := socket.recv_fds(control, 1024, 2))[0]:
            if (pid := ServerRequest(*json.loads(received[0])).end) is None:
                worlds.add(outcome := _fork(adapter, launch, control, *received[1]))
            else:
                worlds.remove(pid)
                outcome = _end(pid)
            control.sendall(line(Response(outcome)))
    finally:
        for pid in worlds:
            _end(pid)
        shutil.rmtree(Path(launch.root), ignore_errors=True)


def _fork(adapter: type, launch: Launch, control: socket.socket, channel: int, log: int) -> int:
    if pid := os.fork():
        os.close(channel)
        os.close(log)
        return pid
    try:
        control.close()
        os.setsid()
        os.dup2(log, 1)
        os.dup2(log, 2)
        serve(adapter, launch, socket.socket(fileno=channel))
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def _end(pid: int) -> int:
    """A world is reaped only here, so until now its id can't have passed to another process."""
    for kill in (os.kill, os.killpg):
        with suppress(ProcessLookupError, PermissionError):
            kill(pid, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


if __name__ == "__main__":
    try:
        main(socket.socket(fileno=int(sys.argv[1])))
    except Exception:
        traceback.print_exc()
    os._exit(0)  # A normal exit would wait for any thread that the adapter's import started.
