"""Reading a file of any size in bounded memory. A small one is left whole, for the decoders."""

import io
import shutil
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from importlib import import_module
from itertools import chain
from pathlib import Path
from typing import IO, Any, cast

from adb.common.scratch import scratch_folder
from adb.residue.decoders import MAX_BYTES, MAX_NESTING, Blob, Unread, fulltext, rdb
from adb.residue.decoders.blobs import within
from adb.residue.decoders.documents import is_pdf
from adb.residue.decoders.pages import Database, layout_of
from adb.residue.decoders.sqlite import TABLES
from adb.residue.sources.base import WINDOW, SourceError, batched, is_long_text, pieces
from adb.schemas.residue import Kind

# A format that must be decoded whole is read up to this size.
MOST_AT_ONCE = 64_000_000
# A compressed file may unpack to MAX_BYTES, or to so many times its own size.
MOST_GROWTH = 100
# Any other binary file is cut into pieces of this size, which overlap by a window.
LARGE = 8 * WINDOW
# By its magic: a codec's name, and the module whose `open` unpacks it.
_CODECS = {
    b"\x1f\x8b\x08": ("gzip", "gzip"),
    b"BZh": ("bz2", "bz2"),
    b"\xfd7zXZ\0": ("xz", "lzma"),
    b"\x28\xb5\x2f\xfd": ("zstd", "pyzstd"),
    b"\x04\x22\x4d\x18": ("lz4", "lz4.frame"),
}
# Below this size a compressed file is left to the decoders, which also read past damage.
_SMALL_PACKED = 50_000
_ROWS_AT_ONCE = 2000

_Read = Callable[[int], bytes]


class _TooLargeError(Exception):
    pass


def read_stream(where: Blob, file: IO[bytes]) -> Iterator[Blob | Unread]:
    """Give the content of a file. `where` has its kind and place, and no data.

    The file need not be seekable. What reading it raises is passed on.
    """
    try:
        yield from _Reader().parts(where, file, 0)
    except _TooLargeError:
        why = (
            f"it unpacks to over {MAX_BYTES:,} bytes and over {MOST_GROWTH} times its size, or is "
            f"nested over {MAX_NESTING} deep"
        )
        yield Unread(where.place, why, code="too-large", part=where.part)


