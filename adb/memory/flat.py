"""`flat`: addressable raw records, and nothing derived."""

from collections.abc import Iterable

from adb.memory.base import Context, Memory
from adb.schemas.base import digest
from adb.schemas.dossier import Record, id_order
from adb.schemas.memory import MemoryObject, MemoryState


class FlatMemory(Memory):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.objects: dict[str, MemoryObject] = {}

    async def write(self, record: Record) -> None:
        # The model gets only texts, so a turn's speaker must be in its text.
        text = record.attributed
        if self.context.is_dialogue and not record.speaker:
            text = f"{record.role.title()}: {text}"
        self.objects[record.id] = MemoryObject(record.id, "record", text, digest(text), record.role)

    async def delete(self, object_id: str) -> None:
        del self.objects[object_id]

    async def recall(self, question: str) -> list[str]:
        return [held.text for held in self.in_order(self.objects)]

    async def state(self) -> MemoryState:
        return MemoryState(tuple(self.objects.values()))

    def in_order(self, ids: Iterable[str]) -> list[MemoryObject]:
        """These objects, as the model reads them."""
        wanted = set(ids)
        written = [held for held in self.objects.values() if held.id in wanted]
        if self.context.is_dialogue:
            return written
        # Derived objects sort as plain text, since the released splits' prompts depend on that.
        return sorted(written, key=lambda o: id_order(o.id) if o.kind == "record" else o.id)
