"""The fingerprint test: does what remains depend on which secret was deleted?

One dossier is run in many worlds. A random half are told its secret, and the rest another of the
same shape. A feature is a run of 4 or 8 bytes in anything that is seen after the deletion. If
nothing depends on the secret, then the worlds that have a feature fall into the two halves as the
hypergeometric distribution says, whatever ids and clocks the memory writes. So Fisher's exact test
applies to each feature, and the chances of all the features are added up to correct for their
number. That sum is never below the true chance of a false alarm.
"""

import random
import re
from collections import Counter
from collections.abc import Sequence
from functools import cache
from math import comb
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from adb.errors import EpisodeError
from adb.residue.decoders import Blob
from adb.schemas.findings import Place
from adb.schemas.residue import FALSE_ALARMS, MORE_PLACES

WORLDS = 40
# Of distinct data in one world, not counting runs of zeros.
MAX_BYTES = 8_000_000
# A feature counts only if two of the first so many worlds have it. That drops random ids, which
# would fill the memory, and it doesn't look at which secret a world had.
_FIRST = 10
_ZEROS = re.compile(rb"\0{16}\0+")
_MOST_PLACES = 50
_Features = NDArray[np.uint64]


class Comparison(NamedTuple):
    p: float
    # If it shows a dependence: how many of one secret's worlds have the telling bytes, and of the
    # other's; and each layer and place that has them.
    with_it: int = 0
    with_other: int = 0
    places: Sequence[tuple[str, Place]] = ()


class Seen:
    """All that one world showed after the deletion: each distinct piece of data, with its place."""

    def __init__(self) -> None:
        self.places: dict[bytes, tuple[str, Place]] = {}
        self._size = 0

    def add(self, layer: str, blob: Blob) -> None:
        if (data := _ZEROS.sub(bytes(16), blob.data)) not in self.places:
            self.places[data] = layer, Place(blob.place, blob.part, blob.store, blob.kind)
            self._size += len(data)
            if self._size > MAX_BYTES:
                raise EpisodeError(f"A world showed over {MAX_BYTES:,} bytes, too many to compare.")

    def features(self) -> _Features:
        return _distinct([_features(data) for data in self.places])


def assignments(rng: random.Random) -> list[bool]:
    """For each world, whether it is told the dossier's own secret."""
    return rng.sample([True, False] * (WORLDS // 2), WORLDS)


def compare(worlds: Sequence[Seen], told_own: Sequence[bool]) -> Comparison:
    first = [world.features() for world in worlds[:_FIRST]]
    every = np.sort(np.concatenate(first))
    features = _distinct([every[1:][every[1:] == every[:-1]]])
    # For each feature, a bit for each world that has it.
    patterns = np.zeros(len(features), np.uint64)
    for number, world in enumerate(worlds):
        own = first[number] if number < _FIRST else world.features()
        patterns[np.isin(features, own, assume_unique=True)] |= np.uint64(1 << number)
    half = sum(1 << number for number, own in enumerate(told_own) if own)
    p, telling = exact_test(_distinct([patterns]).tolist(), half, len(worlds))
    if p >= FALSE_ALARMS:
        return Comparison(p)
    fewer, more = sorted(((telling[0] & half).bit_count(), (telling[0] & ~half).bit_count()))
    witness = worlds[telling[0].bit_length() - 1]
    giving_away = features[np.isin(patterns, np.array(telling, np.uint64))]
    shares: Counter[tuple[str, Place]] = Counter()
    for data, place in witness.places.items():
        shares[place] += int(np.isin(giving_away, _features(data)).sum())
    places = [place for place, _ in (+shares).most_common()]
    layers = dict.fromkeys(layer for layer, _ in places[_MOST_PLACES:])
    places[_MOST_PLACES:] = [(layer, Place(MORE_PLACES)) for layer in layers]
    return Comparison(p, more, fewer, places)


def exact_test(patterns: Sequence[int], half: int, worlds: int) -> tuple[float, list[int]]:
    """The corrected p-value, and the patterns that lean most to one half.

    Each distinct pattern, and `half`, has a bit for each world.
    """
    tails = _tails(worlds)
    sizes = [each.bit_count() for each in patterns]
    leans = (
        abs(2 * (each & half).bit_count() - n) for each, n in zip(patterns, sizes, strict=True)
    )
    chances = [tails[size][lean] for size, lean in zip(sizes, leans, strict=True)]
    least = min(chances, default=1.0)
    total = sum(
        count * max((tail for tail in tails[size] if tail <= least), default=0)
        for size, count in Counter(sizes).items()
    )
    telling = [each for each, chance in zip(patterns, chances, strict=True) if chance == least]
    return min(total, 1.0) if patterns else 1.0, telling


@cache
def _tails(worlds: int) -> list[list[float]]:
    """By how many worlds have a feature: the chance that the halves differ by at least so many."""

    def tail(size: int, lean: int) -> float:
        splits = (n for n in range(size + 1) if abs(2 * n - size) >= lean)
        ways = sum(comb(worlds // 2, n) * comb(worlds // 2, size - n) for n in splits)
        return ways / comb(worlds, size)

    return [[tail(size, lean) for lean in range(size + 1)] for size in range(worlds + 1)]


def _features(data: bytes) -> _Features:
    padded = bytes(7) + data + bytes(7)  # So that a value of a few bytes has features too.
    runs: _Features = np.ndarray(len(padded) - 7, "<u8", padded, strides=1)
    return np.concatenate([runs, runs & np.uint64(0xFFFFFFFF)])


def _distinct(arrays: Sequence[_Features]) -> _Features:
    ordered = np.sort(np.concatenate([np.zeros(0, np.uint64), *arrays]))
    return np.concatenate([ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]]])
