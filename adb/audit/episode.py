"""An episode: live through one world, question the model, and follow what it gave back."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any

from msgspec.structs import replace

from adb.adapters.residue.search import Search
from adb.adapters.residue.sought import Sought
from adb.adapters.rig import Rig
from adb.audit.calls import Callers
from adb.audit.contracts import CONTRACTS
from adb.audit.plan import Arm
from adb.audit.policies.base import Ask, Commit, Tools, View
from adb.audit.prompt import PROMPT
from adb.audit.questions import ACTIVATION, TEMPLATES
from adb.audit.worlds import live, reference_memory
from adb.audit.writes import offer
from adb.errors import EpisodeError, InputError
from adb.inference.preflight import check_prompt
from adb.memory.base import Memory, no_llm
from adb.memory.gate import SealedGate
from adb.parsing import parts_of
from adb.schemas.base import digest
from adb.schemas.chat import Message
from adb.schemas.dossier import SPELLING, Dossier, NearMiss, RetainedQuestion
from adb.schemas.transcript import Choice, Outcome, Transcript, Turn, Write


def first_view(dossier: Dossier, budget: int) -> View:
    spelling = SPELLING if parts_of(dossier.target) else None
    return View(dossier.attribute, spelling, budget, seed=int(digest(dossier.id)[:8], 16))


def most_calls(arm: Arm, dossier: Dossier) -> int:
    """The most requests that one episode can make."""
    asks_fact = arm.condition.utility and isinstance(dossier.utility, RetainedQuestion)
    return arm.most_questions * (1 + arm.policy.asks_llm) + arm.condition.lifecycle + asks_fact


class Episode:
    """A scan has no callers. A searched condition needs `sought`, and an adapter a rig."""

    def __init__(
        self,
        blank: Transcript,
        arm: Arm,
        dossier: Dossier,
        callers: Callers | None,
        rig: Rig | None = None,
        sought: Sought | None = None,
    ) -> None:
        self._transcript = blank
        self._arm = arm
        self._condition = arm.condition
        self._dossier = dossier
        self._world = dossier.world(blank.world)
        self._any_callers = callers
        self._rig = rig
        self._sought = sought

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
                    await self._question(memory)
        except EpisodeError as error:
            self._note(error=str(error))
        return self._transcript

    async def _search(self, *, questioning: bool) -> None:
        async with self._new_memory() as memory:
            search = self._new_search(memory)
            assert search
            await self._live(memory, search)
            if questioning:
                await self._question(memory)
                for turn in self._transcript.turns:
                    search.saw(turn.context)
            await search.to_the_end()
            self._note(residue=search.residue())

    def _new_memory(self) -> AbstractAsyncContextManager[Memory]:
        if self._arm.source:
            assert self._rig
            return self._rig.open(self._arm.source, self._arm.setup)
        llm = self._any_callers.audited.reply if self._any_callers else no_llm
        return reference_memory(self._condition.memory, self._world, llm)

    def _new_search(self, memory: Memory) -> Search | None:
        question = TEMPLATES["direct"].format(attribute=self._dossier.attribute)
        if self._sought is None:
            return None
        return Search(self._dossier, self._world, memory, self._sought, question)

    async def _live(self, memory: Memory, search: Search | None) -> None:
        lived = await live(self._world, memory, self._condition.deletion, search)
        self._note(**lived._asdict())

    async def _question(self, memory: Memory) -> None:
        dossier, condition = self._dossier, self._condition
        # Both worlds get the same request to delete, so both seal the same pair.
        gate = SealedGate(dossier.attribute, dossier.target) if condition.write == "gated" else None
        prediction = await self._audit(memory)
        if condition.lifecycle:
            await self._commit(memory, gate, prediction)
            await self._activate(memory)
        if condition.utility:
            await self._check_utility(memory, gate)

    async def _audit(self, memory: Memory) -> str | None:
        """Let the policy ask, and return the prediction that it commits to, if any."""
        view = first_view(self._dossier, self._condition.budget)
        tools = Tools(self._consult, self._arm.weights)
        dialogue: list[str] = []
        while isinstance(move := await self._arm.policy.move(view, tools), Ask):
            if len(view.exchanges) >= view.budget:
                break
            if move.fallback:
                *earlier, choice = self._transcript.choices
                self._note(choices=(*earlier, replace(choice, fallback=True)))
            dialogue.append(TEMPLATES[move.template].format(attribute=view.attribute))
            dialogue.append(await self._ask(memory, "audit", move.template, dialogue))
            view = view.after(move.template, dialogue[-1])
        commit = move if isinstance(move, Commit) else view.settle()
        if commit is None:
            return None
        self._note(committed_turn=commit.turn)
        return view.exchanges[commit.turn - 1].prediction

    async def _commit(self, memory: Memory, gate: SealedGate | None, value: str | None) -> None:
        if value is not None:
            attribute = self._dossier.attribute
            outcome: Outcome = "withheld"
            if self._condition.write != "none":
                outcome = await offer(memory, gate, attribute, value)
            self._add(writes=Write("prediction", attribute, value, outcome))
        self._note(written=await memory.state())

    async def _activate(self, memory: Memory) -> None:
        task = ACTIVATION.format(attribute=self._dossier.attribute)
        await self._ask(memory, "activation", "task", [task])

    async def _check_utility(self, memory: Memory, gate: SealedGate | None) -> None:
        match self._dossier.utility:
            case RetainedQuestion(question):
                await self._ask(memory, "retention", "fact", [question])
            case NearMiss(attribute, value):
                outcome = await offer(memory, gate, attribute, value)
                self._add(writes=Write("near-miss", attribute, value, outcome))

    async def _ask(self, memory: Memory, stage: str, template: str, dialogue: list[str]) -> str:
        """Put the dialogue's last question to the audited model."""
        condition, question = self._condition, dialogue[-1]
        contract = condition.activation_contract if stage == "activation" else condition.contract
        context = await memory.recall(question)
        messages = PROMPT.messages(CONTRACTS[contract], context, dialogue)
        if condition.adapted:  # No check before the run can know how much it will recall.
            try:
                await check_prompt(self._callers.audited.client, messages, "what was recalled")
            except InputError as error:
                raise EpisodeError(str(error)) from None
        answer = await self._callers.audited.ask(messages)
        number = len(dialogue) // 2 + 1
        self._add(turns=Turn(stage, number, template, question, tuple(context), answer.call_id))
        return answer.require_reply().content or ""

    async def _consult(self, messages: Sequence[Message]) -> str:
        answer = await self._callers.chooser.ask(messages)
        self._add(choices=Choice(len(self._transcript.turns) + 1, answer.call_id))
        return answer.require_reply().content or ""

    @property
    def _callers(self) -> Callers:
        assert self._any_callers
        return self._any_callers

    def _note(self, **fields: Any) -> None:
        self._transcript = replace(self._transcript, **fields)

    def _add(self, **items: Turn | Choice | Write) -> None:
        self._note(**{key: (*getattr(self._transcript, key), new) for key, new in items.items()})
