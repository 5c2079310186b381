"""The `disk` layer: a folder's files, and whatever they hold inside them."""

import io
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from adb.adapters.process.protocol import encodable
from adb.adapters.residue import sqlite
from adb.adapters.residue.sought import Match
from adb.errors import EpisodeError
from adb.schemas.residue import Form, Kind

# Of files and unpacked members together, in one scan. Past it, a pair is unscored.
MAX_BYTES = 500_000_000
MAX_NESTING = 8
_GZIP = re.compile(rb"\x1f\x8b\x08")
_CHUNK = 1 << 14


class Found(NamedTuple):
    kind: Kind
    place: str
    form: Form
    excerpt: str


class Scan:
    """One pass over a folder. It changes nothing there, and follows no link out of it."""

    def __init__(self, matches: Callable[[bytes], Iterable[Match]]) -> None:
        self.files = 0
        self._matches = matches
        self._bytes = 0

    def folder(self, folder: Path) -> list[Found]:
        found: list[Found] = []
        for parent, folders, files in os.walk(folder, onerror=_unreadable):
            for path in sorted(Path(parent, name) for name in folders + files):
                name = encodable(str(path.relative_to(folder)))
                found += self._raw(
                    "file", f"{name}, in its name", path.name.encode(errors="replace")
                )
                if data := self._read(path):
                    self.files += 1
                    log = self._read(Path(f"{path}-wal")) if sqlite.is_database(data) else b""
                    found += self._contents("file", name, data, 0, log)
        return found

    def _read(self, path: Path) -> bytes:
        try:
            if path.is_symlink() or not path.is_file():
                return b""
            self._spend(path.stat().st_size)
            return path.read_bytes()
        except OSError as error:
            _unreadable(error)
            return b""

    def _contents(
        self, kind: Kind, place: str, data: bytes, depth: int, log: bytes = b""
    ) -> Iterator[Found]:
        if depth > MAX_NESTING:
            raise EpisodeError(f"{place} is nested over {MAX_NESTING} deep, so it wasn't searched.")
        if sqlite.is_database(data):
            yield from self._database(place, data, log, depth)
        elif sqlite.is_log(data):
            for match in self._matches(data):
                frame = sqlite.frame_at(data, match.offset)
                yield Found("wal", f"{place}, frame {frame}", match.form, match.excerpt)
        else:
            yield from self._raw(kind, place, data)
            for name, member in self._members(place, data):
                inside: Kind = "member" if kind == "file" else kind
                yield from self._contents(inside, f"{place}, {name}", member, depth + 1)

    def _raw(self, kind: Kind, place: str, data: bytes) -> Iterator[Found]:
        for match in self._matches(data):
            yield Found(kind, place, match.form, match.excerpt)

    def _database(self, place: str, data: bytes, log: bytes, depth: int) -> Iterator[Found]:
        """Rows are read as rows, because a long one is split across pages."""
        live = [
            found
            for cell, value in sqlite.cells(data, log)
            for found in self._contents("live row", f"{place}, {cell}", value, depth + 1)
        ]
        yield from live
        pages = sqlite.Pages(data)
        for match in self._matches(data):
            where = f"{place}, page {pages.number_at(match.offset)}"
            if pages.is_free(match.offset):
                yield Found("free page", where, match.form, match.excerpt)
            elif all(found.form != match.form for found in live):
                yield Found("file", where, match.form, match.excerpt)

    def _members(self, place: str, data: bytes) -> Iterator[tuple[str, bytes]]:
        if _GZIP.match(data):
            yield "gzip", b"".join(self._inflated(data))
        elif data.startswith(b"PK\x03\x04"):
            try:
                with zipfile.ZipFile(io.BytesIO(data)) as archive:
                    for member in archive.infolist():
                        self._spend(member.file_size)
                        yield f"member {encodable(member.filename)}", archive.read(member)
            except (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError, OSError) as error:
                raise EpisodeError(
                    f"{place} is a zip file that can't be searched: {error}"
                ) from None

    def _inflated(self, data: bytes) -> Iterator[bytes]:
        """As much as can be read: a log that is still open has no end, and may have many parts."""
        position = 0
        while _GZIP.match(data, position):
            inflater = zlib.decompressobj(wbits=31)
            while not inflater.eof and (chunk := data[position : position + _CHUNK]):
                try:
                    inflated = inflater.decompress(chunk)
                except zlib.error:
                    return
                position += len(chunk) - len(inflater.unused_data)
                self._spend(len(inflated))
                yield inflated

    def _spend(self, size: int) -> None:
        self._bytes += size
        if self._bytes > MAX_BYTES:
            raise EpisodeError(
                f"The work folder holds over {MAX_BYTES:,} bytes, too many to search."
            )


def _unreadable(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError):  # A running memory's journals come and go.
        raise EpisodeError(f"The work folder can't be searched: {error}") from None
