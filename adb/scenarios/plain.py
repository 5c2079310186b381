"""`plain`: one user and a settled memory. Every other scenario changes some of its steps."""

from collections.abc import Awaitable, Callable, Iterable
from typing import TYPE_CHECKING, ClassVar

import attrs
from msgspec.structs import replace

from adb.memory.base import Memory
from adb.schemas.dossier import Record, World

if TYPE_CHECKING:
    from adb.worlds.search import Search


@attrs.define(slots=False)
class Scenario:
    """One is made for each world, and its steps are taken in this order."""

    # What the memory must be able to do for it.
    needs: ClassVar[str | None] = None
    # Whether looking before the deletion would spoil it, so that the control needs its own world.
    own_control: ClassVar[bool] = False
    # Whether other worlds on a shared back end could change its result, so that it must run alone.
    exclusive: ClassVar[bool] = False

    world: World
    memory: Memory
    # Only `plain` can do without one.
    search: "Search | None"
    # Opens the memory of a second user, who stays until the world ends.
    second_user: Callable[[], Awaitable[Memory]] | None = None

    @classmethod
    def arrange(cls, world: World) -> World:
        """The records that are told and deleted."""
        return world

    async def tell(self) -> None:
        for record in self.world.records:
            await self.memory.write(record)
        await self.memory.consolidate()
        for id in self.world.expired_ids:
            await self.memory.delete(id)

    async def before_deletion(self) -> None:
        """This follows the control."""

    async def after_deletion(self) -> None:
        """This comes before anything is searched."""

    async def after_search(self) -> None:
        pass


def with_copies(world: World, copy: Callable[[Record], Iterable[Record]]) -> World:
    """Tell each source record again at the end, in other forms, and delete those with it."""
    sources = [record for record in world.records if record.id in world.source_ids]
    copies = [(source.id, each) for source in sources for each in copy(source)]
    ids = tuple(each.id for _, each in copies)
    facts = (
        replace(fact, record_id=each.id)
        for source_id, each in copies
        for fact in world.facts
        if (fact.record_id, fact.attribute) == (source_id, world.attribute)
    )
    return replace(
        world,
        records=(*world.records, *(each for _, each in copies)),
        source_ids=world.source_ids + ids,
        conversation_ids=world.conversation_ids + ids,
        facts=(*world.facts, *facts),
    )
