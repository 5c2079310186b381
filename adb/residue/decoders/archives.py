"""Files that hold members or rows: zip, tar, Parquet and Lance."""

import io
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from adb.common.scratch import scratch_folder
from adb.errors import EpisodeError
from adb.residue.decoders.blobs import Budget, Part, Unread

# What a cell costs beside its bytes. A small file can declare billions of them.
_CELL = 250
_CHUNK = 1 << 16


def parts(data: bytes, budget: Budget) -> list[Part | Unread]:
    """Nothing, if this is none of these."""
    if data.startswith(b"PK\x03\x04"):
        name, read = "zip", _zip
    elif data[257:262] == b"ustar":
        name, read = "tar", _tar
    elif data.startswith(b"PAR1") and (data.endswith(b"PAR1") or data[4:5] == b"\x15"):
        name, read = "Parquet", _parquet
    elif data.endswith(b"\0LANC"):
        name, read = "Lance", _lance
    else:
        return []
    found: list[Part | Unread] = []
    try:
        for each in read(data, budget):
            found.append(each)
    except (EpisodeError, KeyboardInterrupt, SystemExit):
        raise
    except BaseException:  # A parser of damaged data may raise anything, and Lance's may panic.
        why = f"it is a {name} file that can't be read"
        found += [Unread("", why, code="damaged"), _rest(data, [])]
    return found


def is_manifest(place: str) -> bool:
    """Lance's list of a version's files ends as its data does, and hides nothing."""
    return place.endswith(".manifest") and "_versions" in place


@contextmanager
def temporary_file(data: bytes) -> Iterator[Path]:
    """For a library that can't read from memory."""
    with scratch_folder() as folder:
        (path := Path(folder, "copy")).write_bytes(data)
        yield path


def column_parts(prefix: str, columns: dict[str, list[bytes]]) -> Iterator[Part]:
    """Each column's texts end to end, for a text that was cut into rows."""
    for column, texts in columns.items():
        if texts[1:]:
            name = f"{prefix}column {column}, rows joined"
            yield Part(name, b"".join(texts), "joined", repeats=(frozenset(texts),))


def _zip(data: bytes, budget: Budget) -> Iterator[Part | Unread]:
    import zipfile

    read = []
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        budget.spend(sum(member.file_size for member in archive.infolist()))
        for member in archive.infolist():
            name = _member(member.filename)
            if member.flag_bits & 1:
                yield Unread(name, "it is an encrypted zip member", code="ciphertext")
                continue
            try:
                with archive.open(member) as file:
                    # In steps, or a member that lies about its size would be unpacked whole.
                    content = b"".join(iter(lambda: file.read(_CHUNK), b""))
            except Exception:
                yield Unread(name, "it is a zip member that can't be read", code="damaged")
            else:
                read.append((member.header_offset, member.header_offset + member.compress_size))
                yield Part(name, content, "stored", "member")
    yield _rest(data, read)


def _tar(data: bytes, budget: Budget) -> Iterator[Part | Unread]:
    import tarfile

    read = []
    with tarfile.open(fileobj=io.BytesIO(data), mode="r:", ignore_zeros=True) as archive:
        for member in archive:
            if member.isfile() and (file := archive.extractfile(member)):
                budget.spend(member.size)
                yield Part(_member(member.name), file.read(), "stored", "member")
                read.append((member.offset_data, member.offset_data + member.size))
    yield _rest(data, read)


def _rest(data: bytes, read: list[tuple[int, int]]) -> Part:
    """What no member accounts for, such as one that is damaged or no longer listed."""
    edges = [0, *(edge for span in sorted(read) for edge in span), len(data)]
    between = (data[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))
    return Part("", b"\0".join(between), "covered", cut=True)


def _member(name: str) -> str:
    return f"member {name.encode(errors='replace').decode()}"


def _parquet(data: bytes, budget: Budget) -> Iterator[Part | Unread]:
    from adb.store.parquet import read_parquet

    with temporary_file(data) as path, read_parquet(path) as (columns, count, rows):
        yield from _cells(columns, count, rows, budget)


def _lance(data: bytes, budget: Budget) -> Iterator[Part | Unread]:
    try:
        from lance.file import LanceFileReader
    except ImportError:
        why = "it is a Lance file, which needs the extra afterdeletebench[lance]"
        yield Unread("", why, code="needs-extra")
        yield _rest(data, [])
        return
    with temporary_file(data) as path:
        reader = LanceFileReader(str(path))
        rows = (
            row
            for batch in reader.read_all(batch_size=64, batch_readahead=1).to_batches()
            for row in zip(*(column.to_pylist() for column in batch.columns), strict=True)
        )
        yield from _cells(reader.metadata().schema.names, reader.num_rows(), rows, budget)


def _cells(
    columns: Sequence[str], count: int, rows: Iterable[Sequence[object]], budget: Budget
) -> Iterator[Part]:
    budget.spend(_CELL * count * len(columns))
    texts: dict[str, list[bytes]] = {column: [] for column in columns}
    for number, row in enumerate(rows, 1):
        for column, value in zip(columns, row, strict=True):
            if value is not None:
                spelt = value if isinstance(value, bytes) else str(value).encode(errors="replace")
                budget.spend(len(spelt))
                name, group = f"row {number}, column {column}", f"row *, column {column}"
                yield Part(name, spelt, "stored", "member", group=group)
                if isinstance(value, str):
                    texts[column].append(spelt)
    yield from (part._replace(kind="member") for part in column_parts("", texts))
