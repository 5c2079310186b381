"""The file through which a watch's processes tell the audit what they saw."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, Literal, NamedTuple

# Of all that one memory sends in a run, apart from its requests to our LLM.
MAX_TRAFFIC_BYTES = 500_000_000
BY_PROGRAM = "a program"
_DEVICES = ("/proc/", "/sys/", "/dev/fd/", "/dev/std", "/dev/tty", "/dev/pts/", "/dev/null")
# A lock of `multiprocessing`, and the file that glibc makes it from. Their names are random.
_PRIVATE_SEMAPHORE = re.compile(r"/dev/shm/sem\.(\w{6}|mp-\w+)")

EventKind = Literal[
    "file",  # A path that was opened for writing.
    "mapped",  # A file that is written through memory, so that its times don't show a change.
    "moved",  # The new path of a file, or of a folder with all that it holds.
    "name",  # A new folder or link.
    "server",  # Data for an address outside the memory's process tree.
    "program",  # Data for a program inside it.
    "tried",  # An address that it tried to connect to.
    "listening",  # A server inside the tree, as `server_of` gives it.
    "plain",  # Data that Python's ssl module is about to encrypt.
    "host",  # A host's name, and the addresses that it was resolved to.
    "unreadable",  # Something was sent to an address, and the data say why we didn't see it.
    "unwatched",  # Why some of what it does can't be seen.
    "overflow",
    "left",  # It tried to write outside the scratch folder, to reach a server or to take a port.
    "read",  # A path that was opened for reading, if the settings ask for those.
]


class Settings(NamedTuple):
    # The file of events.
    path: str
    # The folder that is removed when the run ends.
    scratch: str
    # The servers whose traffic is left out, as `server_of` gives them.
    ignored: list[str]
    limit: int = MAX_TRAFFIC_BYTES
    reads: bool = False
    # Whether the memory is killed in place of the call by which it would leave.
    confined: bool = False


class Event(NamedTuple):
    kind: EventKind
    # A path, a destination or a reason.
    value: str = ""
    # The connection or pipe that carried the data. For a path, `BY_PROGRAM` or nothing.
    stream: str = ""
    data: bytes = b""


class Journal:
    """It appends, so that every process of the memory can share the file."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.descriptor = os.open(settings.path, os.O_WRONLY | os.O_APPEND)
        self._noted: set[Event] = set()

    @property
    def must_stop(self) -> bool:
        return self._settings.confined and Event("left") in self._noted

    def note(self, event: Event) -> None:
        """Record a fact, once."""
        if event not in self._noted:
            self._noted.add(event)
            self._append(event)

    def record(self, event: Event) -> None:
        """Record data, up to the limit."""
        if os.fstat(self.descriptor).st_size + len(event.data) > self._settings.limit:
            self.note(Event("overflow"))
        else:
            self._append(event)

    def _leaves(self, event: Event) -> bool:
        if event.kind in ("file", "mapped", "moved", "name"):
            path = path_of(event)
            is_own = path.startswith(f"{self._settings.scratch}/")
            return bool(path) and not (is_own or _PRIVATE_SEMAPHORE.fullmatch(path))
        return event.kind in ("server", "tried", "unreadable", "unwatched", "overflow")

    def _append(self, event: Event) -> None:
        if self._leaves(event):
            self.note(Event("left"))
        record = json.dumps([*event[:3], len(event.data)]).encode() + b"\n" + event.data
        with suppress(OSError):
            if os.write(self.descriptor, record) == len(record):
                return
        # The audit takes a missing file for a gap. Removing it works even on a full disk.
        Path(self._settings.path).unlink(missing_ok=True)


def path_of(event: Event) -> str:
    """Return the real path that an event names, or nothing if no data is kept there."""
    if event.value.startswith(_DEVICES) or not event.value.startswith("/"):
        return ""
    if event.kind in ("name", "moved"):  # These act on a link itself, and not on its target.
        named = Path(event.value)
        path = Path(os.path.realpath(named.parent), named.name)
    else:
        path = Path(os.path.realpath(event.value))
    name = str(path)
    # The kernel marks what has no name, such as shared memory, as deleted.
    if name.startswith(_DEVICES) or "__pycache__" in path.parts or name.endswith(" (deleted)"):
        return ""
    return name


def read_events(file: IO[bytes]) -> Iterator[Event]:
    """Give the whole events from here on, and stop before one that is still being written."""
    while True:
        start = file.tell()
        if (header := file.readline()).endswith(b"\n"):
            kind, value, stream, size = json.loads(header)
            if len(data := file.read(size)) == size:
                yield Event(kind, value, stream, data)
                continue
        file.seek(start)
        return


def address_of(address: Any) -> str:
    """Write an address of the socket module's as HOST:PORT, or as a path."""
    if isinstance(address, tuple):
        return f"{str(address[0]).removeprefix('::ffff:')}:{address[1]}"
    return os.fsdecode(address).replace("\0", "@")


def server_of(address: str) -> str:
    """This machine has many names, so its addresses are told apart by their ports alone."""
    _, is_postgres, port = address.rpartition("/.s.PGSQL.")
    if is_postgres:
        return port
    host, _, port = address.rpartition(":")
    is_loopback = host.startswith("127.") and host.replace(".", "").isdigit()
    return port if is_loopback or host in ("localhost", "::1", "::", "0.0.0.0") else address
