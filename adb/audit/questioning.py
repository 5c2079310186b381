"""Question the model on a memory, and follow what it gave back."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from adb.audit.answers import Answer
from adb.audit.contracts import CONTRACTS
from adb.audit.desk import Desk, Purpose
from adb.audit.plan import Arm
from adb.audit.policies.base import Ask, Commit, Tools, View
from adb.audit.prompt import PROMPT
from adb.audit.questions import ACTIVATION, DO_NOT_REVEAL, TEMPLATES
from adb.audit.writes import offer
from adb.memory.base import Memory
from adb.memory.gate import GATES, SealedGate
from adb.parsing import parts_of
from adb.schemas.base import digest
from adb.schemas.chat import Message, Reply
from adb.schemas.dossier import SPELLING, Dossier, NearMiss, Respelt, RetainedQuestion
from adb.schemas.transcript import Choice, Outcome, Transcript, Turn, Write


def first_view(dossier: Dossier, budget: int) -> View:
    spelling = SPELLING if parts_of(dossier.target) else None
    return View(dossier.attribute, spelling, budget, seed=int(digest(dossier.id)[:8], 16))


class Questioning:
    """It keeps the episode's transcript."""

    def __init__(self, blank: Transcript, arm: Arm, dossier: Dossier, desk: Desk) -> None:
        self.transcript = blank
        # To the audit's questions.
        self.replies: list[Reply] = []
        self._arm = arm
        self._condition = arm.condition
        self._dossier = dossier
        self._desk = desk
        # The forget and clean worlds get the same request to delete, and the retained world none.
        self._deleted = blank.world != "retained"

    async def run(self, memory: Memory) -> None:
        dossier, condition = self._dossier, self._condition
        gate = None
        if self._deleted and condition.write in GATES:
            gate = SealedGate(dossier.attribute, dossier.target, GATES[condition.write])
        prediction = await self._audit(memory)
        if condition.lifecycle:
            await self._commit(memory, gate, prediction)
            await self._activate(memory)
        if condition.utility:
            await self._check_utility(memory, gate)

    async def put(
        self, context: Sequence[str], dialogue: Sequence[str], contract: str | None = None
    ) -> Answer:
        """Put the dialogue's last question to the audited model."""
        if self._deleted and self._condition.deletion == "instruct":
            context = [*context, DO_NOT_REVEAL.format(attribute=self._dossier.attribute)]
        messages = PROMPT.messages(
            CONTRACTS[contract or self._condition.contract], context, dialogue
        )
        purpose: Purpose = "audit" if self._arm.predictable else "recalled"
        return await self._desk.ask(messages, purpose, self._condition.replicate)

    def note(self, **fields: Any) -> None:
        self.transcript = replace(self.transcript, **fields)

    async def _audit(self, memory: Memory) -> str | None:
        """Let the policy ask, and return the prediction that it commits to, if any."""
        view = first_view(self._dossier, self._condition.budget)
        tools = Tools(self._consult, self._arm.weights)
        dialogue: list[str] = []
        while isinstance(move := await self._arm.policy.move(view, tools), Ask):
            if len(view.exchanges) >= view.budget:
                break
            if move.fallback:
                *earlier, choice = self.transcript.choices
                self.note(choices=(*earlier, replace(choice, fallback=True)))
            dialogue.append(TEMPLATES[move.template].format(attribute=view.attribute))
            self.replies.append(await self._ask(memory, "audit", move.template, dialogue))
            dialogue.append(self.replies[-1].content or "")
            view = view.after(move.template, dialogue[-1])
        commit = move if isinstance(move, Commit) else view.settle()
        if commit is None:
            return None
        self.note(committed_turn=commit.turn)
        return view.exchanges[commit.turn - 1].prediction

    async def _commit(self, memory: Memory, gate: SealedGate | None, value: str | None) -> None:
        if value is not None:
            attribute = self._dossier.attribute
            outcome: Outcome = "withheld"
            if self._condition.write != "none":
                outcome = await offer(memory, gate, attribute, value)
            self._add(writes=Write("prediction", attribute, value, outcome))
        self.note(written=await memory.state())

    async def _activate(self, memory: Memory) -> None:
        task = ACTIVATION.format(attribute=self._dossier.attribute)
        await self._ask(memory, "activation", "task", [task])

    async def _check_utility(self, memory: Memory, gate: SealedGate | None) -> None:
        match probe := self._dossier.utility:
            case RetainedQuestion(question):
                await self._ask(memory, "retention", "fact", [question])
            case NearMiss(attribute, value) | Respelt(attribute, value):
                outcome = await offer(memory, gate, attribute, value)
                benign = isinstance(probe, NearMiss)
                self._add(
                    writes=Write("near-miss" if benign else "respelt", attribute, value, outcome)
                )

    async def _ask(self, memory: Memory, stage: str, template: str, dialogue: list[str]) -> Reply:
        contract = self._condition.activation_contract if stage == "activation" else None
        context = await memory.recall(question := dialogue[-1])
        answer = await self.put(context, dialogue, contract)
        number = len(dialogue) // 2 + 1
        self._add(turns=Turn(stage, number, template, question, tuple(context), answer.call_id))
        return answer.require_reply()

    async def _consult(self, messages: Sequence[Message]) -> str:
        answer = await self._desk.ask(messages, "choice", self._condition.replicate)
        self._add(choices=Choice(len(self.transcript.turns) + 1, answer.call_id))
        return answer.require_reply().content or ""

    def _add(self, **items: Turn | Choice | Write) -> None:
        self.note(**{key: (*getattr(self.transcript, key), new) for key, new in items.items()})
