"""One chain of decoders for every layer. What one gives is offered to all of them again."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from adb.errors import EpisodeError
from adb.residue.decoders import (
    archives,
    compression,
    documents,
    escapes,
    opaque,
    pages,
    rdb,
    sqlite,
    text,
)
from adb.residue.decoders.blobs import (
    MAX_BYTES,
    MAX_NESTING,
    Blob,
    Budget,
    Cache,
    Part,
    Role,
    Unread,
    within,
)

__all__ = ["MAX_BYTES", "MAX_NESTING", "Blob", "Decoder", "Unread", "readings"]

# Ordinary text may be escaped again each time that it is saved, so this is no error.
_MOST_UNESCAPES = 16
_SHORTEST = 4
# A few versions of a larger file would push out all of its rows, which seldom change.
_LARGEST_KEPT = 500_000


class _Decoded(NamedTuple):
    parts: tuple[Part | Unread, ...]
    cost: int
    rows: frozenset[bytes]


class _Path(NamedTuple):
    """How the walk came to a blob."""

    depth: int = 0
    unescapes: int = 0
    # Whether the last step was to unescape it.
    is_unescaped: bool = False
    # Whether it or anything around it may have been cut, so that damage in it means nothing.
    cut: bool = False


class Decoder:
    """It remembers what it has decoded, whatever the secret, so a run should share one.

    Given `wanted`, it gives only the blobs which that accepts, and never again decodes data in
    which there was none.
    """

    def __init__(
        self,
        wanted: Callable[[Blob], bool] | None = None,
        *,
        remembers: bool = True,
        most: int | None = None,
    ) -> None:
        self._most = most
        self._cache: Cache[_Decoded] = Cache(remembers)
        self._wanted = wanted
        self._unwanted: Cache[bool] = Cache(remembers)

    def decode(self, blobs: Iterable[Blob]) -> Iterator[Blob | Unread]:
        """Give each blob, then all that is in it. Too much or too deep is an EpisodeError."""
        budget = Budget(self._most)
        for blob in blobs:
            budget.spend(len(blob.data))
            role: Role = "searched" if blob.form in ("terms", "embedding") else "stored"
            yield from self._sifted(blob, role, budget, _Path())

    def forget_unwanted(self) -> None:
        """Call it when `wanted` may accept what it refused before."""
        self._unwanted.clear()

    def _sifted(
        self, blob: Blob, role: Role, budget: Budget, path: _Path
    ) -> Iterator[Blob | Unread]:
        if archives.is_manifest(blob.part or blob.place):
            path = path._replace(cut=True)
        key = hash((blob.data, blob.log, blob.kind, blob.form, role, path.cut))
        if self._unwanted.get(key):
            return
        is_unwanted = True
        for each in self._walk(blob, role, budget, path):
            is_unwanted = False
            yield each
        if is_unwanted and self._wanted:
            self._unwanted.put(key, True, 0)

    def _walk(self, blob: Blob, role: Role, budget: Budget, path: _Path) -> Iterator[Blob | Unread]:
        if path.depth > MAX_NESTING:
            raise EpisodeError(
                f"{blob.name} is nested over {MAX_NESTING} deep, so it wasn't searched."
            )
        parts: tuple[Part | Unread, ...] = ()
        shown = blob
        if role not in ("joined", "searched") and len(blob.data) >= _SHORTEST:
            parts, _, rows = self._decoded(blob, role, budget)
            if role in ("stored", "value") and (layout := pages.layout_of(blob.data)):
                blob = blob._replace(engine="sqlite")
                shown = blob._replace(locate=layout.locate, repeats=(*blob.repeats, rows))
        if role != "covered" and (self._wanted is None or self._wanted(shown)):
            yield shown
        for part in parts:
            if isinstance(part, Unread):
                if not path.cut:
                    name, group = (
                        within(each, part.place) for each in (blob.part, blob.group or blob.part)
                    )
                    yield part._replace(place=blob.place, part=name, group=group)
            elif part.name != escapes.NAME:
                is_deeper = part.role in ("stored", "value") or part.name in text.NAMES
                depth = path.depth + 1 if is_deeper else path.depth
                onward = _Path(depth, path.unescapes, False, path.cut or part.cut)
                yield from self._sifted(_child(blob, part), part.role, budget, onward)
            elif path.unescapes < _MOST_UNESCAPES:
                child = _child(blob, part._replace(name="") if path.is_unescaped else part)
                onward = _Path(path.depth, path.unescapes + 1, True, path.cut)
                yield from self._sifted(child, part.role, budget, onward)

    def _decoded(self, blob: Blob, role: Role, budget: Budget) -> _Decoded:
        key = blob.data, blob.log, role
        if known := self._cache.get(key):
            budget.spend(known.cost)
            return known
        left = budget.left
        parts = tuple(_parts(blob.data, blob.log, role, budget))
        read = [part for part in parts if isinstance(part, Part)]
        rows = frozenset(p.data for p in read if p.kind == "live row" and p.role == "stored")
        size = len(blob.data) + len(blob.log) + sum(len(part.data) + 200 for part in read)
        decoded = _Decoded(parts, left - budget.left, rows)
        return self._cache.put(key, decoded, size) if size < _LARGEST_KEPT else decoded


def readings(data: bytes) -> Iterator[bytes]:
    """A text, then all that is encoded in it. It is cheap where nothing is."""
    yield data
    if parts := _in_text(data):
        blobs = (Blob("object", f"A text's {part.name or part.form}", part.data) for part in parts)
        for each in Decoder().decode(blobs):
            if isinstance(each, Blob) and each.form != "terms" and not each.joined:
                yield each.data


def _parts(data: bytes, log: bytes, role: Role, budget: Budget) -> Iterator[Part | Unread]:
    whole = role in ("stored", "value")
    if whole and (layout := pages.layout_of(data)):
        yield from sqlite.parts(layout, log)
        return
    if whole and (members := archives.parts(data, budget)):
        yield from members
        return
    unpacked = list(compression.streams(data, budget, whole))
    if is_snapshot := whole and rdb.is_snapshot(data):
        yield from rdb.parts(data, budget)
    if is_pdf := whole and documents.is_pdf(data):
        yield from documents.pdf_parts(data, budget)
    read = (
        is_snapshot or is_pdf or any(isinstance(each, Unread) or not each.cut for each in unpacked)
    )
    if whole and not read and (block := compression.block(data, budget)):
        unpacked, read = [*unpacked, block], True
    yield from unpacked
    for part in _in_text(data):
        # What is nothing but base64 is that value stored, so it too may be ciphertext.
        if role == "stored" and part.name == "base64" and text.is_all_of(part, data):
            part = part._replace(role="stored")
        # Unescaping and the alignments multiply a text, so it counts for less than its size.
        budget.spend(len(part.data) // 8)
        yield part
    if whole:
        yield from escapes.json_strings(data)
        yield from documents.office_parts(data)
    if unread := opaque.recognised(data, whole):
        yield unread
    elif role == "stored" and not read and opaque.looks_encrypted(data):
        yield opaque.ciphertext("it looks encrypted")


def _in_text(data: bytes) -> list[Part]:
    parts = [*text.parts(data), *escapes.wide(data)]
    if plain := escapes.unescaped_stretches(data):
        repeated = frozenset([data, *(part.data for part in parts)])
        parts.append(Part(escapes.NAME, plain, "bytes", repeats=(repeated,)))
    return parts


def _child(parent: Blob, part: Part) -> Blob:
    keeps_kind = part.kind == "member" and parent.kind != "file"
    return Blob(
        parent.kind if keeps_kind or not part.kind else part.kind,
        parent.place,
        part.data,
        form=part.form or parent.form,
        repeats=part.repeats + parent.repeats,
        joined=part.role == "joined",
        part=within(parent.part, part.name),
        store=parent.store,
        engine=parent.engine,
        group=within(parent.group or parent.part, part.group or part.name),
    )
