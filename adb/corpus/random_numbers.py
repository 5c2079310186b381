"""Seeded choices that come out the same on every platform and Python version."""

import random
from collections.abc import Sequence
from typing import TypeVar

T = TypeVar("T")


class SeededRandom:
    """Built on `random()` alone: Python promises a stable stream for it, but not for `choice`."""

    def __init__(self, seed: str) -> None:
        self._random = random.Random(seed).random

    def below(self, limit: int) -> int:
        return int(self._random() * limit)

    def pick(self, items: Sequence[T]) -> T:
        return items[self.below(len(items))]

    def sample(self, items: Sequence[T], count: int) -> list[T]:
        pool = list(items)
        return [pool.pop(self.below(len(pool))) for _ in range(count)]

    def interleave(self, few: Sequence[T], many: Sequence[T]) -> list[T]:
        """Both in one list. Each keeps its own order."""
        size = len(few) + len(many)
        places, ours, theirs = set(self.sample(range(size), len(few))), iter(few), iter(many)
        return [next(ours if place in places else theirs) for place in range(size)]
