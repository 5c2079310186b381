"""`--search FOLDER` or `FILE`: logs, traces, backups, a mounted bucket."""

import os
import re
import stat
from collections.abc import Iterator
from functools import partial
from itertools import chain
from pathlib import Path

from adb.errors import EpisodeError, InputError
from adb.residue.decoders import MAX_BYTES, Blob, Unread
from adb.residue.files import File, kind_of, printable, read
from adb.residue.sources.base import (
    WINDOW,
    Source,
    SourceContext,
    SourceError,
    is_long_text,
    pieces,
)
from adb.schemas.residue import Kind
from adb.scratch import PREFIX

_NAMED: dict[Kind, str] = {
    "backup": r"\b(backups?|bak|dumps?|snapshots?|sql|tar|tgz)\b",
    "log": r"\b(logs?|traces?|logfile)\b",
}


class Folder(Source):
    incremental = True
    must_show = False

    def __init__(self, address: str, context: SourceContext) -> None:
        super().__init__(address, context)
        self._root = Path(address).expanduser()
        if not (address and os.path.exists(self._root)):  # noqa: PTH110
            # It may be a connection string, with a password.
            shown = "that name" if re.search("[=@]", address) else f"the name {address!r}"
            raise InputError(
                f"--search finds no folder or file of {shown}. It also takes postgresql://, "
                "redis:// and cmd:COMMAND."
            )
        self.name = printable(self._root)
        self._root = self._root.absolute()
        self._ours = tuple(os.path.realpath(each) for each in context.ours)
        self._before: dict[str, tuple[int, ...]] = {}

    def open(self) -> None:
        self.searched = ["the files that changed during the run"]
        self._before = dict(self._walk())

    def read(self, everything: bool) -> Iterator[Blob | Unread]:
        for name, state in self._walk():
            if everything or self._before.get(name) != state:
                path = Path(name)
                place = printable(
                    path.relative_to(self._root) if name != str(self._root) else path.name
                )
                try:
                    yield from self._read(File(Path(os.path.realpath(path)), place, "used"))
                except FileNotFoundError:  # A log has been rotated.
                    pass
                except (OSError, EpisodeError):
                    yield Unread(place, f"it can't be read, or holds over {MAX_BYTES:,} bytes")

    def _read(self, file: File) -> Iterator[Blob]:
        words = re.sub(r"[\W\d_]+", " ", f"{self._root.name} {file.place}".lower())
        named = (kind for kind, pattern in _NAMED.items() if re.search(pattern, words))
        kind = kind_of(file.path, next(named, "file"))
        with file.path.open("rb") as opened:
            if is_long_text(start := opened.read(WINDOW)):
                yield Blob(kind, f"{file.place}, in its name", os.fsencode(file.path.name))
                windows = chain([start], iter(partial(opened.read, WINDOW), b""))
                yield from (Blob(kind, file.place, piece) for piece in pieces(windows))
                return
        yield from (blob._replace(kind=kind) for blob in read(file))

    def _walk(self) -> Iterator[tuple[str, tuple[int, ...]]]:
        """Each file, with what changes when it does. A bucket's clock may not be ours."""
        waiting, folders = [(str(self._root), os.path.realpath(self._root))], set()
        while waiting:
            path, real = waiting.pop()
            try:
                found = os.stat(path)  # noqa: PTH116
                if stat.S_ISDIR(found.st_mode) and (found.st_dev, found.st_ino) not in folders:
                    folders.add((found.st_dev, found.st_ino))
                    waiting += sorted(_inside(path, real), reverse=True)
                elif stat.S_ISREG(found.st_mode) and not real.startswith(self._ours):
                    yield path, (found.st_size, found.st_mtime_ns, found.st_ctime_ns)
            except OSError as error:
                if path == str(self._root) or not isinstance(error, FileNotFoundError):
                    raise SourceError(f"{printable(path)}: {error.strerror}.") from None


def _inside(folder: str, real: str) -> Iterator[tuple[str, str]]:
    """Each path, and where it leads. To resolve them all would take most of a pass."""
    with os.scandir(folder) as entries:
        for each in entries:
            if not each.name.startswith(PREFIX):
                own = os.path.join(real, each.name)  # noqa: PTH118
                yield each.path, os.path.realpath(own) if each.is_symlink() else own
