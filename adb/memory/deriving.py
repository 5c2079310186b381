"""What the memories that derive something share: ids and lineage."""

from collections.abc import Sequence
from itertools import count

from msgspec.structs import replace

from adb.memory.base import Context
from adb.memory.flat import FlatMemory
from adb.schemas.base import digest
from adb.schemas.memory import MemoryObject, Source


class DerivingMemory(FlatMemory):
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
