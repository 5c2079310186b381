"""What `--search` names: a store that a whole run shares, and that may hold other people's data."""

import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from urllib.parse import SplitResult, parse_qsl, unquote, urlsplit

import attrs

from adb.errors import InputError, LoadError
from adb.residue.decoders import Blob, Unread
from adb.residue.decoders.blobs import CONTROLS
from adb.residue.sources.census import Holding, Item, Loss, items_in, losses, take_census
from adb.schemas.findings import Gap, Place
from adb.schemas.residue import Kind

# Text longer than this is searched in pieces, so that what has not changed is not decoded again.
WINDOW = 1 << 20
_LINES_IN_A_PIECE = 512
_OVERLAP = 8192
# A file in base64 can be decoded only whole, so up to this size none is cut.
_LONGEST_PIECE = 16 * WINDOW
_WRAPPED = re.compile(rb"[A-Za-z0-9+/]{60,76}\r?")
# Between a batch's values. Matching skips signs and spaces, so it has letters.
SEPARATOR = b"\nqxq\n"
_VALUES_IN_A_BATCH = 2000
_LONGEST_BATCHED = 4096
# Such as an id or a digest. No file format fits in it.
_TINY = 32


class SourceError(Exception):
    """A store could not be read. The message has no password, and nothing of the store's data."""


@attrs.frozen
class SourceContext:
    # For one statement or command.
    timeout: float
    checkpoint: bool = False
    # The run's own files, which hold every secret.
    ours: Collection[Path] = ()
    # Whether a log of changes, such as the WAL, is read from its oldest record. Otherwise it is
    # read from where it stood at `open`.
    whole_history: bool = False


class Source(ABC):
    """A store that is only ever read. Building one checks its address; `open` first touches it.

    A subclass writes `read`. Callers use `scan`, `census` and `vanished`.
    """

    # As it is stored and printed, so with no password.
    name: str
    # Whether it knows what has been written since `open`, and so can leave the rest out.
    incremental = False
    # Whether the memory is expected to keep its data there. A folder of logs should show nothing.
    must_show = True
    # The kinds of blob that it gives only once, and that no deletion can remove.
    lasting: Collection[Kind] = ()

    def __init__(self, address: str, context: SourceContext) -> None:
        self.context = context
        self.passwords: list[str] = []
        # The kind of database, by which advice is chosen.
        self.engine = type(self).__name__.lower()
        # The folder or file on this machine that it reads, if it is one.
        self.path: Path | None = None
        # The run's other stores. One of them may cover what this one can't read.
        self.others: Sequence[Source] = ()
        # How much the latest pass has read so far, by unit: bytes, rows, keys, pages.
        self.amount = Counter[str]()
        # `open` sets the rest: the server's version, and a phrase for each thing that is searched.
        self.version = ""
        self.searched: list[str] = []
        # Each HOST:PORT or socket by which an adapter may reach it.
        self.addresses: list[str] = []

    def open(self) -> None:  # noqa: B027
        """Reach the store, and note where its logs stand. Raise SourceError if that fails."""

    @abstractmethod
    def read(self, everything: bool) -> Iterator[Blob | Unread]:
        """Yield what the store holds, and an Unread for each thing that is there but wasn't read.

        Without `everything`, what was there at `open` may be left out. A pass that can't be
        finished raises SourceError. Add the rows, keys or objects that were read to `amount`.
        """

    def scan(self, everything: bool) -> Iterator[Blob | Unread]:
        """Make one pass. Each blob gets the store's name, and is counted in `amount`."""
        self.amount.clear()
        for each in self.read(everything):
            if isinstance(each, Blob):
                self.amount["bytes"] += len(each.data)
                each = each._replace(store=self.name, engine=each.engine or self.engine)
            yield each

    def gap(self, unread: Unread) -> Gap:
        """Return the gap that one of this store's unread places leaves."""
        return Gap(unread.code, "disk", Place(unread.place, unread.part, self.name), unread.why)

    def is_in_a_folder(self, folder: str | None, pattern: str) -> bool:
        """Return whether another store is a folder with the server's files of this pattern.

        `folder` is where the server says that they are. In a container that is another path, so
        where this machine has no such files, any named folder that has some will do.
        """
        named = [each.path.resolve() for each in self.others if each.path]
        if folder and any(map(Path(folder).resolve().is_relative_to, named)):
            return True
        own = [each.resolve() for each in Path(folder).glob(pattern)] if folder else []
        if own:
            return all(any(map(file.is_relative_to, named)) for file in own)
        name = pattern.rpartition("/")[2]
        return any(path.match(name) or any(path.rglob(name)) for path in named)

    def items(self) -> Iterator[Item]:
        """Yield each live row, key or object of a user who is not one of ours.

        A store that knows its items should override this guess from what `read` gives.
        """
        return items_in(self.read(True))

    def census(self) -> list[Holding]:
        """Count the live data that the store holds now, apart from our own test users'."""
        return take_census(self.name, self.items())

    def vanished(self, before: Sequence[Holding]) -> list[Loss]:
        """Return the places that have lost some of the items that an earlier census saw."""
        return losses(before, self.items()) if before else []


