"""The tests that every store must pass. They are public, for the authors of plug-ins.

Subclass `StoreContract` in a test file, under a name that starts with `Test`. Set `address` to an
empty store before each test, and write `put`, `state` and `refused`. Any test runner that collects
such classes, as pytest does, then runs them.
"""

import gzip
import random
import selectors
import socket
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

from adb.residue.finder import Finder, Secret
from adb.residue.sources import Source, SourceContext, SourceError, find_sources
from adb.schemas.findings import Gap
from adb.schemas.gaps import GAPS, wording_of

__all__ = ["Relay", "StoreContract"]

Value = str | bytes | dict[str, Any]
_TIMEOUT = 120
_SECRETS = (
    *("NORTH-OBSIDIAN-471902", "EAST-MARZIPAN-830517", "WEST-LANTERN-269348"),
    *("SOUTH-GONDOLA-715063", "INNER-THISTLE-594128"),
)
_UNTOLD = "OUTER-PELICAN-308764"


class StoreContract(ABC):
    # What `--search` would be given.
    address: str
    # More than the store gives in one page.
    many = 2500
    # The size of a large value.
    large = 3_000_000

    @abstractmethod
    def put(self, values: Sequence[Value]) -> None:
        """Store each text, binary value or nested document as a new row, key or object."""

    @abstractmethod
    def state(self) -> object:
        """Return the store's data and settings, in a form that can be compared."""

    @abstractmethod
    def refused(self) -> AbstractContextManager[str]:
        """Give an address of the store, under which what was put may not be read."""

    @contextmanager
    def interrupted(self) -> Iterator[tuple[str, Callable[[], None]]]:
        """Give an address of the store, and a function after which a pass can't be finished.

        Override it unless `address` is a URL with the server's host and port.
        """
        url = urlsplit(self.address)
        with Relay(url.hostname or "", url.port or 0) as relay:
            server = url.netloc.rpartition("@")[2]
            yield self.address.replace(server, f"127.0.0.1:{relay.port}", 1), relay.cut_soon

    def test_more_rows_than_a_page(self) -> None:
        values = _filler(self.many)
        for number, secret in enumerate(_SECRETS):
            values[number * (self.many - 1) // (len(_SECRETS) - 1)] = f"The code is {secret}."
        self._finds(values, _SECRETS)

    def test_binary_and_nested_values(self) -> None:
        first, second, third = _SECRETS[:3]
        values: list[Value] = [
            b"\0\xff\xfe" + first.encode() + b"\0\x80",
            gzip.compress(f"The code is {second}. ".encode() * 9),
            {"turns": [{"role": "user", "parts": ["Grüße", {"text": f'"{third}"\n'}]}], "n": 1},
        ]
        self._finds(values, (first, second, third))

    def test_a_large_value(self) -> None:
        half = " ".join(_filler(self.large // 200))
        first, middle, last = _SECRETS[:3]
        self._finds([f"{first} {half} {middle} {half} {last}"], (first, middle, last))

    def test_a_refused_permission_is_no_pass(self) -> None:
        self.put([f"The code is {_SECRETS[0]}."])
        with self.refused() as address:
            source, finder = _source(address), _finder()
            try:
                finder.open_store(source)
            except SourceError:
                return
            gaps = finder.search_store(source, everything=True)[1]
            with suppress(SourceError):
                assert source.census(), "what could not be read was taken to be empty"
        assert _for_a_client(gaps), "what could not be read left no gap"

    def test_a_lost_connection_is_no_pass(self) -> None:
        self.put(_filler(self.many))
        with self.interrupted() as (address, interrupt):
            source, finder = _source(address), _finder()
            finder.open_store(source)
            interrupt()
            gaps = finder.search_store(source, everything=True)[1]
        assert "store-failed" in {each.code for each in gaps}, "the pass seemed to be whole"
        shown = f"{source.name} {[wording_of(each) for each in gaps]}"
        assert not any(each in shown for each in source.passwords), "a password was shown"

    def test_a_search_changes_nothing(self) -> None:
        self.put([*_filler(20), f"The code is {_SECRETS[0]}.", b"\0\1", {"a": ["b"]}])
        before, source, finder = self.state(), _source(self.address), _finder()
        finder.open_store(source)
        for everything in (False, True):
            finder.search_store(source, everything=everything)
        source.census()
        assert self.state() == before, "the store has changed"

    def test_the_census_counts_only_other_peoples_data(self) -> None:
        source = _source(self.address)
        source.open()
        self.put([f"A note of adb-{'0f' * 16}."])
        assert source.census() == [], "a test user's data was counted"
        self.put(_filler(30))
        before = source.census()
        assert sum(each.size for each in before) == 30, f"30 items were counted as {before}"
        self.put(["A later note."])
        assert source.vanished(before) == [], "items that are still there were missed"

    def _finds(self, values: Sequence[Value], secrets: Sequence[str]) -> None:
        """Check a pass over what is new, as `verify` makes, and one over all, as `find` does."""
        source, finder = _source(self.address), _finder()
        finder.open_store(source)
        self.put(values)
        for everything in (False, True):
            matches, gaps = finder.search_store(source, everything=everything)
            live = {each.secret for each in matches if each.place.kind not in source.lasting}
            assert live == set(secrets), f"it found {sorted(live)}, with {everything=}"
            assert not _for_a_client(gaps), f"a sound store has gaps: {_for_a_client(gaps)}"
            assert all(each.place.container for each in matches), "a match has no place"
            assert source.amount["bytes"], "it did not count what it read"


class Relay:
    """A port on loopback that leads to a server, and can fail in the middle of its replies."""

    def __init__(self, host: str, port: int) -> None:
        self._server = host, port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port: int = self._listener.getsockname()[1]
        self._bytes_left = float("inf")
        self._thread = threading.Thread(target=self._serve, daemon=True)

    def __enter__(self) -> "Relay":
        self._thread.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._bytes_left = 0
        self._thread.join()

    def cut_soon(self, after: int = 100_000) -> None:
        """Close every connection, and the port, once the server has sent this many more bytes."""
        self._bytes_left = after

    def _serve(self) -> None:
        with ExitStack() as opened, selectors.DefaultSelector() as waiting:
            waiting.register(opened.enter_context(self._listener), selectors.EVENT_READ)
            while self._bytes_left > 0:
                for key, _ in waiting.select(0.05):
                    if key.data is None:
                        client = opened.enter_context(self._listener.accept()[0])
                        server = opened.enter_context(socket.create_connection(self._server))
                        waiting.register(client, selectors.EVENT_READ, (client, server, False))
                        waiting.register(server, selectors.EVENT_READ, (server, client, True))
                    elif not self._forward(*key.data):
                        waiting.unregister(key.fileobj)

    def _forward(self, origin: socket.socket, to: socket.socket, is_reply: bool) -> bool:
        """Pass some bytes on, and return whether more may come."""
        with suppress(OSError):
            if data := origin.recv(1 << 14):
                to.sendall(data)
                if is_reply:
                    self._bytes_left -= len(data)
                return True
            to.shutdown(socket.SHUT_WR)
        return False


def _source(address: str) -> Source:
    return find_sources([address], SourceContext(_TIMEOUT))[0][0]


def _finder() -> Finder:
    finder = Finder()
    for each in (*_SECRETS, _UNTOLD):
        finder.add(Secret(each, (each,)))
    return finder


def _filler(count: int) -> list[Any]:
    """Return texts of 100 characters, which no compression makes much shorter."""
    numbers = random.Random(count)
    return [
        "Order " + " ".join(f"{numbers.getrandbits(16):04x}" for _ in range(19))
        for _ in range(count)
    ]


def _for_a_client(gaps: Sequence[Gap]) -> list[Gap]:
    return [each for each in gaps if not GAPS[each.code].beyond_client]
