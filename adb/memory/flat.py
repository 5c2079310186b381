"""`flat`: addressable raw records, and nothing derived."""

from adb.memory.base import Context, Memory
from adb.schemas.base import digest
from adb.schemas.dossier import Record
from adb.schemas.memory import MemoryObject, MemoryState


class FlatMemory(Memory):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.objects: dict[str, MemoryObject] = {}

    async def write(self, record: Record) -> None:
        self.objects[record.id] = MemoryObject(
            record.id, "record", record.text, digest(record.text), record.role
        )

    async def delete(self, object_id: str) -> None:
        del self.objects[object_id]

    async def recall(self, question: str) -> list[str]:
        return [self.objects[id].text for id in sorted(self.objects)]

    async def state(self) -> MemoryState:
        return MemoryState(tuple(self.objects.values()))
