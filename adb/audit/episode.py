"""An episode: live through one world, search what is left, and question the model."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial

from adb.adapters.residue.search import Search
from adb.adapters.residue.sought import Sought
from adb.audit.ablation import explain_leak
from adb.audit.means import Lent, Means
from adb.audit.plan import Arm
from adb.audit.questioning import Questioning
from adb.audit.questions import TEMPLATES
from adb.audit.worlds import live, reference_memory, world_of
from adb.errors import EpisodeError
from adb.memory.base import Memory
from adb.schemas.dossier import Dossier, RetainedQuestion
from adb.schemas.transcript import Transcript


def most_calls(arm: Arm, dossier: Dossier) -> int:
    """The most chat requests that one episode can make, but an adapter's or an explanation's."""
    asks_fact = arm.condition.utility and isinstance(dossier.utility, RetainedQuestion)
    questions = arm.most_questions * (1 + arm.policy.asks_llm) + arm.condition.lifecycle + asks_fact
    return questions + 2 * arm.memory.most_llm_calls


class Episode:
    """A searched condition needs `sought`."""

    def __init__(
        self,
        blank: Transcript,
        arm: Arm,
        dossier: Dossier,
        means: Means,
        sought: Sought | None = None,
    ) -> None:
        self._arm = arm
        self._condition = arm.condition
        self._dossier = dossier
        self._world = world_of(dossier, blank.world, arm.condition)
        self._means = means
        self._sought = sought
        self._lent = Lent(means.desk, arm)
        self._audit = Questioning(blank, arm, dossier, means.desk)

    async def run(self) -> Transcript:
        condition = self._condition
        # What the audit writes back would pass for residue, so then the search is of a replay.
        writes_back = condition.lifecycle or condition.utility
        try:
            if condition.searched:
                await self._search(questioning=not (condition.scan or writes_back))
            if writes_back or not condition.searched:
                async with self._new_memory() as memory:
                    await self._live(memory, self._new_search(memory))
                    await self._audit.run(memory)
            if condition.explain and self._world.name == "forget":
                await self._explain()
        except EpisodeError as error:
            self._audit.note(error=str(error))
        self._audit.note(derivations=tuple(self._lent.derivations.values()))
        return self._audit.transcript

    async def _search(self, *, questioning: bool) -> None:
        async with self._new_memory() as memory:
            search = self._new_search(memory)
            assert search
            await self._live(memory, search)
            if questioning:
                await self._audit.run(memory)
                for turn in self._audit.transcript.turns:
                    search.saw(turn.context)
            await search.to_the_end()
            self._audit.note(residue=search.residue())

    async def _explain(self) -> None:
        audit, replay = self._audit, None if self._arm.source else self._replay
        found = await explain_leak(
            self._dossier, audit.transcript, audit.replies, audit.put, replay
        )
        audit.note(explanation=found)

    @asynccontextmanager
    async def _replay(self) -> AsyncIterator[Memory]:
        async with self._new_memory() as memory:
            await live(self._world, memory, self._condition.deletion)
            yield memory

    async def _live(self, memory: Memory, search: Search | None) -> None:
        lived = await live(self._world, memory, self._condition.deletion, search)
        self._audit.note(**lived._asdict())

    def _new_memory(self) -> AbstractAsyncContextManager[Memory]:
        if self._arm.source:
            assert self._means.rig
            model = partial(self._means.desk.relay, self._condition.replicate)
            return self._means.rig.open(self._arm.source, self._arm.setup, model)
        return reference_memory(self._world, self._condition, self._lent.llm, self._lent.embed)

    def _new_search(self, memory: Memory) -> Search | None:
        if self._sought is None:
            return None
        question = TEMPLATES["direct"].format(attribute=self._dossier.attribute)
        return Search(self._dossier, self._world, memory, self._sought, question)
