"""The paths that a memory's processes wrote, and what is in those outside its own folders."""

import os
import stat
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from adb.adapters.process.watch_events import BY_PROGRAM, Event, EventKind, path_of
from adb.errors import EpisodeError
from adb.residue.decoders import Blob, Unread
from adb.residue.files import File, printable, read

# A file's time comes from a coarser clock than ours, on some file systems by seconds.
_CLOCK_SLACK = 2

# For each path, what shows whether it has changed, and its blobs.
_Cached = dict[str, tuple[object, list[Blob]]]


class Written:
    def __init__(self, ours: Collection[Path]) -> None:
        self._ours = tuple(map(os.path.realpath, ours))
        self.paths: Mapping[EventKind, set[str]] = defaultdict(set)
        self._homes: set[str] = set()
        self.outside_paths: set[str] = set()
        # Whether a program that the memory started wrote any of the files.
        self.by_programs = False
        self._cached: _Cached = {}

    @property
    def files(self) -> set[str]:
        return self.paths["file"] | self.paths["mapped"] | self.paths["moved"]

    def add_home(self, folder: Path) -> None:
        """Leave out of `outside` what lies in this folder."""
        if (home := os.path.realpath(folder)) not in self._homes:
            self._homes.add(home)
            self.outside_paths = {
                each for each in self.outside_paths if not f"{each}/".startswith(f"{home}/")
            }

    def note(self, event: Event) -> None:
        if not (name := path_of(event)) or name.startswith(self._ours):
            return
        self.paths[event.kind].add(name)
        self.by_programs |= event.kind == "file" and event.stream == BY_PROGRAM
        if self._homes.isdisjoint([name, *map(str, Path(name).parents)]):
            self.outside_paths.add(name)

    def outside(self) -> Iterator[Blob | Unread]:
        """Give what is outside its homes now. A file that hasn't changed gives the same blobs."""
        paths = set(self.outside_paths)
        for moved in paths & self.paths["moved"]:
            if not Path(moved).is_symlink():
                for parent, _, files in os.walk(moved):
                    paths.update(f"{parent}/{name}" for name in files)
        cached, self._cached = self._cached, {}
        for path in sorted(paths):
            try:
                yield from self._blobs_of(path, cached)
            except (EpisodeError, OSError):
                yield Unread(printable(path), "it is too large, or unreadable")

    def _blobs_of(self, path: str, cached: _Cached) -> list[Blob]:
        if not (found := _status(path)) or stat.S_ISFIFO(found.st_mode):
            return []
        # A SQLite file's rows change with its log.
        both = [each for each in (found, _status(f"{path}-wal")) if each]
        version = [(each.st_ino, each.st_size, each.st_ctime_ns) for each in both]
        is_settled = all(each.st_ctime < time.time() - _CLOCK_SLACK for each in both)
        known, blobs = cached.get(path, (None, []))
        if version != known:
            blobs = read(File(Path(path), printable(path)))
        if is_settled and path not in self.paths["mapped"]:
            self._cached[path] = version, blobs
        return blobs


def _status(path: str) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
