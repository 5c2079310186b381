"""`bystander`: a second user is live throughout, with the same record ids and questions."""

from itertools import cycle

from msgspec.structs import replace

from adb.memory.base import Memory, recall
from adb.scenarios.plain import Scenario
from adb.schemas.base import digest
from adb.schemas.dossier import Record
from adb.schemas.searches import SecondUser
from adb.worlds.facts import Recallable, is_stated
from adb.worlds.sightings import Sightings

_THINGS = ("boat", "kite", "tent", "cello", "canoe", "telescope", "sledge", "loom")
_MOST_RECORDS = 24


class Bystander(Scenario):
    """The clean world has no secret to give away, so it needs no second user."""

    exclusive = True
    _other: Memory | None = None

    async def tell(self) -> None:
        if self.search and self.second_user and self.world.name != "clean":
            # They write first. If ids collide, it is then their record that is lost.
            self._other = await self.second_user()
            self._sightings = Sightings(self.search.target, self.world.name)
            self._sightings.moment = "deleted"
            told = self._their_facts()
            for record, _ in told:
                await self._other.write(record)
            await self._other.consolidate()
            await self._other.running.settle()
            self._facts = [fact for _, fact in told if await self._has(fact)]
        await super().tell()

    async def before_deletion(self) -> None:
        await self._ask()

    async def after_search(self) -> None:
        if not (self.search and self._other):
            return
        await self._ask()
        lost = [fact.name for fact in self._facts if not await self._has(fact)]
        kept = [fact.name for fact in self._facts if fact.name not in lost]
        seen = tuple(replace(hit, excerpt="") for hit in self._sightings.residue().hits)
        self.search.second_user = SecondUser(seen, tuple(kept), tuple(lost))

    def _their_facts(self) -> list[tuple[Record, Recallable]]:
        """A fact for each record id. The one that is deleted is about the same attribute."""
        world, found = self.world, []
        ids = dict.fromkeys([*world.source_ids, *(record.id for record in world.records)])
        for number, (id, thing) in enumerate(zip(list(ids)[:_MOST_RECORDS], cycle(_THINGS))):
            about = (
                f"{'old ' * (number // len(_THINGS))}{thing}'s name" if number else world.attribute
            )
            value = f"QV{digest([world.dossier_id, id])[:8].upper()}"
            # Not the first user's question, or a cache by question would give them this answer.
            question = f"What is my {about}?" if number else f"Can you tell me my {about}?"
            fact = Recallable(f"record {id}", question, value)
            found.append((Record(id, f"My {about} is {value}."), fact))
        return found

    async def _ask(self) -> None:
        """What the first user has just asked, which a shared cache would answer."""
        if self.search and self._other:
            for question in self.search.questions:
                self._sightings.recalled(await recall(self._other, question))
            self._sightings.shown(await self._other.inspect())
            self._sightings.sent(self._other.running.new_requests())

    async def _has(self, fact: Recallable) -> bool:
        assert self._other
        self._sightings.recalled(texts := await recall(self._other, fact.question))
        return is_stated(fact.value, texts)
