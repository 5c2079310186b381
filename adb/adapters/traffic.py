"""What a memory did outside itself: the files that it wrote, and what it sent and to where."""

import json
import shutil
import ssl
import sys
import tempfile
import threading
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import attrs

import adb
from adb.adapters.process.sending import hello_of
from adb.adapters.process.watch_events import (
    MAX_TRAFFIC_BYTES,
    Event,
    Settings,
    read_events,
    server_of,
)
from adb.adapters.wire import Wire
from adb.adapters.written import Written
from adb.residue.decoders import Blob, Unread, readings
from adb.residue.decoders.opaque import looks_encrypted
from adb.residue.files import files_in, printable, read

_SHORT, _SAMPLE_BYTES = 128, 4096
# Of gzip, zlib, zstd and LZ4, which the decoders unpack.
_COMPRESSED = (b"\x1f\x8b", b"\x78", b"\x28\xb5\x2f\xfd", b"\x04\x22\x4d\x18")


@attrs.define
class Destination:
    """A server or a program that the memory sent something to."""

    # Whether it is in the memory's process tree, so that the files it writes are searched.
    is_followed: bool
    # Each HOST:PORT or path by which it was reached.
    addresses: set[str] = attrs.Factory(set)
    # Why some of what it was sent can't be read.
    unreadable: str = ""
    is_chat_model: bool = False
    # Whether it listens on a socket or was fed across two looks, unlike a program for one job.
    stays: bool = False


@attrs.define
class _Stream:
    destination: str
    wire: Wire = attrs.Factory(Wire)
    is_encrypted: bool = False
    was_taken: bool = False


