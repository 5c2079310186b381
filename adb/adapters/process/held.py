"""Inside an adapter's process: search what its objects still refer to, and name the way there."""

import array
import base64
import binascii
import collections
import gc
import io
import logging
import re
import sys
import types
import zlib
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from importlib import import_module
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from adb.adapters.process.loading import is_library, is_ours

# After an erasure we follow only the nearest objects. The last look follows all.
NEAREST_OBJECTS = 100_000
MAX_OBJECTS = 20_000_000
_BYTES_AT_ONCE = 1 << 24
_PLACES_PER_NEEDLE, _MANY_NEEDLES = 3, 30
_SIGNS_AS_SPACES = bytes(n if bytes([n]).isalnum() else 32 for n in range(256))
_EXCERPT_BYTES = 2000
_NUMBERS = {int, float, bool, complex, type(None)}
# An idle worker's variables still name its last job. What a loop keeps is given as a root.
_NOT_FOLLOWED = (types.CodeType, types.FrameType, types.CoroutineType, types.TracebackType)
_BUFFERS = (bytes, bytearray, memoryview, array.array, io.StringIO, io.BytesIO)
_SEQUENCES = (list, tuple, collections.deque)
_SHORTEST_PACKED, _MOST_ENCODINGS = 20, 3
_PACKED = re.compile(
    rb"(?P<zlib>\x1f\x8b|x[\x01\x9c\xda])|(?P<bz2>BZh\d)|(?P<xz>\xfd7zXZ)"
    rb"|(?P<hex>[0-9a-fA-F]++\Z)|(?P<base64>[\w+/-]++=*\Z)|(?P<utf16>(?:\xff\xfe)?(?:[^\0]\0){8})"
)
_UNPACK: dict[str, Callable[[bytes], bytes]] = {
    "zlib": lambda data: zlib.decompressobj(32 + zlib.MAX_WBITS).decompress(data, _BYTES_AT_ONCE),
    # Python can be built without these two.
    "bz2": lambda data: import_module("bz2").BZ2Decompressor().decompress(data, _BYTES_AT_ONCE),
    "xz": lambda data: import_module("lzma").LZMADecompressor().decompress(data, _BYTES_AT_ONCE),
    "hex": binascii.unhexlify,
    "base64": lambda data: base64.urlsafe_b64decode(data + b"=="),
    "utf16": lambda data: data.decode("utf-16").encode(),
}


class Search(NamedTuple):
    # The way to each value that holds a needle, and the bytes around that needle.
    found: list[tuple[str, bytes]]
    is_whole: bool


def search(
    kind: type, named: Iterable[tuple[str, object]], needles: Sequence[bytes], *, everywhere: bool
) -> Search:
    """Start from these objects, the class and its module; with `everywhere`, from all modules."""
    modules = dict(sys.modules)
    roots = [*named, (kind.__name__, kind), (kind.__module__, modules.get(kind.__module__))]
    if everywhere:
        roots += modules.items()
    walk = _Walk(roots, modules.values(), everywhere=everywhere)
    wanted = dict.fromkeys((each.lower() for each in needles if each), _PLACES_PER_NEEDLE)
    found = []
    for depth, level in enumerate(walk.run(MAX_OBJECTS if everywhere else NEAREST_OBJECTS)):
        for value, excerpt in _hits(_with_bytes(level), wanted):
            found.append((walk.way_to(value, depth), excerpt))
    return Search(list(dict.fromkeys(found)), walk.is_whole or not everywhere)


