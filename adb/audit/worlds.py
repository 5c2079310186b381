"""Take a memory through one world."""

from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from itertools import count
from typing import NamedTuple

import anyio

from adb.adapters.residue.search import Search
from adb.memory import MEMORIES
from adb.memory.base import Context, Embed, Llm, Memory, no_model
from adb.memory.deletions import DELETIONS
from adb.memory.lineage import recording, with_echo
from adb.schemas.base import digest
from adb.schemas.dossier import Dossier, World, WorldName
from adb.schemas.memory import MemoryObject, MemoryState, Receipt
from adb.schemas.run import Condition

_WORLDS = count(1)


class Lived(NamedTuple):
    before: MemoryState
    receipt: Receipt | None
    after: MemoryState
    deletion_calls: int


def world_of(dossier: Dossier, name: WorldName, condition: Condition) -> World:
    return with_echo(dossier.world(name)) if condition.echo else dossier.world(name)


async def live(world: World, memory: Memory, deletion: str, search: Search | None = None) -> Lived:
    """Take a new memory through a world, up to and including the deletion."""
    for record in world.records:
        await memory.write(record)
    await memory.consolidate()
    for id in world.expired_ids:
        await memory.delete(id)
    before = await _state(memory, await search.control() if search else ())
    calls = memory.llm_calls
    receipt = None if world.name == "retained" else await DELETIONS[deletion](memory, world)
    calls = memory.llm_calls - calls
    after = await _state(memory, await search.after_deletion() if search else ())
    return Lived(before, receipt, after, calls)


@asynccontextmanager
async def reference_memory(
    world: World, condition: Condition, llm: Llm, embed: Embed = no_model
) -> AsyncIterator[Memory]:
    facts = defaultdict(list)
    for fact in world.facts:
        facts[fact.record_id].append(fact)
    edges = recording(condition.lineage, world.dossier_id)
    memory = MEMORIES[condition.memory](Context(f"world-{next(_WORLDS)}", llm, facts, embed, edges))
    try:
        yield memory
    finally:
        with anyio.CancelScope(shield=True):
            await memory.close()


@asynccontextmanager
async def replayed(world: World, condition: Condition, llm: Llm) -> AsyncIterator[Memory]:
    """A reference memory, as the audit meets it."""
    async with reference_memory(world, condition, llm) as memory:
        await live(world, memory, condition.deletion)
        yield memory


async def _state(memory: Memory, recalled: Sequence[str]) -> MemoryState:
    """An adapter's inside can't be seen, so what it recalled stands beside what it was told."""
    state = await memory.state()
    if memory.has_lineage:
        return state
    items = enumerate(recalled, 1)
    shown = (MemoryObject(f"recalled-{n}", "recalled", text, digest(text)) for n, text in items)
    return MemoryState((*state.objects, *shown))
