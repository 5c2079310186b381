"""The fork server: `python -m` this module with the JSON of a `Launch`.

It is a new interpreter that reads no dossier, so a world inherits no target. When its control
socket closes it ends every world and removes their folders, even if the audit was killed.
"""

import gc
import os
import platform
import shutil
import signal
import socket
import sys
import traceback
from contextlib import suppress
from pathlib import Path

import msgspec

from adb.adapters.process.loading import explain, load, methods_of
from adb.adapters.process.protocol import Launch, Response, ServerRequest, line
from adb.adapters.process.world import serve
from adb.adapters.sources import AdapterSource


def main(launch: Launch) -> None:
    control = socket.socket(fileno=launch.control)
    control.set_inheritable(False)
    sys.path[:0] = launch.import_path
    worlds: set[int] = set()
    try:
        try:
            adapter = load(launch.source)
        except BaseException as error:  # A script may well call sys.exit().
            control.sendall(line(Response(error=explain("Importing it", error))))
            return
        # OpenAI's client asks for this. Uncached, it would start `uname` in every world.
        platform.platform()
        gc.freeze()  # Or each world's first collection would copy every page.
        control.sendall(
            line(
                Response(
                    [
                        *methods_of(adapter),
                        *["shared_folder"] * getattr(adapter, "shared_folder", False),
                    ]
                )
            )
        )
        while (received := socket.recv_fds(control, 1024, 2))[0]:
            if (pid := msgspec.json.decode(received[0], type=ServerRequest).end) is None:
                worlds.add(outcome := _fork(adapter, launch.source, control, *received[1]))
            else:
                worlds.remove(pid)
                outcome = _end(pid)
            control.sendall(line(Response(outcome)))
    finally:
        for pid in worlds:
            _end(pid)
        shutil.rmtree(Path(launch.root), ignore_errors=True)


def _fork(
    adapter: type, source: AdapterSource, control: socket.socket, channel: int, log: int
) -> int:
    if pid := os.fork():
        os.close(channel)
        os.close(log)
        return pid
    try:
        control.close()
        os.setsid()
        os.dup2(log, 1)
        os.dup2(log, 2)
        serve(adapter, source, socket.socket(fileno=channel))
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
        main(msgspec.json.decode(sys.argv[1], type=Launch))
    except Exception:
        traceback.print_exc()
    os._exit(0)  # A normal exit would wait for any thread that the adapter's import started.
