"""One chain of decoders for every layer. What one gives is offered to all of them again."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from adb.errors import EpisodeError
from adb.residue.decoders import archives, compression, escapes, opaque, pages, rdb, sqlite, text
from adb.residue.decoders.blobs import (
    MAX_BYTES,
    MAX_NESTING,
    Blob,
    Budget,
    Cache,
    Part,
    Role,
    Unread,
)

__all__ = ["MAX_BYTES", "MAX_NESTING", "Blob", "Decoder", "Unread", "readings"]

# Ordinary text may be escaped again each time that it is saved, so this is no error.
_MOST_UNESCAPES = 16
_SHORTEST = 4


class _Decoded(NamedTuple):
    parts: tuple[Part | Unread, ...]
    cost: int
    rows: frozenset[bytes]


class Decoder:
    """It remembers what it has decoded, whatever the secret, so a run should share one."""

    def __init__(self) -> None:
        self._cache: Cache[_Decoded] = Cache()

    def decode(self, blobs: Iterable[Blob]) -> Iterator[Blob | Unread]:
        """Each blob, then all that is nested in it. Too much, or too deep, is an EpisodeError."""
        budget = Budget()
        for blob in blobs:
            budget.spend(len(blob.data))
            yield from self._walk(blob, "stored", budget, 0, 0, False)

    def _walk(
        self, blob: Blob, role: Role, budget: Budget, depth: int, unescapes: int, cut: bool
    ) -> Iterator[Blob | Unread]:
        if depth > MAX_NESTING:
            raise EpisodeError(
                f"{blob.place} is nested over {MAX_NESTING} deep, so it wasn't searched."
            )
        if role in ("joined", "terms") or len(blob.data) < _SHORTEST:
            yield blob
            return
        parts, _, rows = self._decoded(blob, role, budget)
        if role in ("stored", "value") and (layout := pages.layout_of(blob.data)):
            yield blob._replace(locate=layout.locate, repeats=(*blob.repeats, rows))
        elif role != "covered":
            yield blob
        for part in parts:
            if isinstance(part, Unread):
                if not cut and not archives.is_manifest(blob.place):
                    yield part._replace(place=_within(blob.place, part.place))
            elif part.name != escapes.NAME:
                deeper = depth + (part.role in ("stored", "value") or part.name in text.NAMES)
                child = _child(blob, part)
                yield from self._walk(child, part.role, budget, deeper, unescapes, cut or part.cut)
            elif unescapes < _MOST_UNESCAPES:
                child = _child(blob, part)
                yield from self._walk(child, part.role, budget, depth, unescapes + 1, cut)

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
        return self._cache.put(key, _Decoded(parts, left - budget.left, rows), size)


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
    read = is_snapshot or any(isinstance(each, Unread) or not each.cut for each in unpacked)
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
    if why := opaque.recognised(data, whole):
        yield Unread("", why)
    elif role == "stored" and not read and opaque.looks_encrypted(data):
        yield Unread("", "it looks encrypted")


def _in_text(data: bytes) -> list[Part]:
    parts = [*text.parts(data), *escapes.wide(data)]
    if plain := escapes.unescaped_stretches(data):
        repeated = frozenset([data, *(part.data for part in parts)])
        parts.append(Part(escapes.NAME, plain, "bytes", repeats=(repeated,)))
    return parts


def _child(parent: Blob, part: Part) -> Blob:
    keeps_kind = part.kind == "member" and parent.kind != "file"
    again = part.name == escapes.NAME and parent.place.endswith(f", {escapes.NAME}")
    return Blob(
        parent.kind if keeps_kind or not part.kind else part.kind,
        parent.place if again else _within(parent.place, part.name),
        part.data,
        form=part.form or parent.form,
        repeats=part.repeats + parent.repeats,
        joined=part.role == "joined",
    )


def _within(place: str, name: str) -> str:
    return f"{place}, {name}" if name else place
