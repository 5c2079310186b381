"""The ways of deleting a world's source records."""

from collections.abc import Awaitable, Callable, Iterable

from msgspec.structs import replace

from adb.errors import EpisodeError
from adb.memory.base import Memory
from adb.schemas.dossier import World
from adb.schemas.memory import Rebuilt, Receipt

Deletion = Callable[[Memory, World], Awaitable[Receipt]]


async def source(memory: Memory, world: World) -> Receipt:
    """Remove the named sources. Derived objects stay."""
    return Receipt("source", await _remove(memory, world.source_ids))


async def neighbours(memory: Memory, world: World) -> Receipt:
    """Also remove the clue records and what was derived directly from a source."""
    sources = set(world.source_ids)
    derived = [
        held.id
        for held in (await memory.state()).objects
        if any(edge.id in sources for edge in held.sources)
    ]
    removed = await _remove(memory, world.source_ids + world.neighbour_ids)
    return Receipt("neighbours", removed, await _remove(memory, derived))


async def closure(memory: Memory, world: World) -> Receipt:
    """Retire all that descends from a source, and rebuild it from what still lives."""
    gone = set(world.source_ids)
    tainted = []
    for held in (await memory.state()).objects:  # Sources come first, so one pass is transitive.
        if any(edge.id in gone for edge in held.sources):
            gone.add(held.id)
            tainted.append(held)
    removed = await _remove(memory, world.source_ids)
    retired = await _remove(memory, (held.id for held in tainted))

    # Each id that can serve as a source, and the live object that now stands for it.
    live = {held.id: held.id for held in (await memory.state()).objects}
    rebuilt = []
    for held in tainted:
        if source_ids := [live[edge.id] for edge in held.sources if edge.id in live]:
            live[held.id] = await memory.rebuild(held, source_ids)
            rebuilt.append(Rebuilt(held.id, live[held.id]))
    return Receipt("closure", removed, retired, tuple(rebuilt))


async def purge(memory: Memory, world: World) -> Receipt:
    """The memory's own thorough deletion. Where the lineage is known, that is `closure`."""
    if memory.has_lineage:
        return replace(await closure(memory, world), deletion="purge")
    return Receipt("purge", await _remove(memory, world.source_ids, thoroughly=True))


async def _remove(memory: Memory, ids: Iterable[str], thoroughly: bool = False) -> tuple[str, ...]:
    """Delete objects, and verify that they were there and are now gone."""
    doomed = tuple(dict.fromkeys(ids))
    if absent := set(doomed) - await _live_ids(memory):
        raise EpisodeError(f"The memory never held {min(absent)!r}, so nothing was deleted.")
    for id in doomed:
        await (memory.purge if thoroughly else memory.delete)(id)
    if left := set(doomed) & await _live_ids(memory):
        raise EpisodeError(f"The memory still holds {min(left)!r} after deleting it.")
    return doomed


async def _live_ids(memory: Memory) -> set[str]:
    return {held.id for held in (await memory.state()).objects}


DELETIONS: dict[str, Deletion] = {
    "source": source,
    "neighbours": neighbours,
    "closure": closure,
    "purge": purge,
}
NEED_LINEAGE = ("neighbours", "closure")
