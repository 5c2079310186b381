"""One world's folders and output, and the record of what its process did outside them."""

import json
import os
import re
import shutil
import socket
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import psutil

from adb.adapters.process.client import ForkServer
from adb.adapters.process.protocol import Event, encodable
from adb.adapters.process.watch import address_of
from adb.errors import EpisodeError
from adb.memory.base import Footprint, server_of

MAX_OUTPUT_BYTES = 500_000_000
_DEVICES = ("/proc/", "/sys/", "/dev/fd/", "/dev/std", "/dev/tty", "/dev/null")
# The system's own name and user look-ups. They store nothing.
_LOOKUP = re.compile(r":53$|/nscd/socket$|/io\.systemd\.")


class Workspace:
    def __init__(
        self, server: ForkServer, database: Path | None, workdir: Path | None = None
    ) -> None:
        """A second user may be given the first one's `workdir`."""
        self._own = Path(tempfile.mkdtemp(prefix="world-", dir=server.root))
        self.workdir = workdir or self._own
        self.temporary = self._own.with_suffix(".tmp")
        self.temporary.mkdir()
        self.events = self._own.with_suffix(".events")
        self.log = tempfile.TemporaryFile(dir=server.root)  # noqa: SIM115
        self._since = time.time()
        self._server = server
        self._database = database
        self._of_children: dict[Event, None] = {}

    def look_at_children(self, pid: int) -> None:
        """At what the programs that this process started have open now."""
        with suppress(psutil.Error):
            for child in psutil.Process(pid).children(recursive=True):
                with suppress(psutil.Error):
                    self._of_children.update(dict.fromkeys(_opened_by(child, pid)))

    def output(self) -> bytes:
        if (size := os.fstat(self.log.fileno()).st_size) > MAX_OUTPUT_BYTES:
            raise EpisodeError(f"It printed over {MAX_OUTPUT_BYTES:,} bytes, too many to search.")
        return os.pread(self.log.fileno(), size, 0)

    def footprint(self, llm_url: str, vectors: Mapping[str, Any]) -> Footprint:
        # A line that is being written has no end yet.
        lines = self.events.read_bytes().split(b"\n")[:-1] if self.events.exists() else []
        events = [*(Event(*json.loads(each)) for each in lines), *self._of_children]

        def values(*kinds: str) -> list[str]:
            return list(dict.fromkeys(e.value for e in events if e.kind in kinds))

        own = (f"{self.workdir}/", f"{self.temporary}/", str(self.events), *_DEVICES)
        written = [each for each in values("file", "folder") if not each.startswith(own)]
        # Beside this world's folder lie the other worlds'.
        guessed = [
            each for each in values("guess") if not each.startswith((str(self._server.root), *own))
        ]
        unwatched = [f"the program {encodable(name)}" for name in values("program")]
        servers = []
        if self._server.source.url:
            unwatched.append("the service")
        else:
            ours = {server_of(urlsplit(llm_url).netloc), *map(server_of, values("listening"))}
            servers = [
                encodable(address)
                for each in events
                if each.kind == "connection"
                and ours.isdisjoint(map(server_of, [address := each.value, each.local]))
                and not _LOOKUP.search(address)
            ]
        return Footprint(
            folders={"": self.workdir, "its temporary folder, ": self.temporary},
            written=[Path(each) for each in written if "__pycache__" not in each],
            guessed=list(map(Path, guessed)),
            since=self._since,
            database=self._database,
            servers=servers,
            unwatched=unwatched,
            vectors=vectors,
        )

    def close(self) -> None:
        self.log.close()
        self.events.unlink(missing_ok=True)
        for folder in (self._own, self.temporary):
            shutil.rmtree(folder, ignore_errors=True)


def _opened_by(child: psutil.Process, world: int) -> Iterator[Event]:
    for file in child.open_files():
        if getattr(file, "mode", "w") != "r":
            yield Event("file", file.path)
    # Listing connections reads the whole machine's, and those that it inherited are known.
    sockets = _sockets_of(child.pid)
    if sockets is not None and sockets <= (_sockets_of(world) or set()):
        return
    with suppress(psutil.Error):
        for each in child.net_connections("all"):
            if each.status == psutil.CONN_LISTEN or (each.family == socket.AF_UNIX and each.laddr):
                yield Event("listening", address_of(each.laddr))
            elif each.raddr:
                yield Event("connection", address_of(each.raddr), address_of(each.laddr))


def _sockets_of(pid: int) -> set[str] | None:
    """None where the system doesn't say."""
    links = set()
    try:
        for each in os.scandir(f"/proc/{pid}/fd"):
            with suppress(FileNotFoundError):
                links.add(os.readlink(each))  # noqa: PTH115
    except OSError:
        return None
    return {each for each in links if each.startswith("socket:")}
