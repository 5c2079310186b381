"""`--search FOLDER` or `FILE`: logs, traces, backups, a mounted bucket."""

import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path

from adb.common.scratch import PREFIX
from adb.errors import EpisodeError, InputError
from adb.residue.decoders import Blob, Unread
from adb.residue.decoders.pages import Database, layout_of
from adb.residue.files import File, bytes_of, engine_of, kind_of, name_of, printable
from adb.residue.sources.base import Source, SourceContext, SourceError
from adb.residue.sources.census import Item, items_in, sqlite_items
from adb.residue.sources.streams import LARGE, open_database, read_database, read_stream
from adb.schemas.residue import Kind

# A file's size and times, or why a file or folder can't be reached.
_State = tuple[int, int, int] | OSError
# What follows the name of one of our files in the names of those that belong to it.
_OWN = re.compile(r"\Z|/|\.(wal|lock|journal|tmp)\b")
_NAMED: dict[Kind, str] = {
    "backup": r"\b(backups?|bak|dumps?|snapshots?|sql|tar|tgz)\b",
    "log": r"\b(logs?|traces?|logfile)\b",
}


class Folder(Source):
    incremental = True
    must_show = False

    def __init__(self, address: str, context: SourceContext) -> None:
        super().__init__(address, context)
        self.engine = ""
        self._root = Path(address).expanduser()
        if not (address and os.path.exists(self._root)):  # noqa: PTH110
            # It may be a connection string, with a password.
            shown = "that name" if re.search("[=@]", address) else f"the name {address!r}"
            raise InputError(
                f"--search finds no folder or file of {shown}. It also takes a server's URL, such "
                "as postgresql://HOST/DATABASE, and cmd:COMMAND."
            )
        self.name = printable(self._root)
        self.path = self._root = self._root.absolute()
        self._ours = tuple(os.path.realpath(each) for each in context.ours)
        self._before: dict[str, _State] = {}

    def open(self) -> None:
        self.searched = ["every file"]
        if not self.context.whole_history:
            self.searched = ["the files that changed during the run"]
        self._before = self._walk()

    def read(self, everything: bool) -> Iterator[Blob | Unread]:
        now = self._walk()
        # A SQLite file's newest rows lie in its -wal, while the file itself is unchanged.
        changed = [
            name
            for name in now
            if everything
            or isinstance(now[name], OSError)
            or any(self._before.get(each) != now.get(each) for each in (name, f"{name}-wal"))
        ]
        yield from self._files({name: now[name] for name in changed})
        if everything:  # A log may have been rotated to a new name meanwhile.
            yield from self._files({k: v for k, v in self._walk().items() if k not in now})

    def items(self) -> Iterator[Item]:
        """Ask a SQLite file for its rows, since `read` gives a large one by its columns."""
        for name, state in self._walk().items():
            path = Path(name)
            try:
                with path.open("rb") as opened:
                    is_database = isinstance(layout_of(opened.read(100)), Database)
            except OSError:
                is_database = False
            if is_database:
                with open_database(path.resolve()) as db:
                    yield from sqlite_items(self._place(path), db)
            else:
                yield from items_in(self._files({name: state}))

    def _place(self, path: Path) -> str:
        return printable(path.name if path == self._root else path.relative_to(self._root))

    def _files(self, states: dict[str, _State]) -> Iterator[Blob | Unread]:
        for name, state in states.items():
            path = Path(name)
            place = self._place(path)
            try:
                if isinstance(state, OSError):
                    raise state
                yield from self._read(File(Path(os.path.realpath(path)), place))
                self.amount["files"] += 1
            except FileNotFoundError:  # A log has been rotated.
                pass
            except OSError as error:
                yield Unread(place, f"it can't be read ({error.strerror})")
            except EpisodeError:
                yield Unread(place, "its -wal file can't be read")

    def _read(self, file: File) -> Iterator[Blob | Unread]:
        words = re.sub(r"[\W\d_]+", " ", f"{self._root.name} {file.place}".lower())
        named = (kind for kind, pattern in _NAMED.items() if re.search(pattern, words))
        kind = kind_of(file.path, next(named, "file"))
        with file.path.open("rb") as opened:
            layout, size = layout_of(opened.read(100)), os.fstat(opened.fileno()).st_size
            if kind == "log" and layout:  # Its rows are live, whatever it is called.
                kind = "file"
            name = name_of(file)
            # With its folders' names, and the name of a link to it.
            yield name._replace(kind=kind, data=b"\n".join([file.place.encode(), name.data]))
            where = Blob(kind, file.place, b"", engine=engine_of(file.path))
            opened.seek(0)
            if not isinstance(layout, Database):
                yield from read_stream(where, opened)
            elif size + _size_of(log := Path(f"{file.path}-wal")) > LARGE:
                yield from read_database(where, file.path)
            else:
                yield where._replace(data=opened.read(), log=bytes_of(log))

    def _walk(self) -> dict[str, _State]:
        """Return each file, with what changes when it does. A bucket's clock may not be ours."""
        waiting, folders = [(str(self._root), os.path.realpath(self._root))], set()
        states: dict[str, _State] = {}
        while waiting:
            path, real = waiting.pop()
            try:
                found = os.stat(path)  # noqa: PTH116
                if stat.S_ISDIR(found.st_mode) and (found.st_dev, found.st_ino) not in folders:
                    folders.add((found.st_dev, found.st_ino))
                    waiting += sorted(_inside(path, real), reverse=True)
                elif stat.S_ISREG(found.st_mode) and not self._is_ours(real):
                    states[path] = found.st_size, found.st_mtime_ns, found.st_ctime_ns
            except OSError as error:
                if path == str(self._root):
                    raise SourceError(f"{printable(path)}: {error.strerror}.") from None
                states[path] = error
        return states

    def _is_ours(self, path: str) -> bool:
        """Return whether it is one of the run's own files, or lies beside its database."""
        return any(path.startswith(own) and _OWN.match(path, len(own)) for own in self._ours)


def _size_of(path: Path) -> int:
    return path.stat().st_size if path.is_file() else 0


def _inside(folder: str, real: str) -> Iterator[tuple[str, str]]:
    """Each path, and where it leads. To resolve them all would take most of a pass."""
    with os.scandir(folder) as entries:
        for each in entries:
            if not each.name.startswith(PREFIX):
                own = os.path.join(real, each.name)  # noqa: PTH118
                yield each.path, os.path.realpath(own) if each.is_symlink() else own
