"""What there is to search of an application: its programs' folders, and its logs."""

import glob
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from adb.residue.decoders import MAX_BYTES, Blob, Unread
from adb.residue.files import printable

# What is read again before a log's new part, so that a secret on the seam is whole.
_LONGEST_LINE = 65_536


class _Read(NamedTuple):
    size: int
    # The bytes before `size`, by which we know that the file has only grown.
    end: bytes


class Logs:
    """Gives what consoles and log files have gained since it was last asked."""

    def __init__(self, consoles: Mapping[str, Path], patterns: Sequence[str], folder: Path) -> None:
        self._consoles = consoles
        self._patterns = patterns
        self._folder = folder
        self._read: dict[tuple[int, int], _Read] = {}
        # The patterns that have matched no file so far.
        self.unmatched = list(patterns)

    def files(self) -> dict[str, Path]:
        """Return each log file by its place."""
        files = {}
        for pattern in self._patterns:
            for name in glob.glob(pattern, root_dir=self._folder, recursive=True):  # noqa: PTH207
                if (self._folder / name).is_file():
                    files[printable(name)] = self._folder / name
                    if pattern in self.unmatched:
                        self.unmatched.remove(pattern)
        return files

    def skip_the_past(self) -> None:
        """A running application's logs may be long, and hold none of our secrets yet."""
        for place, path in self.files().items():
            self._new_in(place, path, skip=True)

    def new(self) -> list[Blob | Unread]:
        logs = {**self._consoles, **self.files()}
        return [found for place, path in logs.items() if (found := self._new_in(place, path))]

    def _new_in(self, place: str, path: Path, *, skip: bool = False) -> Blob | Unread | None:
        try:
            with path.open("rb") as file:
                status = os.fstat(file.fileno())
                size, identity = status.st_size, (status.st_dev, status.st_ino)
                done, end = self._read.get(identity, _Read(0, b""))
                if os.pread(file.fileno(), len(end), done - len(end)) != end:
                    done, end = 0, b""
                start = max(0, size - _LONGEST_LINE)
                self._read[identity] = _Read(size, os.pread(file.fileno(), size - start, start))
                if skip or size == done:
                    return None
                if size - done > MAX_BYTES:
                    return Unread(place, f"it grew by over {MAX_BYTES:,} bytes")
                file.seek(done)
                unfinished_line = end.rpartition(b"\n")[2]
                return Blob("output", place, unfinished_line + file.read(size - done))
        except FileNotFoundError:
            return None
        except OSError as error:
            return Unread(place, f"it can't be read ({error.strerror})")


class Baseline:
    """The files as they were before any secret was told. Unchanged, they need no search."""

    def __init__(self, blobs: Iterable[Blob | Unread]) -> None:
        self._known = {_key(each) for each in blobs if isinstance(each, Blob)}

    def changed(self, blobs: Iterable[Blob | Unread]) -> Iterator[Blob | Unread]:
        return (b for b in blobs if isinstance(b, Unread) or _key(b) not in self._known)


def _key(blob: Blob) -> tuple[str, str, int, int]:
    return blob.place, blob.part, hash(blob.data), hash(blob.log)
