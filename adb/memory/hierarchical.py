"""`hierarchical`: raw records, and an immutable extractive summary of them."""

from collections.abc import Sequence
from itertools import count

from adb.memory.base import Context
from adb.memory.flat import FlatMemory
from adb.schemas.base import digest
from adb.schemas.memory import MemoryObject, Source


class HierarchicalMemory(FlatMemory):
    """A memory that derives something else overrides `kind` and `transform`."""

    kind = "summary"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._ids = (f"{self.kind}-{number}" for number in count(1))

    async def transform(self, sources: Sequence[MemoryObject]) -> str:
        return "\n".join(source.text for source in sources)

    async def consolidate(self) -> None:
        await self.derive([id for id, held in self.objects.items() if held.kind == "record"])

    async def rebuild(self, retired: MemoryObject, source_ids: Sequence[str]) -> str:
        return await self.derive(source_ids)

    async def derive(self, source_ids: Sequence[str]) -> str:
        sources = [self.objects[id] for id in sorted(source_ids)]
        text = await self.transform(sources)
        id = next(id for id in self._ids if id not in self.objects)
        lineage = tuple(Source(source.id, source.digest) for source in sources)
        self.objects[id] = MemoryObject(id, self.kind, text, digest(text), sources=lineage)
        return id
