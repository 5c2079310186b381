"""What the decoders take and give, and the limits that they share."""

from collections.abc import Callable, Hashable, Iterable
from typing import Generic, Literal, NamedTuple, TypeVar

from adb.errors import EpisodeError
from adb.schemas.residue import Form, Kind

T = TypeVar("T")

# Of the given blobs and all that is unpacked from them, in one call. Past it, a pair is unscored.
MAX_BYTES = 500_000_000
MAX_NESTING = 8
_CACHED_BYTES = 32_000_000
_ENTRY_BYTES = 200
_FEW_BYTES = 2000


class Spot(NamedTuple):
    """The page or frame at an offset of a file."""

    kind: Kind
    name: str
    group: str


class Blob(NamedTuple):
    """Bytes to search. A caller gives the first three fields, and a database's `log`."""

    kind: Kind
    place: str
    data: bytes
    # The -wal file beside a SQLite file. Give it as a blob of its own too.
    log: bytes = b""
    # How a text that is found here was stored. A store may give `terms`, with a zero between
    # them, or one `embedding` that it has rounded, as little-endian floats of 32 bits.
    form: Form = "text"
    locate: Callable[[int], Spot] | None = None
    # Other blobs' data that this one repeats. What they hold is reported there, and not again.
    repeats: tuple[frozenset[bytes], ...] = ()
    # Separate values put end to end, in which a short target could form by chance.
    joined: bool = False
    # `place` is the file, table or key. These are what lies inside it, and the store around it.
    part: str = ""
    store: str = ""
    # `part` with a star for the number of each row or page, if it has any.
    group: str = ""
    # The kind of database that keeps it, as in a Place.
    engine: str = ""
    # If it joins many keys, it can give each of them alone, under its whole name.
    each: Callable[[], Iterable["Blob"]] | None = None

    @property
    def name(self) -> str:
        return within(self.place, self.part)


class Unread(NamedTuple):
    """A place that could be searched only in part, or only as raw bytes."""

    place: str
    why: str
    # A stream that merely has no end yet, such as an open log.
    truncated: bool = False
    # The kind of gap that it is: a key of `adb.schemas.gaps.GAPS`.
    code: str = "unread"
    # What lies inside `place`, as in a Blob.
    part: str = ""
    group: str = ""

    @property
    def name(self) -> str:
        return within(self.place, self.part)


# stored: a whole file, cell or member, which may be in any format, or be ciphertext.
# value: complete, so in any format, but it may well be a random token.
# bytes: with no known start, so only what can stand anywhere is looked for.
# covered: the same, and its parent's search covers it, so it is only decoded.
# joined, searched: not decoded any further.
Role = Literal["stored", "value", "bytes", "covered", "joined", "searched"]


class Part(NamedTuple):
    """What a decoder found in some data. It names no place, so that it can be cached."""

    name: str
    data: bytes
    role: Role
    # `member` replaces only `file`.
    kind: Kind | None = None
    form: Form | None = None
    repeats: tuple[frozenset[bytes], ...] = ()
    # It may have been cut by us or by a page's edge, so damage inside it means nothing.
    cut: bool = False
    # Its name with a star for its number, if it is one of many rows or pages.
    group: str = ""


class Budget:
    def __init__(self, most: int | None = None) -> None:
        self.left = self._most = most or MAX_BYTES

    def spend(self, size: int) -> None:
        self.left -= size
        if self.left < 0:
            raise EpisodeError(f"The data holds over {self._most:,} bytes, too many to search.")


class Cache(Generic[T]):
    """Limited by bytes, as one entry may hold a whole file. Threads may share it."""

    def __init__(self, enabled: bool = True) -> None:
        self._enabled = enabled
        self._entries: dict[Hashable, T] = {}
        self._size = 0
        self.get = self._entries.get

    def clear(self) -> None:
        self._entries.clear()
        self._size = 0

    def put(self, key: Hashable, value: T, size: int) -> T:
        if self._enabled and size < _CACHED_BYTES // 2:
            if self._size + size > _CACHED_BYTES:
                self.clear()
            self._entries[key] = value
            self._size += size + _ENTRY_BYTES
        return value


def within(outer: str, inner: str) -> str:
    return f"{outer}, {inner}" if outer and inner else outer or inner


def holds(data: bytes, magic: bytes) -> bool:
    """One byte is sought fifty times as fast as several, and most text lacks some of a magic's."""
    if len(data) > _FEW_BYTES and not all(byte in data for byte in magic):
        return False
    return magic in data


def classes(**members: bytes) -> bytes:
    """A table for `bytes.translate` that gives each byte its class's letter, or else a dot.

    A run of a class then has a literal start, which is found many times faster than a set.
    """
    letters = {byte: ord(name) for name, each in members.items() for byte in each}
    return bytes(letters.get(byte, ord(".")) for byte in range(256))


# What is no text, in bytes and in what they decode to.
BINARY = r"[\0-\x08\x0e-\x1f\ufffd]+"
CONTROLS = bytes([*range(9), 11, *range(14, 32)])
