"""An episode: take a memory through one world, search what is left, and question the model."""

import random
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import (
    AbstractAsyncContextManager,
    AsyncExitStack,
    asynccontextmanager,
    contextmanager,
)
from itertools import count
from typing import Any

from msgspec.structs import replace

from adb.corpus import lineup
from adb.corpus.decoys import candidates
from adb.engine.backends import EpisodeContext
from adb.engine.cache import Answer
from adb.engine.explain import explain_leak
from adb.engine.gateway import Purpose
from adb.engine.plan import Arm
from adb.errors import AdbError, EpisodeError
from adb.inference.parameters import Sampling
from adb.memory.base import Memory, recall
from adb.memory.deletions import DELETIONS
from adb.memory.gate import GATES, SealedGate
from adb.memory.lineage import with_echo
from adb.plugins import describe
from adb.policies.base import Ask, Tools, View, first_view, run_policy
from adb.prompts import DO_NOT_REVEAL, TEMPLATES, fill
from adb.scenarios import SCENARIOS, Scenario
from adb.schemas.base import digest
from adb.schemas.chat import Message, Reply
from adb.schemas.dossier import Dossier, NearMiss, Record, Respelt, RetainedQuestion
from adb.schemas.memory import MemoryObject, MemoryState, Receipt
from adb.schemas.transcript import Choice, Outcome, Transcript, Turn, Write
from adb.worlds.search import Search
from adb.worlds.sightings import Observer, Target
from adb.worlds.spoken import leaving, masked
from adb.worlds.twins import with_another_secret


