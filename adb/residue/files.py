"""Reading the files of the `disk` layer.

Nothing here changes a file.
"""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from adb.errors import EpisodeError
from adb.residue.decoders import MAX_BYTES, Blob
from adb.schemas.residue import Kind

_KINDS: dict[str, Kind] = {".rdb": "backup", ".aof": "log"}


class File(NamedTuple):
    path: Path
    place: str


def files_in(folder: Path, label: str = "") -> Iterator[File]:
    """Give each file, with the label before its name. Folders are given too, for their names."""
    if _attributes(folder):
        yield File(folder, f"{label}the folder itself")
    for path in _walk(folder):
        yield File(path, label + printable(path.relative_to(folder)))


def kind_of(path: Path, otherwise: Kind = "file") -> Kind:
    """Redis's files keep a deleted value by design, wherever they lie."""
    return _KINDS.get(path.suffix, otherwise)


def engine_of(path: Path) -> str:
    return "redis" if path.suffix in _KINDS else ""


def name_of(file: File) -> Blob:
    """Return a file's name and attributes, which may hold a secret too."""
    attributes = _attributes(file.path)
    part = "in its name or attributes" if attributes else "in its name"
    name = b"\n".join([os.fsencode(file.path.name), *attributes])
    return Blob("file", file.place, name, part=part)


def read(file: File) -> list[Blob]:
    """Return a file's name and attributes, and its bytes if it has any."""
    blobs = [name_of(file)]
    if data := bytes_of(file.path):
        log = bytes_of(Path(f"{file.path}-wal")) if data.startswith(b"SQLite format 3") else b""
        blobs.append(Blob(kind_of(file.path), file.place, data, log, engine=engine_of(file.path)))
    return blobs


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


def bytes_of(path: Path) -> bytes:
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
