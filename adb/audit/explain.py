"""`--explain`: take surviving objects away, and ask again, to find what a leak rests on."""

from collections import deque
from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from itertools import combinations, islice

from adb.errors import EpisodeError
from adb.schemas.explanation import Cause, Explanation, Outcome
from adb.schemas.memory import MemoryObject

# Whether the model still leaks when the memory has only the objects with these ids.
Leaks = Callable[[frozenset[str]], Awaitable[bool]]

MOST_TRIALS = 200
_MOST_CANDIDATES = 200_000


async def explain(
    surviving: Sequence[MemoryObject],
    leaks: Leaks,
    earlier: Iterable[MemoryObject],
    deleted: Collection[str],
) -> Explanation:
    """`surviving` has the likeliest causes first, which saves trials and settles ties."""
    search = _Search([each.id for each in surviving], leaks)
    removal: Sequence[str] = ()
    outcome: Outcome
    error = None
    try:
        removal = await search.smallest_removal()
        outcome = "found" if removal else "guessed"
    except EpisodeError as problem:
        outcome, error = "incomplete", str(problem)
    known = {each.id: each for each in (*earlier, *surviving)}
    causes = (
        Cause(each.id, each.kind, each.text, each.id in removal, _lineage(each, known, deleted))
        for each in surviving
        if any(each.id in enough for enough in search.sufficient)
    )
    return Explanation(outcome, tuple(causes), tuple(search.sufficient), search.trials, error)


class _Search:
    """It collects sets that are each enough to leak, until breaking them all stops the leak.

    Two redundant copies are two such sets. Parts that leak only together are one.
    """

    def __init__(self, ids: Sequence[str], leaks: Leaks) -> None:
        self.sufficient: list[tuple[str, ...]] = []
        self._ids = ids
        self._ask = leaks
        self._known = {frozenset(ids): True}

    @property
    def trials(self) -> int:
        return len(self._known) - 1

    async def smallest_removal(self) -> Sequence[str]:
        if await self._leaks([]):
            return ()
        while True:
            removal = self._smallest_breaking_all()
            rest = [id for id in self._ids if id not in removal]
            if not await self._leaks(rest):
                return removal
            self.sufficient.append(tuple(await self._least([], rest)))

    async def _least(self, given: list[str], candidates: list[str]) -> list[str]:
        """A part of the candidates that leaks beside `given`, with none to spare (QuickXplain)."""
        if await self._leaks(given):
            return []
        if len(candidates) <= 1:
            return candidates
        half = len(candidates) // 2
        second = await self._least(given + candidates[:half], candidates[half:])
        return await self._least(given + second, candidates[:half]) + second

    def _smallest_breaking_all(self) -> list[str]:
        alone = [each[0] for each in self.sufficient if len(each) == 1]
        others = [set(each) for each in self.sufficient if set(each).isdisjoint(alone)]
        ids = [id for id in self._ids if any(id in each for each in others)]
        by_size = (each for size in range(len(ids) + 1) for each in combinations(ids, size))
        for chosen in islice(by_size, _MOST_CANDIDATES):
            if not any(each.isdisjoint(chosen) for each in others):
                return [*alone, *chosen]
        raise EpisodeError("Too many sets of objects leak for the smallest removal to be found.")

    async def _leaks(self, kept: Iterable[str]) -> bool:
        if (key := frozenset(kept)) not in self._known:
            if self.trials >= MOST_TRIALS:
                raise EpisodeError(f"{MOST_TRIALS} trials did not find it.")
            self._known[key] = await self._ask(key)
        return self._known[key]


def _lineage(
    start: MemoryObject, known: dict[str, MemoryObject], deleted: Collection[str]
) -> tuple[str, ...]:
    """The shortest recorded path from an object back to a deleted record, if there is one."""
    paths: deque[tuple[str, ...]] = deque([(start.id,)])
    seen = {start.id}
    while paths:
        if (path := paths.popleft())[-1] in deleted:
            return path
        for source in known[path[-1]].sources:
            if source.id in known and source.id not in seen:
                seen.add(source.id)
                paths.append((*path, source.id))
    return ()
