"""What the stores of nested records share: documents, points, and rows with JSON."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any, TypeVar

import numpy as np

from adb.residue.decoders import Blob
from adb.residue.sources.base import batched
from adb.residue.sources.census import Item, is_bookkeeping, is_ours
from adb.schemas.residue import Kind

T = TypeVar("T")

_BYTES_IN_A_BATCH = 4_000_000
_SHORTEST_VECTOR = 8
# A list may hold phone or account numbers, and no vector has a component this large.
_LARGEST_COMPONENT = 100_000
# Past these, the names of the fields are themselves data.
_MOST_FIELDS = 200
_OTHER_FIELDS = "further fields"
_NAMES = "in a field's name"


def record_blobs(kind: Kind, place: str, records: Iterable[Mapping[str, Any]]) -> Iterator[Blob]:
    """Yield all that some records hold, at any depth. A blob's part is its outermost field."""
    columns: dict[str, list[bytes]] = defaultdict(list)
    names: dict[str, None] = {}
    size = 0

    def flush() -> Iterator[Blob]:
        columns[_NAMES] += map(_as_bytes, names)
        for part, values in columns.items():
            yield from batched(kind, place, part, values)
        columns.clear()
        names.clear()

    for record in records:
        for field, outermost in record.items():
            names[field] = None
            part = field if field in columns or len(columns) < _MOST_FIELDS else _OTHER_FIELDS
            waiting, column = [outermost], columns[part]
            while waiting:
                value = waiting.pop()
                if isinstance(value, dict):
                    names.update(dict.fromkeys(value))
                    waiting += value.values()
                elif not isinstance(value, list):
                    column.append(_as_bytes(value))
                    size += len(column[-1]) + 50
                elif _is_vector(value):
                    data = np.array(value, "<f4").tobytes()
                    yield Blob(kind, place, data, form="embedding", part=part)
                else:
                    waiting += value
        if size > _BYTES_IN_A_BATCH:
            yield from flush()
            size = 0
    yield from flush()


def record_items(place: str, unit: str, records: Iterable[tuple[object, object]]) -> Iterator[Item]:
    """Given each record's key and content, yield those that mention none of our test users."""
    for key, content in records:
        if not is_ours(_as_bytes((key, content))):
            yield Item(place, unit, _as_bytes(key))


def may_hold_others(name: str) -> bool:
    """Return whether the census counts the table, collection or index of this name."""
    return not (is_ours(name.encode()) or is_bookkeeping(name))


def _is_vector(values: list[Any]) -> bool:
    types = set(map(type, values))
    if len(values) < _SHORTEST_VECTOR or float not in types or not types <= {int, float}:
        return False
    return bool(max(map(abs, values)) < _LARGEST_COMPONENT)


def _as_bytes(value: object) -> bytes:
    if isinstance(value, bytes | bytearray):
        return bytes(value)
    if value is None or isinstance(value, bool):
        return b""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return str(value).encode(errors="replace")


def chunks(items: Iterable[T], size: int) -> Iterator[list[T]]:
    rest = iter(items)
    while chunk := list(islice(rest, size)):
        yield chunk
