"""The files of the `disk` layer: a memory's own folders, and what it wrote outside them.

Nothing here changes a file.
"""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from adb.errors import EpisodeError
from adb.memory.base import Footprint
from adb.residue.decoders import MAX_BYTES, Blob, Unread
from adb.schemas.residue import Kind
from adb.scratch import PREFIX

# own: in a folder of this world alone. used: outside, where others may write too. guessed: outside,
# in a place that the memory only pointed at.
Origin = Literal["own", "used", "guessed"]
MAX_OUTSIDE_FILES = 20_000
_KINDS: dict[str, Kind] = {".rdb": "backup", ".aof": "log"}
_COMPANIONS = ("-wal", "-journal")
# A file's time comes from a coarser clock than ours, on some file systems by seconds.
_CLOCK_SLACK = 2


class File(NamedTuple):
    path: Path
    place: str
    origin: Origin


def files_of(footprint: Footprint) -> Iterator[File | Unread]:
    """Folders are given too, for their names."""
    homes = list(footprint.folders.values())
    links = []
    for label, folder in footprint.folders.items():
        if _attributes(folder):
            yield File(folder, f"{label}the folder itself", "own")
        for path in _walk(folder):
            if path.is_symlink():
                links.append(path)
            yield File(path, label + printable(path.relative_to(folder)), "own")
    seen: set[Path] = set()
    for found in _outside(footprint, links):
        if isinstance(found, Unread):
            yield found
        elif (path := found.path) not in seen and not any(map(path.is_relative_to, homes)):
            seen.add(path)
            yield found


def kind_of(path: Path, otherwise: Kind = "file") -> Kind:
    """Redis's files keep a deleted value by design, wherever they lie."""
    return _KINDS.get(path.suffix, otherwise)


def read(file: File) -> list[Blob]:
    """Its name and attributes, and its bytes if it has any."""
    attributes = _attributes(file.path)
    place = f"{file.place}, in its name{' or attributes' * bool(attributes)}"
    blobs = [Blob("file", place, b"\n".join([os.fsencode(file.path.name), *attributes]))]
    if data := _bytes_of(file.path):
        log = _bytes_of(Path(f"{file.path}-wal")) if data.startswith(b"SQLite format 3") else b""
        blobs.append(Blob(kind_of(file.path), file.place, data, log))
    return blobs


def _outside(footprint: Footprint, links: list[Path]) -> Iterator[File | Unread]:
    since = footprint.since - _CLOCK_SLACK
    written = [Path(f"{path}{end}") for path in footprint.written for end in ("", *_COMPANIONS)]
    homes = list(footprint.folders.values())
    named: list[tuple[Path, Origin]] = [(path, "used") for path in (*written, *links)]
    named += [(path, "guessed") for path in footprint.guessed]
    for path, origin in named:
        path = Path(os.path.realpath(path))
        if any(map(path.is_relative_to, homes)) or not os.path.exists(path):  # noqa: PTH110
            continue
        if not path.is_dir():
            if path.is_file() and not _is_ours(path, footprint):
                if origin == "used" or _changed(path, since):
                    yield File(path, printable(path), origin)
            elif origin == "used" and path.is_fifo():
                yield Unread(printable(path), "it is a pipe")
            continue
        for count, each in enumerate(_changed_under(path, since, origin, footprint)):
            if count >= MAX_OUTSIDE_FILES:
                yield Unread(printable(path), f"it holds over {MAX_OUTSIDE_FILES:,} files")
                break
            if isinstance(each, Unread):
                yield each
            elif each.is_file() and _changed(each, since):
                yield File(Path(os.path.realpath(each)), printable(each), origin)


def _changed_under(
    folder: Path, since: float, origin: Origin, footprint: Footprint
) -> Iterator[Path | Unread]:
    """A guess may be any folder at all, so there we go down only where something has changed."""
    waiting, seen = [folder], set()
    while waiting:
        try:
            paths = sorted((parent := waiting.pop()).iterdir())
        except OSError as error:
            if origin == "used" and not isinstance(error, FileNotFoundError):
                yield Unread(printable(parent), f"it can't be read ({error.strerror})")
            continue
        for path in (each for each in paths if not _is_ours(each, footprint)):
            yield path
            if os.path.isdir(path) and (real := os.path.realpath(path)) not in seen:  # noqa: PTH112
                seen.add(real)
                if origin == "used" or _changed(path, since):
                    waiting.append(path)


def _is_ours(path: Path, footprint: Footprint) -> bool:
    """The audit's own database and folders hold every secret."""
    is_database = footprint.database and str(path).startswith(str(footprint.database))
    return bool(is_database or path.name.startswith(PREFIX) or path.suffix == ".pyc")


def _changed(path: Path, since: float) -> bool:
    try:
        return path.stat().st_ctime >= since
    except OSError:
        return False


def _walk(folder: Path) -> Iterator[Path]:
    for parent, folders, files in os.walk(folder, onerror=_unreadable):
        yield from sorted(Path(parent, name) for name in folders + files)


def _attributes(path: Path) -> list[bytes]:
    """Where a link points, or a file's extended attributes, which only Linux can list."""
    with suppress(OSError, AttributeError):
        if path.is_symlink():
            return [os.fsencode(path.readlink())]
        return [os.fsencode(f"{key}=") + os.getxattr(path, key) for key in os.listxattr(path)]
    return []


def _bytes_of(path: Path) -> bytes:
    try:
        found = path.lstat()
        if not stat.S_ISREG(found.st_mode):
            return b""
        if found.st_size > MAX_BYTES:
            raise EpisodeError(f"{path.name} holds over {MAX_BYTES:,} bytes, too many to search.")
        return path.read_bytes()
    except OSError as error:
        _unreadable(error)
        return b""


def _unreadable(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError):  # A running memory's journals come and go.
        raise EpisodeError(f"The memory's files can't be searched: {error}") from None


def printable(path: Path | str) -> str:
    return str(path).encode(errors="replace").decode()