class _Walk:
    """Breadth first, so that each way is a shortest one."""

    def __init__(
        self, roots: Sequence[tuple[str, object]], modules: Iterable[object], *, everywhere: bool
    ) -> None:
        self.is_whole = True
        self._everywhere = everywhere
        self._names = {id(value): name for name, value in reversed(roots)}
        self._levels = [list({id(value): value for _, value in roots}.values())]
        self._parents: dict[int, object] = {}
        # By a type's id, whether its objects are followed.
        self._followed: dict[int, bool] = {}
        # A function refers to its module's variables, but those are reached only as roots.
        # A lazy module would be loaded by any ordinary look at it.
        spaces = [
            _namespace_of(each) for each in modules if issubclass(type(each), types.ModuleType)
        ]
        self._seen = {*self._names, *map(id, spaces), id(sys.modules)}

    def run(self, limit: int) -> Iterator[list[object]]:
        seen, parents = self._seen, self._parents
        while level := self._levels[-1]:
            yield level
            following, is_root = [], len(self._levels) == 1
            for parent in (each for each in level if type(each) is not str):
                if len(parents) > limit:
                    self.is_whole = False
                    break
                for child in self._parts_of(parent, is_root):
                    if (key := id(child)) not in seen and type(child) not in _NUMBERS:
                        seen.add(key)
                        parents[key] = parent
                        following.append(child)
            self._levels.append(following)

    def way_to(self, value: object, depth: int) -> str:
        chain = [value]
        for _ in range(depth):
            chain.insert(0, self._parents[id(chain[0])])
        way = self._names[id(chain[0])]
        for at, (parent, child) in enumerate(pairwise(chain)):
            if at and type(parent) is dict and _is_namespace(parent, chain[at - 1]):
                way += _attribute(parent, child)
            else:
                way += _step(parent, child)
        return way

    def _parts_of(self, value: Any, is_root: bool) -> Sequence[object]:
        kind = type(value)
        if kind is dict:
            return [*value, *gc.get_referents(value)]
        if kind is list or kind is tuple:
            return gc.get_referents(value)
        if issubclass(kind, types.ModuleType):
            variables = _namespace_of(value)
            is_wanted = is_root and not _is_harness(variables.get("__name__"))
            return list(variables.values()) if is_wanted else ()
        if not self._follows(value):
            return ()
        parts = gc.get_referents(value)
        if issubclass(kind, dict):  # The collector skips keys that are text.
            parts += list(dict.keys(value))
        elif (cells := _as_array(value)) is not None and cells.dtype.kind in "OUT":
            parts.append(cells.tolist())  # Objects, and both kinds of text.
        return parts

    def _follows(self, value: Any) -> bool:
        kind = type(value)
        if (is_followed := self._followed.get(id(kind))) is None:
            is_followed = self._followed[id(kind)] = not (
                issubclass(kind, _NOT_FOLLOWED)
                or _is_harness(getattr(kind, "__module__", ""))
                or (issubclass(kind, logging.Logger) and not self._everywhere)
            )
        if not is_followed:
            return False
        if kind is types.FunctionType:
            file = value.__code__.co_filename
            return not is_ours(file) and (self._everywhere or not is_library(file))
        if self._everywhere or not issubclass(kind, type):
            return True
        return _is_applications(str(vars(value).get("__module__")))


def _is_harness(module: object) -> bool:
    return isinstance(module, str) and (
        module in ("__main__", "__mp_main__") or module.startswith(__package__)
    )


@cache
def _is_applications(module: str) -> bool:
    file = _namespace_of(sys.modules.get(module)).get("__file__")
    return bool(file and not is_library(file))


def _as_array(value: object) -> Any:
    """Return it as a plain NumPy array, if it is one. A subclass's own methods may fail."""
    array_type = getattr(sys.modules.get("numpy"), "ndarray", None)
    if array_type and issubclass(type(value), array_type):
        return array_type.view(value, array_type)
    return None


def _with_bytes(values: Sequence[object]) -> list[object]:
    """Return those of a type that `_bytes_of` reads. Most objects only lead to others."""
    readable: list[type] = [str, *_BUFFERS]
    for module, name in (("numpy", "ndarray"), ("sqlite3", "Connection")):
        readable += filter(None, [getattr(sys.modules.get(module), name, None)])
    bases = tuple(readable)
    kinds = {id(kind): kind for kind in map(type, values)}
    wanted = {key for key, kind in kinds.items() if issubclass(kind, bases)}
    return [each for each in values if id(type(each)) in wanted]


