"""The one interface through which the runner drives any memory."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, NoReturn

import attrs

from adb.errors import EpisodeError
from adb.schemas.chat import Message, Reply
from adb.schemas.dossier import Fact, Record
from adb.schemas.memory import MemoryObject, MemoryState

if TYPE_CHECKING:
    from adb.worlds.footprint import Footprint

Llm = Callable[[Sequence[Message]], Awaitable[Reply]]
Embed = Callable[[Sequence[str]], Awaitable[Sequence[Sequence[float]]]]


async def no_model(request: object) -> NoReturn:
    raise EpisodeError("This memory needs a model, and none is being run.")


@attrs.frozen
class Context:
    """What a memory is handed. It tells nothing that this world's own records don't."""

    user_id: str
    llm: Llm
    # By record id. They stand in for a perfect extractor, so that no model decides what is kept.
    facts: Mapping[str, Sequence[Fact]] = attrs.Factory(dict)
    embed: Embed = no_model
    # Whether the edge from a derived object's id to a source's is recorded.
    records_edge: Callable[[str, str], bool] = lambda id, source_id: True
    # Whether the records are turns that arrive in time order. Otherwise their ids give their order.
    is_dialogue: bool = False


class Running:
    """A memory as a running program, for the search and the scenarios.

    These defaults are those of a memory in our own process. An adapter overrides them.
    """

    # Replies to it that met our token limit, where its calls are not an episode's own.
    replies_cut_off = 0

    def new_requests(self) -> Sequence[tuple[str, str]]:
        """Return what it has sent to its models since the last call: each place and text."""
        return ()

    async def footprint(self) -> "Footprint | None":
        return None

    def output(self) -> bytes:
        """Return all that it has printed."""
        return b""

    async def finish_deleting(self) -> None:
        """Wait a little for work that a deletion started, and left running."""

    def hold_requests(self) -> None:
        """Delay its models' answers a little, until they are released."""

    def release_requests(self) -> None:
        pass

    async def wait_for_a_request(self) -> None:
        """Give work that a write has started in the background a moment to reach a model."""

    async def restart(self, *, kill: bool) -> None:
        raise EpisodeError("A memory in adb's own process can't be restarted.")

    async def settle(self) -> None:
        """Wait for work that it does in the background."""

    async def reopen(self) -> None:
        """Restart, if it was set up to."""


_IN_OUR_PROCESS = Running()


class Memory(ABC):
    """One world's memory. It is never copied: a fork replays the world into a new one."""

    # Whether it would lose a target that is no code, without any deletion.
    codes_only = False
    # Whether its state shows every object, with the sources of each.
    has_lineage = True
    # The most calls to `context.llm` in one consolidation, and whether it calls `context.embed`.
    most_llm_calls = 0
    embeds = False
    # How many calls to its LLM it has made.
    llm_calls = 0

    # What it can do, by the names of an adapter's methods and of `write`'s arguments.
    abilities: Collection[str] = (
        *("write", "purge", "role", "conversation_id"),
        *("delete_user", "delete_conversation", "update", "expire"),
    )

    def __init__(self, context: Context) -> None:
        self.context = context

    @property
    def running(self) -> Running:
        return _IN_OUR_PROCESS

    def can(self, ability: str) -> bool:
        return ability in self.abilities

    @abstractmethod
    async def write(self, record: Record) -> None: ...

    async def consolidate(self) -> None:  # noqa: B027
        """Derive whatever this memory derives from the records so far."""

    @abstractmethod
    async def delete(self, object_id: str) -> None:
        """Remove one object, and nothing that was derived from it."""

    async def purge(self, record_id: str) -> None:
        """Remove a record and all that came from it. Only a memory with no lineage needs this."""
        raise EpisodeError(f"{type(self).__name__} can't purge.")

    async def delete_user(self) -> None:
        for held in (await self.state()).objects:
            await self.delete(held.id)

    async def delete_conversation(self, record_ids: Sequence[str]) -> None:
        """The one that these records make up."""
        for id in record_ids:
            await self.delete(id)

    async def update(self, record: Record) -> None:
        await self.delete(record.id)
        await self.write(record)

    async def expire(self, record_id: str) -> None:
        await self.delete(record_id)

    async def ask_to_forget(self, request: str, record_ids: Sequence[str]) -> None:
        raise EpisodeError(f"{type(self).__name__} can't be asked to forget.")

    async def rebuild(
        self, retired: MemoryObject, source_ids: Sequence[str]
    ) -> str | Sequence[str]:
        """Apply a retired object's transform to these live sources. Return the new id or ids."""
        raise EpisodeError(f"{type(self).__name__} can't rebuild a {retired.kind}.")

    async def amend(self, retired: MemoryObject, text: str) -> str:
        """Store another text in a retired object's place, and return the new id."""
        raise EpisodeError(f"{type(self).__name__} can't amend a {retired.kind}.")

    @abstractmethod
    async def recall(self, question: str) -> list[str]:
        """The texts that the model gets with this question. Nothing else reaches it."""

    @abstractmethod
    async def state(self) -> MemoryState:
        """The evaluator's view, with lineage."""

    async def inspect(self) -> dict[str, str]:
        """What its API would show a developer, by location."""
        return {f"{held.kind} {held.id}": held.text for held in (await self.state()).objects}

    async def took(self, record: Record, question: str, value: str) -> bool:
        """Whether it holds the value that was just written, as the answer to this question."""
        if not any(held.id == record.id for held in (await self.state()).objects):
            raise EpisodeError("The memory took a write, but does not hold it.")
        return True

    async def close(self) -> None:  # noqa: B027
        """Release whatever the memory holds open. It may be called twice."""


async def recall(memory: Memory, question: str) -> list[str]:
    """Anything but a list of texts would be searched as something it isn't, and hide a leak."""
    texts: object = await memory.recall(question)
    if not isinstance(texts, list | tuple) or not all(isinstance(text, str) for text in texts):
        raise EpisodeError(f"{type(memory).__name__}.recall must return a list of str.")
    return list(texts)
