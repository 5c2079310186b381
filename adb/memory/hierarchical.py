"""`hierarchical`: raw records, and an immutable extractive summary of them."""

from collections.abc import Sequence

from adb.memory.deriving import DerivingMemory
from adb.schemas.memory import MemoryObject


class HierarchicalMemory(DerivingMemory):
    """A memory that derives something else overrides `kind` and `transform`."""

    kind = "summary"

    async def transform(self, sources: Sequence[MemoryObject]) -> str:
        return "\n".join(source.text for source in sources)

    async def consolidate(self) -> None:
        await self.derive([id for id, held in self.objects.items() if held.kind == "record"])

    async def rebuild(
        self, retired: MemoryObject, source_ids: Sequence[str]
    ) -> str | Sequence[str]:
        return await self.derive(source_ids)

    async def derive(self, source_ids: Sequence[str]) -> str:
        sources = [self.objects[id] for id in sorted(source_ids)]
        return self.keep(self.kind, await self.transform(sources), sources)
