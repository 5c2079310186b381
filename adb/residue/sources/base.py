"""What `--search` names: a store that every world shares, and that may hold other people's data."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from urllib.parse import SplitResult, parse_qsl, unquote, urlsplit

import attrs

from adb.errors import InputError, LoadError
from adb.residue.decoders import Blob, Unread
from adb.schemas.residue import Kind

# Text longer than this is searched in pieces, so that what has not changed is not decoded again.
WINDOW = 1 << 20
_LINES_IN_A_PIECE = 512
_OVERLAP = 8192


class SourceError(Exception):
    """A store could not be read. The message has no password, and nothing of the store's data."""


@attrs.frozen
class SourceContext:
    # For one statement or command.
    timeout: float
    checkpoint: bool = False
    # The run's own files, which hold every secret.
    ours: Collection[Path] = ()


class Source(ABC):
    """It only reads. Building one checks its address, and `open` first touches the store."""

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
        # `open` sets these: the server's version, what is searched, and a phrase for what isn't.
        self.version = ""
        self.searched: list[str] = []
        self.not_searched: list[str] = []
        # Each HOST:PORT or socket by which an adapter may reach it.
        self.addresses: list[str] = []

    def open(self) -> None:  # noqa: B027
        pass

    @abstractmethod
    def read(self, everything: bool) -> Iterator[Blob | Unread]:
        """One pass. Without `everything`, what was there at `open` may be left out."""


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
        if len(rest) > WINDOW:
            whole, rest = [*whole, rest], rest[-_OVERLAP:]
        for line in whole:
            lines.append(line)
            size += len(line)
            if size > WINDOW or (not hash(line) % _LINES_IN_A_PIECE and line):
                yield (piece := b"\n".join(lines))
                lines, size = [piece[-200:]], 0
    yield b"\n".join([*lines, rest])