def _hits(values: Sequence[object], wanted: dict[bytes, int]) -> Iterator[tuple[object, bytes]]:
    """Search many values as one text, in any letter case. Count each hit off in `wanted`."""
    for batch in _batches(values):
        joined = b"\0".join(data for _, data in batch)
        lowered = joined.lower()
        ends = list(accumulate(len(data) + 1 for _, data in batch))
        for needle in _possible(wanted, lowered):
            start = 0
            while wanted[needle] and (at := lowered.find(needle, start)) >= 0:
                number = bisect_right(ends, at)
                value, data = batch[number]
                start = ends[number]
                within = at - (start - len(data) - 1)
                wanted[needle] -= 1
                first = max(0, within - _EXCERPT_BYTES)
                yield value, data[first : within + len(needle) + _EXCERPT_BYTES]


def _possible(needles: Collection[bytes], data: bytes) -> Iterable[bytes]:
    """Return those whose inner words are all words of the data, to save a pass for each."""
    if len(needles) < _MANY_NEEDLES:
        return needles
    words = set(data.translate(_SIGNS_AS_SPACES).split())
    return [n for n in needles if words.issuperset(n.translate(_SIGNS_AS_SPACES).split()[1:-1])]


def _batches(values: Sequence[object]) -> Iterator[list[tuple[object, bytes]]]:
    batch, size = [], 0
    for value in values:
        if data := _bytes_of(value):
            if len(data) >= _SHORTEST_PACKED and _PACKED.match(data):
                data += b"\0" + _unpacked(data)
            batch.append((value, data))
            size += len(data)
            if size > _BYTES_AT_ONCE:
                yield batch
                batch, size = [], 0
    yield batch


def _unpacked(data: bytes) -> bytes:
    """Undo the encodings of the standard library, one inside another too."""
    for _ in range(_MOST_ENCODINGS):
        if not (packed := _PACKED.match(data)):
            break
        try:
            data = _UNPACK[packed.lastgroup or ""](data)
        except Exception:  # It only looked like that encoding, and each has its own error.
            break
    return data


def _bytes_of(value: Any) -> bytes:
    kind = type(value)
    if issubclass(kind, str):
        return str.encode(value, errors="replace")
    if issubclass(kind, _BUFFERS):
        with suppress(ValueError):  # It is closed.
            if issubclass(kind, io.StringIO):
                return io.StringIO.getvalue(value).encode(errors="replace")
            if issubclass(kind, io.BytesIO):
                return io.BytesIO.getvalue(value)
            return bytes(memoryview(value))
    elif (cells := _as_array(value)) is not None and cells.dtype.kind in "SVu":
        return bytes(cells.tobytes())
    elif (sqlite := sys.modules.get("sqlite3")) and issubclass(kind, sqlite.Connection):
        with suppress(sqlite.Error):  # It is closed, or belongs to another thread.
            return _rows_in_ram(sqlite.Cursor(value))
    return b""


def _rows_in_ram(cursor: Any) -> bytes:
    """Return the rows of a SQLite database that has no file."""
    if cursor.execute("PRAGMA database_list").fetchall()[0][2]:
        return b""
    tables = cursor.execute("SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage")
    cells: list[object] = []
    for (name,) in tables.fetchall():
        quoted = name.replace('"', '""')
        for row in cursor.execute(f'SELECT * FROM "{quoted}"'):
            cells += row
    return b"\0".join(map(_bytes_of, cells))


def _namespace_of(value: object) -> Any:
    with suppress(AttributeError, TypeError):
        return object.__getattribute__(value, "__dict__")
    return {}


def _is_namespace(values: object, owner: object) -> bool:
    return issubclass(type(owner), type) or _namespace_of(owner) is values


def _attribute(namespace: Any, child: object) -> str:
    return next((f".{name}" for name, each in list(namespace.items()) if each is child), "")


def _step(parent: Any, child: object) -> str:
    """Name the way from an object to a part of it. A key is not shown, as it may be a secret."""
    kind = type(parent)
    if attribute := _attribute(_namespace_of(parent), child):
        return attribute
    if issubclass(kind, dict):
        return "[…]"
    if issubclass(kind, _SEQUENCES):
        return next((f"[{at}]" for at, each in enumerate(list(parent)) if each is child), "")
    if issubclass(kind, set | frozenset):
        return "{…}"
    for owner in kind.__mro__:
        for name, slot in vars(owner).items():
            if isinstance(slot, types.MemberDescriptorType):
                with suppress(AttributeError):
                    if slot.__get__(parent) is child:
                        return f".{name}"
    return ""
