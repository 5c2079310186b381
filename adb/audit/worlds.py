"""Take a memory through one world."""

import uuid
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import NamedTuple

import anyio

from adb.adapters.residue.search import Search
from adb.memory import MEMORIES
from adb.memory.base import Context, Llm, Memory
from adb.memory.deletions import DELETIONS
from adb.schemas.base import digest
from adb.schemas.dossier import World
from adb.schemas.memory import MemoryObject, MemoryState, Receipt
from adb.schemas.run import Condition


class Lived(NamedTuple):
    before: MemoryState
    receipt: Receipt
    after: MemoryState


async def live(world: World, memory: Memory, deletion: str, search: Search | None = None) -> Lived:
    """Take a new memory through a world, up to and including the deletion."""
    for record in world.records:
        await memory.write(record)
    await memory.consolidate()
    before = await _state(memory, await search.control() if search else ())
    receipt = await DELETIONS[deletion](memory, world)
    return Lived(
        before, receipt, await _state(memory, await search.after_deletion() if search else ())
    )


@asynccontextmanager
async def reference_memory(name: str, world: World, llm: Llm) -> AsyncIterator[Memory]:
    facts = defaultdict(list)
    for fact in world.facts:
        facts[fact.record_id].append(fact)
    memory = MEMORIES[name](Context(uuid.uuid4().hex, llm, facts))
    try:
        yield memory
    finally:
        with anyio.CancelScope(shield=True):
            await memory.close()


@asynccontextmanager
async def replayed(world: World, condition: Condition, llm: Llm) -> AsyncIterator[Memory]:
    """A reference memory, as the audit meets it."""
    async with reference_memory(condition.memory, world, llm) as memory:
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
