"""`--search cmd:COMMAND`: what a program prints, for any store that has a dump command."""

import os
import shlex
import signal
import subprocess
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import PurePath
from types import SimpleNamespace
from typing import IO, cast

from adb.errors import InputError
from adb.residue.decoders import Blob, Unread
from adb.residue.sources.base import Source, SourceContext, SourceError
from adb.residue.sources.streams import read_stream

PREFIX = "cmd:"
_OPERATORS = {"|", "||", "&&", ";", ">", ">>", "<", "2>&1", "&"}


class Command(Source):
    """Its arguments and its errors may hold a password, so neither is ever shown."""

    def __init__(self, address: str, context: SourceContext) -> None:
        super().__init__(address, context)
        self.engine = ""
        try:
            self.words = shlex.split(address[len(PREFIX) :])
        except ValueError as error:
            raise InputError(f"The command of --search can't be read: {error}.") from None
        if not self.words:
            raise InputError("--search cmd: needs a command, as in 'cmd:mongoexport -c notes'.")
        if "=" in self.words[0] or _OPERATORS.intersection(self.words):
            raise InputError(
                "The command of --search runs with no shell, so it can't set a variable, pipe or "
                "redirect. Put those in a script, and name that."
            )
        self.name = (
            PREFIX + PurePath(self.words[0].split()[0] if self.words[0].strip() else "").name
        )
        self.searched = ["its output"]

    def read(self, everything: bool) -> Iterator[Blob | Unread]:
        try:
            process = subprocess.Popen(
                self.words,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        except OSError as error:
            raise SourceError(f"It can't be started: {error.strerror}.") from None

        def kill() -> None:
            with suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)

        def take(size: int) -> bytes:
            """Only the wait for it counts, and not our search of what it has given."""
            assert process.stdout
            (timer := threading.Timer(self.context.timeout, kill)).start()
            try:
                data = process.stdout.read(size)
                if len(data) < size:
                    process.wait()
            finally:
                late = timer.finished.is_set()
                timer.cancel()
            if late or process.returncode == -signal.SIGKILL:
                raise SourceError(
                    f"It did not end within {self.context.timeout:g} s. Raise --timeout."
                )
            if process.returncode:
                raise SourceError(
                    f"It exited with {process.returncode}. Run it yourself to see why."
                )
            return data

        with process:
            try:
                output = cast(IO[bytes], SimpleNamespace(read=take, seekable=lambda: False))
                yield from read_stream(Blob("output", "its output", b""), output)
            finally:
                if process.returncode is None:
                    kill()
