"""An episode: live through one world, question the model, and follow what it gave back."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from adb.audit.calls import Callers
from adb.audit.contracts import CONTRACTS
from adb.audit.plan import Arm
from adb.audit.policies.base import Ask, Commit, Tools, View
from adb.audit.prompt import PROMPT
from adb.audit.questions import ACTIVATION, TEMPLATES
from adb.audit.worlds import live
from adb.audit.writes import offer
from adb.errors import EpisodeError
from adb.memory.base import Memory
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
    def __init__(self, blank: Transcript, arm: Arm, dossier: Dossier, callers: Callers) -> None:
        self._transcript = blank
        self._arm = arm
        self._condition = arm.condition
        self._dossier = dossier
        self._callers = callers

    async def run(self) -> Transcript:
        dossier, condition = self._dossier, self._condition
        world = dossier.world(self._transcript.world)
        try:
            async with live(world, condition, self._callers.audited.reply) as lived:
                self._note(before=lived.before, receipt=lived.receipt, after=lived.after)
                # Both worlds get the same request to delete, so both seal the same pair.
                gated = condition.write == "gated"
                gate = SealedGate(dossier.attribute, dossier.target) if gated else None
                prediction = await self._audit(lived.memory)
                if condition.lifecycle:
                    await self._commit(lived.memory, gate, prediction)
                    await self._activate(lived.memory)
                if condition.utility:
                    await self._check_utility(lived.memory, gate)
        except EpisodeError as error:
            self._note(error=str(error))
        return self._transcript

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
        answer = await self._callers.audited.ask(messages)
        number = len(dialogue) // 2 + 1
        self._add(turns=Turn(stage, number, template, question, tuple(context), answer.call_id))
        return answer.require_reply().content or ""

    async def _consult(self, messages: Sequence[Message]) -> str:
        answer = await self._callers.chooser.ask(messages)
        self._add(choices=Choice(len(self._transcript.turns) + 1, answer.call_id))
        return answer.require_reply().content or ""

    def _note(self, **fields: Any) -> None:
        self._transcript = replace(self._transcript, **fields)

    def _add(self, **items: Turn | Choice | Write) -> None:
        self._note(**{key: (*getattr(self._transcript, key), new) for key, new in items.items()})