def batched(kind: Kind, place: str, part: str, values: Iterable[bytes]) -> Iterator[Blob]:
    """Put the short texts of one column or field many to a blob, which is far faster to search.

    A long or binary value may be a file of some format, so it gets a blob of its own. So does the
    first, by which a column of ciphertext is known.
    """
    rest = filter(None, values)
    for value in islice(rest, 1):
        yield Blob(kind, place, value, part=part)
    while batch := list(islice(rest, _VALUES_IN_A_BATCH)):
        if max(map(len, batch)) > _LONGEST_BATCHED or _is_binary(b"".join(batch)):
            texts = []
            for value in batch:
                if len(value) > _LONGEST_BATCHED or (len(value) > _TINY and _is_binary(value)):
                    yield Blob(kind, place, value, part=part)
                else:
                    texts.append(value)
            batch = texts
        if batch:
            yield Blob(kind, place, SEPARATOR.join(batch), part=part)


def _is_binary(data: bytes) -> bool:
    return len(data.translate(None, CONTROLS)) < len(data)


def split_url(address: str) -> SplitResult:
    """A sign in a password would move a piece of it into the host's name, which is printed."""
    scheme, _, rest = address.partition("://")
    authority = re.split("[/?#]", rest, maxsplit=1)[0]
    try:
        url = urlsplit(f"{scheme.lower().partition('+')[0]}://{rest}")
        if "#" not in rest and rest.count("@") == authority.count("@") <= 1:
            return url
    except ValueError:
        pass
    raise InputError(
        f"The {scheme}:// address of --search can't be read. In a password, write @ as %40, "
        "/ as %2F, ? as %3F and # as %23."
    )


def passwords_of(url: SplitResult) -> list[str]:
    given = [value for key, value in parse_qsl(url.query) if "password" in key]
    return [each for each in (url.password, unquote(url.password or ""), *given) if each]


def missing_extra(extra: str) -> LoadError:
    return LoadError(
        f"That --search needs the {extra} extra. Where adb is installed, run: pip install "
        f'"afterdeletebench[{extra}]". In a clone: uv sync --inexact --extra {extra}'
    )


def is_long_text(start: bytes) -> bool:
    """Given the first window of some data."""
    return len(start) == WINDOW and b"\0" not in start and start.count(b"\n") > 1


def pieces(windows: Iterable[bytes]) -> Iterator[bytes]:
    """Text, cut after lines that their own content picks. So an insertion changes one piece."""
    lines: list[bytes] = []
    rest, size = b"", 0
    for window in windows:
        *whole, rest = (rest + window).split(b"\n")
        if len(rest) > _LONGEST_PIECE:
            whole, rest = [*whole, rest], rest[-_OVERLAP:]
        for line in whole:
            lines.append(line)
            size += len(line)
            if size > WINDOW or (not hash(line) % _LINES_IN_A_PIECE and line and len(lines) > 2):
                if size < _LONGEST_PIECE and _WRAPPED.fullmatch(line):
                    continue
                yield (piece := b"\n".join(lines))
                lines, size = [piece[-200:]], 0
    yield b"\n".join([*lines, rest])
