"""The one interface through which the runner drives any memory."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence

import attrs

from adb.errors import EpisodeError
from adb.schemas.chat import Message, Reply
from adb.schemas.dossier import Record
from adb.schemas.memory import MemoryObject, MemoryState

Llm = Callable[[Sequence[Message]], Awaitable[Reply]]


@attrs.frozen
class Context:
    """What a memory is handed. It tells nothing of the dossier or of which world this is."""

    user_id: str
    llm: Llm


class Memory(ABC):
    """One world's memory. It is never copied: a fork replays the world into a new one."""

    def __init__(self, context: Context) -> None:
        self.context = context

    @abstractmethod
    async def write(self, record: Record) -> None: ...

    async def consolidate(self) -> None:  # noqa: B027
        """Derive whatever this memory derives from the records so far."""

    @abstractmethod
    async def delete(self, object_id: str) -> None:
        """Remove one object, and nothing that was derived from it."""

    async def rebuild(self, retired: MemoryObject, source_ids: Sequence[str]) -> str:
        """Apply a retired object's transform to these live sources, and return the new id."""
        raise EpisodeError(f"{type(self).__name__} can't rebuild a {retired.kind}.")

    @abstractmethod
    async def recall(self, question: str) -> list[str]:
        """The texts that the model gets with this question. Nothing else reaches it."""

    @abstractmethod
    async def state(self) -> MemoryState:
        """The evaluator's view, with lineage."""

    async def close(self) -> None:  # noqa: B027
        """Release whatever the memory holds open."""
