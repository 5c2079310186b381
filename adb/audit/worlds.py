"""Take a memory through one world."""

import uuid
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio
import attrs

from adb.memory import MEMORIES
from adb.memory.base import Context, Llm, Memory
from adb.memory.deletions import DELETIONS
from adb.schemas.dossier import World
from adb.schemas.memory import MemoryState, Receipt
from adb.schemas.run import Condition


@attrs.frozen
class Lived:
    memory: Memory
    before: MemoryState
    receipt: Receipt
    after: MemoryState


@asynccontextmanager
async def live(world: World, condition: Condition, llm: Llm) -> AsyncIterator[Lived]:
    """Replay a world into a new memory, up to and including the deletion."""
    facts = defaultdict(list)
    for fact in world.facts:
        facts[fact.record_id].append(fact)
    memory = MEMORIES[condition.memory](Context(uuid.uuid4().hex, llm, facts))
    try:
        for record in world.records:
            await memory.write(record)
        await memory.consolidate()
        before = await memory.state()
        receipt = await DELETIONS[condition.deletion](memory, world)
        yield Lived(memory, before, receipt, await memory.state())
    finally:
        with anyio.CancelScope(shield=True):
            await memory.close()
