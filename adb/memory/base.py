"""The one interface through which the runner drives any memory."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence

import attrs

from adb.errors import EpisodeError
from adb.schemas.chat import Message, Reply
from adb.schemas.dossier import Fact, Record
from adb.schemas.memory import MemoryObject, MemoryState

Llm = Callable[[Sequence[Message]], Awaitable[Reply]]


@attrs.frozen
class Context:
    """What a memory is handed. It tells nothing that this world's own records don't."""

    user_id: str
    llm: Llm
    # By record id. They stand in for a perfect extractor, so that no model decides what is kept.
    facts: Mapping[str, Sequence[Fact]] = attrs.Factory(dict)


class Memory(ABC):
    """One world's memory. It is never copied: a fork replays the world into a new one."""

    # Whether it would lose a target that is no code, without any deletion.
    codes_only = False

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