class _Reader:
    def __init__(self) -> None:
        self._packed = self._unpacked_size = 0
        # What the outermost file raised. That is no damage, but a failure of the store.
        self._failure: BaseException | None = None

    def parts(self, where: Blob, file: IO[bytes], depth: int) -> Iterator[Blob | Unread]:
        if depth > MAX_NESTING:
            raise _TooLargeError
        read = partial(self._read, file, depth)
        start = read(WINDOW)
        codec = next((each for magic, each in _CODECS.items() if start.startswith(magic)), None)
        if codec and len(start) >= _SMALL_PACKED:
            yield from self._unpacked(where, _joined(start, read), depth, *codec)
        elif len(start) < WINDOW:
            yield where._replace(data=start)
        elif start[257:262] == b"ustar":
            yield from self._tar(where, _joined(start, read), depth)
        elif start.startswith(b"PK\x03\x04") and not depth and file.seekable():
            yield from self._zip(where, file)
        elif _is_decoded_whole(start) or where.place.endswith(".lance"):
            start += read(MOST_AT_ONCE)
            if len(start) > MOST_AT_ONCE:
                why = f"its format is decoded only up to {MOST_AT_ONCE:,} bytes"
                yield Unread(where.place, why, code="too-large", part=where.part)
                yield from _windows(where, b"\0", _joined(start, read).read)
            else:
                yield where._replace(data=start)
        elif is_long_text(start):
            windows = chain([start], iter(partial(read, WINDOW), b""))
            yield from (where._replace(data=piece) for piece in pieces(windows))
        else:
            yield from _windows(where, start, read)

    def _read(self, file: IO[bytes], depth: int, size: int) -> bytes:
        """Return that many bytes, or fewer at the end."""
        chunks = []
        try:
            while size and (chunk := file.read(size)):
                chunks.append(chunk)
                size -= len(chunk)
        except Exception as error:
            if not depth:
                self._failure = error
            raise
        data = b"".join(chunks)
        if depth:
            self._unpacked_size += len(data)
        else:
            self._packed += len(data)
        if self._unpacked_size > max(MAX_BYTES, MOST_GROWTH * self._packed):
            raise _TooLargeError
        return data

    def _unpacked(
        self, where: Blob, file: IO[bytes], depth: int, name: str, module: str
    ) -> Iterator[Blob | Unread]:
        stream = _UpToDamage(import_module(module).open(file, "rb"))
        yield from self.parts(_inside(where, name), cast(IO[bytes], stream), depth + 1)
        if stream.error:
            yield self._damage(where, stream.error, f"it is damaged {name} data")

    def _tar(self, where: Blob, file: IO[bytes], depth: int) -> Iterator[Blob | Unread]:
        import tarfile

        try:
            with tarfile.open(fileobj=file, mode="r|") as archive:
                for member in archive:
                    yield _names(where, member.name, member.linkname)
                    if member.isfile() and (content := archive.extractfile(member)):
                        yield from self.parts(_member(where, member.name), content, depth + 1)
            # Such as a second archive, or members after a damaged header.
            yield from self.parts(where, file, depth + 1)
        except tarfile.TarError as error:
            yield self._damage(where, error, "it is a tar file that can't be read")

    def _zip(self, where: Blob, file: IO[bytes]) -> Iterator[Blob | Unread]:
        import zipfile

        size = file.seek(0, io.SEEK_END)
        try:
            with zipfile.ZipFile(file) as archive:
                for member in archive.infolist():
                    yield _names(where, member.filename)
                    inside = _member(where, member.filename)
                    self._packed = min(self._packed + member.compress_size, size)
                    if member.flag_bits & 1:
                        why = "it is an encrypted zip member"
                        yield Unread(where.place, why, code="ciphertext", part=inside.part)
                        continue
                    with archive.open(member) as content:
                        yield from self.parts(inside, content, 1)
        except Exception as error:  # A parser of damaged data may raise anything.
            yield self._damage(where, error, "it is a zip file that can't be read")

    def _damage(self, where: Blob, error: Exception, why: str) -> Unread:
        if self._failure or isinstance(error, _TooLargeError | SourceError):
            raise self._failure or error
        return Unread(where.place, why, code="damaged", part=where.part)


