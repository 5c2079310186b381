"""Finding embeddings in stored data: as packed floats of any width, or printed."""

import re
from collections.abc import Iterator
from typing import Generic, NamedTuple, TypeVar

from adb.residue.patterns import Needles, Vector

T = TypeVar("T")

# A number's type, the bytes of its own before it, and how many of its leading bytes are compared.
# Stores normalise vectors again, which changes the rest. Pickle and msgpack tag each number.
_LAYOUTS = (
    ("<f4", 0, 2),
    ("<f8", 0, 3),
    (">f4", 0, 2),
    (">f4", 1, 2),
    (">f8", 1, 3),
    ("<f2", 0, 2),
    (">f2", 0, 2),
)
_WINDOW = 16
# The most numbers of a sparse vector that are looked up, before the whole is compared.
_LONGEST_NEEDLE = 64
_PRINTED_LENGTH = 7
_PRINTED_LIST = re.compile(rb",\s*-?\d\.\d")


class _Packed(NamedTuple):
    stride: int
    # The first compared byte of every number, then the second, and so on.
    lanes: tuple[bytes, ...]
    # How far its needle's first byte lies from its own.
    needle_at: int

    def is_at(self, data: bytes, start: int) -> bool:
        size = self.stride * (len(self.lanes[0]) - 1) + 1
        return start >= 0 and all(
            data[at : at + size : self.stride] == lane for at, lane in enumerate(self.lanes, start)
        )


class Embeddings(Generic[T]):
    """Any number of vectors, each with a value, that are all found in a few passes."""

    def __init__(self) -> None:
        self._packed: dict[int, Needles[tuple[_Packed, T]]] = {}
        self._printed: Needles[tuple[list[bytes], T]] = Needles()

    def add(self, vector: Vector, value: T) -> None:
        for stretch in _stretches(vector):
            for layout in _LAYOUTS:
                needle, packed = _packed(stretch, *layout)
                if needle:
                    self._packed.setdefault(packed.stride, Needles()).add(needle, (packed, value))
            printed = [
                repr(number).removesuffix(".0")[:_PRINTED_LENGTH].encode()
                for number in stretch.tolist()
            ]
            # The first and the last number may touch a bracket.
            inner = _shortened(printed[1:-1][:_LONGEST_NEEDLE])
            if inner:
                self._printed.add(inner, (printed, value))

    def find(self, data: bytes) -> Iterator[tuple[int, T]]:
        """Give the offset and the value of each vector in some data."""
        if len(data) < _WINDOW:
            return
        for stride, needles in self._packed.items():
            for phase in range(stride):
                for index, _, candidates in needles.find(data[phase::stride]):
                    for packed, value in candidates:
                        if packed.is_at(data, start := phase + index * stride - packed.needle_at):
                            yield start, value
        if self._printed and _PRINTED_LIST.search(data):
            found = self._printed.find(_shortened(data.split(b",")))
            for group in {id(group): group for _, _, group in found}.values():
                for printed, value in group:
                    pattern = rb"[^,]{0,24},\s*".join(map(re.escape, printed))
                    yield from ((each.start(), value) for each in re.finditer(pattern, data))


def _stretches(vector: Vector) -> Iterator[Vector]:
    """Give a stretch from each end, since a page's edge may split one and rounding spoil one."""
    length = float((vector @ vector) ** 0.5)
    if not length:
        return
    for each in [vector] if abs(length - 1) <= 1e-4 else [vector, vector / length]:
        ends = [end for end in (each[:_WINDOW], each[-_WINDOW:]) if len(set(end)) > _WINDOW // 2]
        # A sparse vector is known only as a whole.
        yield from ends or [each]


def _packed(stretch: Vector, dtype: str, tag: int, compared: int) -> tuple[bytes, _Packed]:
    """Return a pattern and its needle, which is a piece of its most varied lane."""
    data, size = stretch.astype(dtype).tobytes(), int(dtype[2])
    first = size - compared if dtype[0] == "<" else 0
    lanes = tuple(data[first + n :: size] for n in range(compared))
    best = max(range(compared), key=lambda n: len(set(lanes[n])))
    zeros = len(lanes[best]) - len(lanes[best].lstrip(b"\0"))
    needle = lanes[best][zeros : zeros + _LONGEST_NEEDLE]
    return needle, _Packed(size + tag, lanes, best + zeros * (size + tag))


def _shortened(numbers: list[bytes]) -> bytes:
    """Spell printed numbers in one way, however many digits each had."""
    return b",".join([each.strip()[:_PRINTED_LENGTH].rstrip(b"0.") for each in numbers])
