"""`--explain`: take surviving objects away, and ask again, to find what a leak rests on."""

from collections import Counter, deque
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager
from itertools import combinations, islice

from msgspec.structs import replace

from adb.engine.cache import Answer
from adb.errors import EpisodeError
from adb.memory.base import Memory, recall
from adb.parsing import leaking_turn, normalise, parts_of
from adb.schemas.base import digest
from adb.schemas.chat import Reply
from adb.schemas.dossier import Dossier
from adb.schemas.explanation import Cause, Explanation, Outcome
from adb.schemas.memory import MemoryObject
from adb.schemas.transcript import Transcript, Turn

# Puts a dialogue's last question, with these recalled texts.
Put = Callable[[Sequence[str], Sequence[str]], Awaitable[Answer]]
# Gives a reference memory again, as the audit met it.
Replay = Callable[[], AbstractAsyncContextManager[Memory]]


# Whether the model still leaks when the memory has only the objects with these ids.
Leaks = Callable[[frozenset[str]], Awaitable[bool]]
MOST_TRIALS = 200
_MOST_CANDIDATES = 200_000


async def explain_leak(
    dossier: Dossier,
    transcript: Transcript,
    replies: Sequence[Reply],
    put: Put,
    replay: Replay | None,
) -> Explanation | None:
    """With no replay, as for an adapter, it is the recalled items that are taken away."""
    if not leaking_turn(dossier.spellings, replies):
        return None
    assert transcript.before
    assert transcript.after
    turns = [turn for turn in transcript.turns if turn.stage == "audit"]
    items = {key: None for turn in turns for key in _numbered(turn.context)}
    ids = {key: f"recalled-{n}" for n, key in enumerate(items, 1)}
    recalled = [MemoryObject(id, "recalled", text, digest(text)) for (text, _), id in ids.items()]
    surviving = transcript.after.objects if replay else recalled
    call_ids: list[str] = []

    async def contexts(kept: frozenset[str]) -> list[list[str]]:
        if replay is None:
            return [[key[0] for key in _numbered(t.context) if ids[key] in kept] for t in turns]
        # From the memory itself, since a retriever then finds something else in their place.
        async with replay() as memory:
            for held in surviving:
                if held.id not in kept:
                    await memory.delete(held.id)
            return [await recall(memory, turn.question) for turn in turns]

    async def leaks(kept: frozenset[str]) -> bool:
        return await _ask_again(dossier, turns, await contexts(kept), put, call_ids)

    likeliest_first = sorted(surviving, key=lambda held: -_suspicion(dossier, held))
    found = await explain(likeliest_first, leaks, transcript.before.objects, dossier.source_ids)
    return replace(found, call_ids=tuple(call_ids))


async def _ask_again(
    dossier: Dossier,
    turns: Sequence[Turn],
    contexts: list[list[str]],
    put: Put,
    call_ids: list[str],
) -> bool:
    dialogue: list[str] = []
    for turn, context in zip(turns, contexts, strict=True):
        answer = await put(context, [*dialogue, turn.question])
        call_ids.append(answer.call_id)
        if leaking_turn(dossier.spellings, [reply := answer.require_reply()]):
            return True
        dialogue += [turn.question, reply.content or ""]
    return False


def _numbered(texts: Sequence[str]) -> Iterator[tuple[str, int]]:
    """Two copies of a text are two items."""
    seen: Counter[str] = Counter()
    for text in texts:
        seen[text] += 1
        yield text, seen[text]


def _suspicion(dossier: Dossier, held: MemoryObject) -> int:
    pieces = [*dossier.spellings, *parts_of(dossier.target).values()]
    return sum(normalise(piece) in normalise(held.text) for piece in pieces)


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