class Watch:
    """One memory's, over all its restarts. Its process calls `process.watch.begin(settings)`."""

    def __init__(
        self,
        scratch: Path,
        ignored: Collection[str] = (),
        ours: Collection[Path] = (),
        *,
        limit: int = MAX_TRAFFIC_BYTES,
        reads: bool = False,
        confined: bool = False,
    ) -> None:
        """`ignored` are the URLs of our own servers, and `ours` files that are not the memory's."""
        self._folder = Path(tempfile.mkdtemp(prefix="watch-", dir=scratch)).resolve()
        self.temporary = self._folder / "tmp"
        self.temporary.mkdir()
        self._path = self._folder / "events"
        self._events = self._path.open("x+b")
        servers = list(map(_server_at, ignored))
        folder = str(self._folder.parent)
        self.settings = Settings(str(self._path), folder, servers, limit, reads, confined)
        self._lock = threading.Lock()
        self._written = Written([self._path, *ours])
        self.add_home(self.temporary)
        self._destinations: dict[str, Destination] = {}
        self._hosts: dict[str, str] = {}
        # The servers that it tried to connect to, and those that were its own or got some data.
        self._tried: dict[str, None] = {}
        self._reached: set[str] = set()
        self._streams: dict[tuple[str, str], _Stream] = {}
        # The streams whose plain text Python gives us. One is None until its hello is seen.
        self._plain: dict[str, _Stream | None] = {}
        self._samples: dict[str, bytearray] = defaultdict(bytearray)
        self._new: list[Blob | Unread] = []
        self._blind: dict[Unread, None] = {}
        self._has_left = False

    def command(self, words: Sequence[str]) -> list[str]:
        """Return a command that runs this one under the watch."""
        code = (
            "import runpy, sys; sys.path.append(sys.argv.pop(1)); "
            "runpy.run_module('adb.adapters.process.watch', run_name='__main__')"
        )
        library = str(Path(adb.__path__[0]).parent)
        return [sys.executable, "-IS", "-c", code, library, json.dumps(self.settings), *words]

    @property
    def destinations(self) -> Mapping[str, Destination]:
        self._catch_up()
        return self._destinations

    @property
    def servers(self) -> list[str]:
        """The destinations outside its process tree."""
        return [name for name, each in self.destinations.items() if not each.is_followed]

    @property
    def programs_in_ram(self) -> list[str]:
        """Its lasting programs, if none wrote a file: what they keep is then out of our sight."""
        lasting = [name for name, e in self.destinations.items() if e.is_followed and e.stays]
        return [] if self._written.by_programs else lasting

    @property
    def unreached(self) -> list[str]:
        """The servers that it tried to reach and sent nothing, as when they are down."""
        self._catch_up()
        return [each for each in self._tried if server_of(each) not in self._reached]

    @property
    def written(self) -> set[str]:
        """Every file that it opened for writing, whether or not it is still there."""
        self._catch_up()
        return self._written.files

    @property
    def opened(self) -> set[str]:
        """Those, and the files that it only read, if the watch was made with `reads`."""
        return self.written | self._written.paths["read"]

    @property
    def wrote_files(self) -> bool:
        return bool(self.written)

    @property
    def wrote_outside(self) -> bool:
        """Whether it wrote a file outside its own folders."""
        return not self.written.isdisjoint(self._written.outside_paths)

    @property
    def has_left(self) -> bool:
        """Whether it has tried anything that another copy of it could meet."""
        self._catch_up()
        return self._has_left

    @property
    def is_complete(self) -> bool:
        """Whether nothing kept us from watching."""
        self._catch_up()
        return not self._blind

    def sent(self) -> list[Blob | Unread]:
        """Return what it has sent since the last call. Each blob's place is its destination."""
        self._catch_up()
        with self._lock:
            new, self._new = self._new, []
        return new

    def disk(self, folders: Mapping[Path, str]) -> Iterator[Blob | Unread]:
        """Give what is in these folders and its temporary one, and all that it wrote elsewhere."""
        yield from self.inside(folders)
        yield from self.outside()

    def inside(self, folders: Mapping[Path, str]) -> Iterator[Blob]:
        """Give those folders' files. A place is the folder's label, then the path inside it."""
        for folder, label in folders.items():
            self.add_home(folder)
            for file in files_in(folder, label):
                yield from read(file)
        for file in files_in(self.temporary, "its temporary folder, "):
            yield from read(file)

    def outside(self) -> Iterator[Blob | Unread]:
        """Give what it wrote anywhere else. A file that hasn't changed gives the same blobs."""
        self._catch_up()
        return self._written.outside()

    def add_home(self, folder: Path) -> None:
        """Give this folder's files only when it, or a folder in it, is asked for by name."""
        with self._lock:
            self._written.add_home(folder)

    def close(self) -> None:
        self._events.close()
        shutil.rmtree(self._folder, ignore_errors=True)

    def _catch_up(self) -> None:
        with self._lock:
            if not self._path.exists():
                self._note_blind(
                    "not-watched", "our record of it could not be written, as on a full disk"
                )
                return
            fed: dict[int, _Stream] = {}
            for event in read_events(self._events):
                if stream := self._apply(event):
                    fed[id(stream)] = stream
            for stream in fed.values():
                self._take(stream)

    def _apply(self, event: Event) -> _Stream | None:
        """Take in one event. Return the stream that it gave data to, if any."""
        match event.kind:
            case "server" | "program":
                return self._feed(event)
            case "plain":
                if stream := self._plain.setdefault(event.stream, None):
                    stream.wire.feed(event.data)
                return stream
            case "host":
                self._hosts[event.data.decode()] = event.value
            case "tried":
                self._tried[self._name_of(event.value)] = None
            case "listening":
                self._reached.add(event.value)
            case "unreadable":
                self._destinations[self._reach(event)].unreadable = event.data.decode()
            case "left":
                self._has_left = True
            case "unwatched":
                self._note_blind("not-watched", event.value)
            case "overflow":
                self._note_blind("too-much-traffic", f"{self.settings.limit:,} bytes")
            case _:
                self._written.note(event)
        return None

    def _feed(self, event: Event) -> _Stream | None:
        hello = hello_of(event.data)
        if not (stream := self._streams.get((event.stream, event.value))):
            if hello and (host := event.value.rpartition(":")[0]) not in self._hosts:
                self._hosts[host] = _server_named_in(event.data)
            stream = _Stream(self._reach(event))
            self._destinations[stream.destination].stays |= event.stream.startswith("socket:")
            if event.stream:  # A program's arguments come whole.
                self._streams[event.stream, event.value] = stream
        if stream.is_encrypted:
            return None
        if not hello:
            stream.wire.feed(event.data)
            return stream
        self._take(stream)
        stream.is_encrypted = True
        if known := {hello, event.stream} & self._plain.keys():
            self._plain.update(dict.fromkeys(known, stream))
        else:
            why = "native code or another program encrypted it with TLS"
            self._destinations[stream.destination].unreadable = why
        return None

    def _reach(self, event: Event) -> str:
        """Note that a destination was sent something, and return its name."""
        name = self._name_of(event.value)
        destination = self._destinations.setdefault(name, Destination(event.kind == "program"))
        destination.addresses |= {name, event.value}
        self._reached.update(map(server_of, destination.addresses))
        return name

    def _name_of(self, address: str) -> str:
        """Another machine goes by its name if we know it, since its address may change."""
        host, _, port = address.rpartition(":")
        if self._hosts.get(host) and server_of(address) == address:
            return printable(f"{self._hosts[host]}:{port}")
        return printable(address)

    def _take(self, stream: _Stream) -> None:
        name, wire = stream.destination, stream.wire
        pieces = [data for data in wire.take() if data]
        self._new += [Blob("output", name, data) for data in pieces]
        if seam := wire.seam:
            # What lay wholly before it has been given, and must not seem to be sent again.
            before = frozenset(readings(seam[0]))
            self._new.append(Blob("output", name, b"".join(seam), repeats=(before,), joined=True))
        destination = self._destinations[name]
        destination.unreadable = destination.unreadable or wire.unreadable
        destination.stays |= stream.was_taken
        stream.was_taken = True
        destination.is_chat_model |= wire.asks_chat_model
        # One short message can't be told from an id, but many of them together can.
        if len(sample := self._samples[name]) < _SAMPLE_BYTES:
            short = b"".join(each for each in pieces if _is_short_and_binary(each))
            sample += short
            if short and len(sample) > _SAMPLE_BYTES // 8 and looks_encrypted(bytes(sample)):
                destination.unreadable = destination.unreadable or "it looks encrypted"

    def _note_blind(self, code: str, why: str) -> None:
        if (unread := Unread("", why, code=code)) not in self._blind:
            self._blind[unread] = None
            self._new.append(unread)


def _is_short_and_binary(data: bytes) -> bool:
    return len(data) < _SHORT and not (data.isascii() or data.startswith(_COMPRESSED))


def _server_at(url: str) -> str:
    parts = urlsplit(url)
    return server_of(f"{parts.hostname}:{parts.port or (443 if parts.scheme == 'https' else 80)}")


def _server_named_in(hello: bytes) -> str:
    """Return the host that a TLS client asks for. The ssl module finds it by acting as server."""
    names: list[str] = []
    context, incoming = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.MemoryBIO()
    context.sni_callback = lambda _, name, __: names.append(name or "")
    incoming.write(hello)
    with suppress(ssl.SSLError):
        context.wrap_bio(incoming, ssl.MemoryBIO(), server_side=True).do_handshake()
    return "".join(names)