class _UpToDamage:
    """A compressed stream that ends where it is damaged, so that what came before is searched."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self.error: Exception | None = None

    def read(self, size: int) -> bytes:
        try:
            return b"" if self.error else bytes(self._stream.read1(min(size, WINDOW)))
        except Exception as error:  # Each library has its own.
            self.error = error
            return b""


class _Joined(io.RawIOBase):
    def __init__(self, start: bytes, read: _Read) -> None:
        self._start, self._rest = io.BytesIO(start), read

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._start.read(len(buffer)) or self._rest(len(buffer))
        buffer[: len(data)] = data
        return len(data)


def _joined(start: bytes, read: _Read) -> IO[bytes]:
    """Return a file whose start has been read, as it was before that."""
    return io.BufferedReader(_Joined(start, read))


def _is_decoded_whole(start: bytes) -> bool:
    is_office_xml = b"schemas.openxmlformats.org" in start[:4096]
    has_magic = start.startswith((b"PK\x03\x04", b"PAR1")) or is_pdf(start)
    return has_magic or is_office_xml or rdb.is_snapshot(start) or bool(layout_of(start))


def _windows(where: Blob, start: bytes, read: _Read) -> Iterator[Blob]:
    data = start + read(LARGE)
    yield where._replace(data=data)
    while more := read(LARGE):
        data = data[-WINDOW:] + more
        yield where._replace(data=data)


def _inside(where: Blob, name: str) -> Blob:
    """Name a part as the decoders would. That of a log or a backup is left unnamed."""
    if where.kind not in ("file", "member"):
        return where
    return where._replace(kind="member", part=within(where.part, name))


def _member(where: Blob, name: str) -> Blob:
    return _inside(where, f"member {name.encode(errors='replace').decode()}")


def _names(where: Blob, *names: str) -> Blob:
    return where._replace(data="\n".join(names).encode(errors="replace"))


@contextmanager
def open_database(path: Path) -> Iterator[sqlite3.Connection]:
    """Open a SQLite file, and change nothing beside it."""
    with ExitStack() as stack:
        address = f"{path.as_uri()}?immutable=1"
        if _has_log(path):  # To read a log, SQLite writes an index of it beside it.
            copy = Path(stack.enter_context(scratch_folder()), "copy")
            shutil.copyfile(path, copy)
            shutil.copyfile(f"{path}-wal", f"{copy}-wal")
            address = copy.as_uri()
        yield stack.enter_context(closing(sqlite3.connect(address, uri=True)))


def _has_log(path: Path) -> bool:
    log = Path(f"{path}-wal")
    return log.is_file() and log.stat().st_size > 0


def read_database(where: Blob, path: Path) -> Iterator[Blob | Unread]:
    """Give the rows and the unused space of a large SQLite file."""
    if where.kind == "file":
        where = where._replace(engine="sqlite")
    all_read = not _has_log(path)
    try:
        with open_database(path) as db:
            yield from _rows(where, db)
    except sqlite3.Error:
        yield Unread(where.place, "it is a SQLite file that can't be read", code="damaged")
        all_read = False
    with path.open("rb") as file:
        yield from _pages(where, Database(cast(bytes, _FileBytes(file))), all_read)


def _rows(where: Blob, db: sqlite3.Connection) -> Iterator[Blob | Unread]:
    db.text_factory = bytes
    for table in [name.decode(errors="replace") for (name,) in db.execute(TABLES)]:
        quoted = table.replace('"', '""')
        cursor = db.execute(f'SELECT * FROM "{quoted}"')
        columns = [each[0] for each in cursor.description]
        if any(fulltext.is_index(table, column) for column in columns):
            why = f"a full-text index is decoded only in a file of up to {LARGE:,} bytes"
            yield Unread(where.place, why, code="too-large", part=f"table {table}")
            continue
        for rows in _batches(cursor):
            for column, cells in zip(columns, zip(*rows, strict=True), strict=True):
                values = (c if isinstance(c, bytes) else str(c).encode() for c in cells if c)
                own = _at(where, "live row", f"table {table}, row *, column {column}")
                for blob in batched(own.kind, own.place, own.part, values):
                    yield blob._replace(engine=own.engine)


def _batches(cursor: sqlite3.Cursor) -> Iterator[list[Any]]:
    rows, size = [], 0
    for row in cursor:
        rows.append(row)
        size += sum([len(cell) for cell in row if type(cell) is bytes])
        if len(rows) == _ROWS_AT_ONCE or size > LARGE:
            yield rows
            rows, size = [], 0
    if rows:
        yield rows


def _pages(where: Blob, database: Database, all_read: bool) -> Iterator[Blob]:
    """Give the unused space. If the rows may not account for the rest, give that too."""
    count, step = len(database.data) // database.size, WINDOW // database.size
    for first in range(1, count + 1, step):
        unused = []
        for number in range(first, min(first + step, count) + 1):
            page = database.page(number)
            if number in database.free_list and page[0] == 0:
                unused.append(page[4:])  # A long row goes on here, after a page's number.
            else:
                unused += [
                    page[start:end].strip(b"\0") + b"\0" for start, end in database.unused(number)
                ]
        yield _at(where, "free page", "page *")._replace(data=b"".join(unused))
        if not all_read:
            offset = (first - 1) * database.size
            used = database.data[max(offset - database.size, 1) : offset + WINDOW]
            yield _at(where, "file", "page *")._replace(data=used)


def _at(where: Blob, kind: Kind, part: str) -> Blob:
    """A row in a backup is no live row."""
    return where._replace(kind=kind, part=part) if where.engine == "sqlite" else where


class _FileBytes:
    """As much of `bytes` as a Database needs. A map of the file would count as our memory."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._size = file.seek(0, io.SEEK_END)

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, span: slice) -> bytes:
        self._file.seek(span.start)
        return self._file.read(span.stop - span.start)
