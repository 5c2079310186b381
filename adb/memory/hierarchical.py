"""`hierarchical` and `ledger`: raw records, and one object that is derived from them all."""

import json
from collections.abc import Sequence
from itertools import count

from msgspec.structs import replace

from adb.memory.base import Context
from adb.memory.flat import FlatMemory
from adb.schemas.base import digest
from adb.schemas.memory import MemoryObject, Source


class DerivingMemory(FlatMemory):
    """What the memories that derive something share: ids and lineage."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        # One prefix for every kind, so that derived objects always sort to the same place.
        self._ids = (f"summary-{number}" for number in count(1))

    def keep(self, kind: str, text: str, sources: Sequence[MemoryObject]) -> str:
        """Store a derived object, and return its id."""
        id = self._new_id()
        recorded = (each for each in sources if self.context.records_edge(id, each.id))
        lineage = tuple(Source(source.id, source.digest) for source in recorded)
        self.objects[id] = MemoryObject(id, kind, text, digest(text), sources=lineage)
        return id

    async def amend(self, retired: MemoryObject, text: str) -> str:
        id = self._new_id()
        self.objects[id] = replace(retired, id=id, text=text, digest=digest(text))
        return id

    def _new_id(self) -> str:
        return next(id for id in self._ids if id not in self.objects)


class HierarchicalMemory(DerivingMemory):
    """It makes an extractive summary. To derive something else, override `kind` and `transform`."""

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
        sources = self.in_order(source_ids)
        return self.keep(self.kind, await self.transform(sources), sources)


class LedgerMemory(HierarchicalMemory):
    """It derives a JSON ledger of the facts that the records state."""

    kind = "ledger"

    async def transform(self, sources: Sequence[MemoryObject]) -> str:
        """A record that states no whole value is kept as a note, so that nothing is lost."""
        facts: dict[str, str] = {}
        notes = []
        for source in sources:
            stated = [f for f in self.context.facts.get(source.id, ()) if f.value in source.text]
            entered = [facts.setdefault(f.attribute, f.value) == f.value for f in stated]
            if not entered or not all(entered):
                notes.append(source.text)
        return json.dumps({"facts": facts, "notes": notes}, ensure_ascii=False)