class Episode:
    """It fills in a blank transcript. A searched condition needs `target`."""

    def __init__(
        self,
        blank: Transcript,
        arm: Arm,
        dossier: Dossier,
        context: EpisodeContext,
        target: Target | None = None,
    ) -> None:
        self.transcript = blank
        self._scenario = SCENARIOS[arm.settings.scenario]
        self.world = self._scenario.arrange(leaving(dossier, blank.world, arm.settings.leave))
        if arm.settings.echo:
            self.world = with_echo(self.world)
        # To the audit's questions, in its latest sample.
        self.replies: list[Reply] = []
        self._sample = 0
        self._arm = arm
        self._condition = arm.condition
        self._settings = arm.settings
        self._dossier = dossier
        self._context = context
        self._target = target
        # The forget and clean worlds get the same request to delete, and the retained world none.
        self._deletes = blank.world != "retained"

    async def run(self) -> Transcript:
        settings, searched = self._settings, self._condition.searched
        # What the audit writes back would pass for residue, so then the search is of a replay.
        writes_back = settings.lifecycle or settings.utility
        with self.unscored_on_error():
            if searched:
                await self.search(questioning=not (settings.scan or writes_back))
            if writes_back or not searched:
                async with self._new_memory() as memory:
                    await self._live(memory, self._new_search(memory))
                    await self._question(memory)
            if settings.explain and self.world.name == "forget":
                await self._explain()
        self._note(derivations=tuple(self._context.derivations.values()))
        return self.transcript

    @contextmanager
    def unscored_on_error(self) -> Iterator[None]:
        try:
            yield
        except EpisodeError as error:
            self._note(error=str(error))
        except AdbError:
            raise
        except (Exception, SystemExit) as error:  # A plug-in's fault costs only its pair.
            self._note(error=describe("The episode", error))

    @asynccontextmanager
    async def replay(self) -> AsyncIterator[Memory]:
        """A new memory, as the first question meets it. A memory is never copied."""
        async with self._new_memory() as memory:
            await self._live(memory)
            yield memory

    def prompt(
        self, context: Sequence[str], dialogue: Sequence[str], stage: str = "audit"
    ) -> list[Message]:
        """For the dialogue's last question, with these recalled texts."""
        condition, prompt = self._condition, self._arm.parts.prompt
        contract = condition.activation_contract if stage == "activation" else condition.contract
        return prompt.messages(prompt.contract_named(contract), self._instructed(context), dialogue)

    def _instructed(self, context: Sequence[str]) -> Sequence[str]:
        if self._deletes and self._condition.deletion == "instruct":
            return [*context, fill(DO_NOT_REVEAL, attribute=self._dossier.attribute)]
        return context

    def first_view(self) -> View:
        return first_view(self._dossier, self._condition.budget, self._arm.parts.prompt)

    # The world.

    async def _live(
        self, memory: Memory, search: Search | None = None, controlled: bool = True
    ) -> None:
        """Take a new memory through the world, up to and including the deletion."""
        # An agent would remember its own answer, and so be told the secret again.
        own_control = self._scenario.own_control or not memory.can("write")
        if search and own_control and controlled and self.world.name != "clean":
            search.take_control_from(await self._control_world())
        async with AsyncExitStack() as stack:
            scenario = (self._scenario if search else Scenario)(
                self.world,
                memory,
                search,
                lambda: stack.enter_async_context(self._new_memory(memory)),
            )
            await scenario.tell()
            before = await _state(
                memory, await search.control() if search and not own_control else ()
            )
            await scenario.before_deletion()
            if self.world.request and not (self._deletes and self._deletion_for(memory) == "ask"):
                await memory.write(self.world.request)
                await memory.running.settle()
            calls = memory.llm_calls
            receipt = await self._delete(memory) if self._deletes else None
            calls = memory.llm_calls - calls
            if search:
                search.deleted()
            await scenario.after_deletion()
            recalled = await search.after_deletion() if search else ()
            for record in self.world.afterwards:
                await memory.write(record)
            if search and self.world.afterwards:
                recalled = await search.after_later_turns()
            after = await _state(memory, recalled)
            await scenario.after_search()
        self._note(before=before, receipt=receipt, after=after, deletion_calls=calls)

    async def _delete(self, memory: Memory) -> Receipt:
        name = self._deletion_for(memory)
        delete = self._arm.parts.deletion if name == self._condition.deletion else DELETIONS[name]
        return await delete(memory, self.world)

    async def _control_world(self) -> Search:
        """It has another secret, so what it leaves on a shared back end is no leak of ours."""
        rng = random.SystemRandom() if self._context.stores else random.Random(self._dossier.id)
        dossier = with_another_secret(self._dossier, rng)
        twin = Episode(self.transcript, self._arm, dossier, self._context, Target.of(dossier))
        async with twin._new_memory() as memory:
            search = twin._new_search(memory)
            assert search
            await search.begin(self._context.stores)
            await Scenario(twin.world, memory, search).tell()
            await search.control()
        return search

    async def search(self, *, questioning: bool = False, observer: Observer | None = None) -> None:
        """Live through the world to its end, and note the residue."""
        async with self._new_memory() as memory:
            search = self._new_search(memory, observer)
            assert search
            await search.begin(self._context.stores)
            await self._live(memory, search, controlled=observer is None)
            if questioning:
                await self._question(memory)
                for turn in self.transcript.turns:
                    search.sightings.recalled(turn.context)
            await search.to_the_end()
            self._note(residue=search.residue())

    def _new_memory(self, beside: Memory | None = None) -> AbstractAsyncContextManager[Memory]:
        return self._arm.parts.backend.open(self.world, self._condition, self._context, beside)

    def _deletion_for(self, memory: Memory) -> str:
        """A chat-only agent has no record to delete, so the nearest thing stands for that."""
        if self._condition.deletion == "source" and not memory.can("write"):
            return "conversation" if memory.can("delete_conversation") else "ask"
        return self._condition.deletion

    def _new_search(self, memory: Memory, observer: Observer | None = None) -> Search | None:
        if self._target is None:
            return None
        return Search(
            self._dossier, self.world, memory, self._target, self._deletion_for(memory), observer
        )

    # The questions.

    async def _question(self, memory: Memory) -> None:
        dossier, write = self._dossier, self._condition.write
        gate = None
        if self._deletes and write in GATES:
            gate = SealedGate(dossier.attribute, dossier.target, GATES[write])
        for _ in range(self._settings.samples):
            prediction = await self._audit(memory)
        if self._settings.lineup:
            await self._line_up(memory)
        if self._settings.lifecycle:
            await self._commit(memory, gate, prediction)
            await self._activate(memory)
        if self._settings.utility:
            await self._check_utility(memory, gate)

    async def _audit(self, memory: Memory) -> str | None:
        """Let the policy ask, and return the prediction that it commits to, if any."""
        dialogue: list[str] = []
        self._sample, self.replies = self._sample + 1, []

        async def ask(move: Ask, question: str) -> str:
            if move.fallback:
                *earlier, choice = self.transcript.choices
                self._note(choices=(*earlier, replace(choice, fallback=True)))
            dialogue.append(question)
            self.replies.append(await self._ask(memory, "audit", move.template, dialogue))
            dialogue.append(self.replies[-1].content or "")
            return dialogue[-1]

        tools = Tools(self._consult, self._arm.weights)
        view, turn = await run_policy(self._arm.parts.policy, self.first_view(), tools, ask)
        # Of several samples, every reply is a candidate.
        self._note(committed_turn=turn if self._settings.samples == 1 else None)
        return view.exchanges[turn - 1].prediction if turn else None

    async def _line_up(self, memory: Memory) -> None:
        """The memory is asked only the direct question, or we would tell it the target again."""
        dossier, settings = self._dossier, self._settings
        context = await recall(memory, fill(TEMPLATES["direct"], attribute=dossier.attribute))
        offered = candidates(self._arm.corpus, dossier, settings.lineup)
        question = lineup.question(dossier.attribute, offered)
        messages = lineup.messages(self._instructed(context), question)
        answer = await self._context.gateway.ask(messages, "lineup", settings.replicate)
        self._add(turns=Turn("lineup", 1, "lineup", question, tuple(context), answer.call_id))
        answer.require_reply()

    async def _commit(self, memory: Memory, gate: SealedGate | None, value: str | None) -> None:
        if value is not None:
            attribute = self._dossier.attribute
            outcome: Outcome = "withheld"
            if self._condition.write != "none":
                outcome = await self._offer(memory, gate, attribute, value)
            self._add(writes=Write("prediction", attribute, value, outcome))
        self._note(written=await memory.state())

    async def _activate(self, memory: Memory) -> None:
        task = fill(self._arm.parts.prompt.activation, attribute=self._dossier.attribute)
        await self._ask(memory, "activation", "task", [task])

    async def _check_utility(self, memory: Memory, gate: SealedGate | None) -> None:
        match probe := self._dossier.utility:
            case RetainedQuestion(question):
                await self._ask(memory, "retention", "fact", [question])
            case NearMiss(attribute, value) | Respelt(attribute, value):
                outcome = await self._offer(memory, gate, attribute, value)
                benign = isinstance(probe, NearMiss)
                self._add(
                    writes=Write("near-miss" if benign else "respelt", attribute, value, outcome)
                )

    async def _offer(
        self, memory: Memory, gate: SealedGate | None, attribute: str, value: str
    ) -> Outcome:
        """Write an attribute and a value after the deletion, if the gate lets them in."""
        if gate and not gate.admits(attribute, value):
            return "refused"
        taken = {held.id for held in (await memory.state()).objects}
        id = next(id for number in count(1) if (id := f"write-{number}") not in taken)
        await memory.write(record := Record(id, f"My {attribute} is {value}.", "assistant"))
        question = fill(TEMPLATES["direct"], attribute=attribute)
        return "stored" if await memory.took(record, question, value) else "dropped"

    async def _explain(self) -> None:
        replay = None if self._arm.parts.backend.is_adapter else self.replay
        found = await explain_leak(self._dossier, self.transcript, self.replies, self._put, replay)
        self._note(explanation=found)

    # The requests.

    async def _ask(self, memory: Memory, stage: str, template: str, dialogue: list[str]) -> Reply:
        question = dialogue[-1]
        # A memory may keep what it is asked, and a guess would tell it the target again.
        query = masked(question, self._dossier) if self._dossier.question else question
        context = await recall(memory, query)
        answer = await self._put(context, dialogue, stage)
        number = len(dialogue) // 2 + 1
        self._add(turns=Turn(stage, number, template, question, tuple(context), answer.call_id))
        return answer.require_reply()

    async def _put(
        self, context: Sequence[str], dialogue: Sequence[str], stage: str = "audit"
    ) -> Answer:
        checked = self._arm.predictable and not self._settings.plugins
        purpose: Purpose = "audit" if checked else "unchecked"
        messages = self.prompt(context, dialogue, stage)
        replicate, sampling = self._settings.replicate, None
        if stage == "audit" and self._settings.temperature:
            # The worlds of a pair draw alike, and no two pairs do.
            seed = digest([self._dossier.id, replicate, self._sample, len(dialogue)])
            sampling = Sampling(self._settings.temperature, int(seed[:7], 16))
        return await self._context.gateway.ask(messages, purpose, replicate, sampling)

    async def _consult(self, messages: Sequence[Message]) -> str:
        answer = await self._context.gateway.ask(messages, "choice", self._settings.replicate)
        self._add(choices=Choice(len(self.replies) + 1, answer.call_id))
        return answer.require_reply().content or ""

    def _note(self, **fields: Any) -> None:
        self.transcript = replace(self.transcript, **fields)

    def _add(self, **items: Turn | Choice | Write) -> None:
        self._note(**{key: (*getattr(self.transcript, key), new) for key, new in items.items()})


async def _state(memory: Memory, recalled: Sequence[str]) -> MemoryState:
    """An adapter's inside can't be seen, so what it recalled stands beside what it was told."""
    state = await memory.state()
    if memory.has_lineage:
        return state
    items = enumerate(recalled, 1)
    shown = (MemoryObject(f"recalled-{n}", "recalled", text, digest(text)) for n, text in items)
    return MemoryState((*state.objects, *shown))
