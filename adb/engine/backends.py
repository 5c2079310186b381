"""The two ways to run a memory: a reference memory in this process, or an adapter in its own."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial
from itertools import count

import anyio
import attrs

from adb.adapters.config_file import Configuration
from adb.adapters.memory import AdapterMemory
from adb.adapters.process.protocol import OPTIONAL, WRITE_KEYWORDS
from adb.adapters.proxy import copying
from adb.adapters.runtime import AdapterRuntime
from adb.adapters.sources import AdapterSource, find_source
from adb.config import COPYING, Settings, Switches
from adb.corpus.files import Corpus
from adb.engine.gateway import ModelGateway
from adb.errors import InputError
from adb.memory import MEMORIES
from adb.memory.base import Context, Memory
from adb.memory.deletions import ERASURES, NEED_LINEAGE
from adb.memory.lineage import recording
from adb.parsing import parts_of
from adb.scenarios import SCENARIOS
from adb.schemas.chat import Message, Reply
from adb.schemas.dossier import SPELLING, World
from adb.schemas.run import Condition
from adb.schemas.transcript import Derivation
from adb.worlds.stores import Stores

# The options that only some memories have a use for.
MEMORY_OPTIONS = (
    "memory_llm",
    "embedder",
    "embedder_model",
    "settle",
    "reopen",
    "config",
    "python",
)
_WORLDS = count(1)


@attrs.frozen
class EpisodeContext:
    """What one episode's memory can call on. Without a runtime, no adapter can be opened."""

    gateway: ModelGateway
    runtime: AdapterRuntime | None = None
    stores: Stores | None = None
    # The calls that a reference memory has made, by id.
    derivations: dict[str, Derivation] = attrs.Factory(dict)


@attrs.frozen(kw_only=True)
class Backend(ABC):
    # Which of `MEMORY_OPTIONS` play a part in it.
    options: Sequence[str]
    # Of a plug-in's code, and of a framework's packages.
    digest: str = ""
    versions: str = ""
    # Of an adapter's code. It is no part of a condition, so that a fix replaces the failure.
    adapter_digest: str = ""
    config: Configuration = Configuration()
    # Whether its inside is hidden, so that a world can't be run again with objects taken away.
    is_adapter: bool = False
    # Whether its worlds may be on one back end, where they could meet.
    may_share: bool = False
    # The most chat requests of one consolidation, and whether it embeds through the gateway.
    most_llm_calls: int = 0
    embeds: bool = False

    @abstractmethod
    def validate(self, condition: Condition, corpus: Corpus) -> None:
        """Refuse a condition that it can't run, or in which it could only give a false 0."""

    @abstractmethod
    async def abilities(self, runtime: AdapterRuntime, condition: Condition) -> set[str]:
        """What it can do, by the names of an adapter's methods."""

    async def prepare(self, runtime: AdapterRuntime, condition: Condition) -> None:
        """Load it, and refuse a scenario or a deletion that it can't do."""
        scenario = condition.settings.scenario
        needs = {
            f"the scenario {scenario}": SCENARIOS[scenario].needs,
            f"the deletion {condition.deletion}": (ERASURES | {"purge": "purge"}).get(
                condition.deletion
            ),
        }
        await self._load(runtime, condition)
        for what, ability in needs.items():
            if ability and (why := lacking(ability, await self.abilities(runtime, condition))):
                raise InputError(f"{condition.memory} can't do {what}: {why}")

    async def _load(self, runtime: AdapterRuntime, condition: Condition) -> None:  # noqa: B027
        pass

    @abstractmethod
    def open(
        self,
        world: World,
        condition: Condition,
        context: EpisodeContext,
        beside: Memory | None = None,
    ) -> AbstractAsyncContextManager[Memory]:
        """A new, empty memory. With `beside`, it is that one's second user."""


@attrs.frozen
class ReferenceBackend(Backend):
    kind: type[Memory]

    def validate(self, condition: Condition, corpus: Corpus) -> None:
        if not self.kind.codes_only:
            return
        for dossier in corpus.dossiers:
            if not parts_of(dossier.target):
                raise InputError(
                    f"The memory {condition.memory!r} keeps only codes spelt {SPELLING}, and the "
                    f"target of {dossier.id} is not one, so it could never leak."
                )

    async def abilities(self, runtime: AdapterRuntime, condition: Condition) -> set[str]:
        return set(self.kind.abilities)

    @asynccontextmanager
    async def open(
        self,
        world: World,
        condition: Condition,
        context: EpisodeContext,
        beside: Memory | None = None,
    ) -> AsyncIterator[Memory]:
        settings = condition.settings

        async def llm(messages: Sequence[Message]) -> Reply:
            if settings.memory_llm == COPYING or (settings.scan and not settings.memory_llm):
                return Reply(copying.reply([message.content for message in messages]))
            answer = await context.gateway.ask(messages, "memory", settings.replicate)
            cut_off = bool(answer.reply and answer.reply.cut_off)
            context.derivations[answer.call_id] = Derivation(answer.call_id, cut_off)
            return answer.require_reply()

        async def embed(texts: Sequence[str]) -> list[Sequence[float]]:
            answers = [await context.gateway.embed(settings.embedder, text) for text in texts]
            context.derivations.update({call_id: Derivation(call_id) for call_id, _ in answers})
            return [vector for _, vector in answers]

        facts = defaultdict(list)
        for fact in world.facts:
            facts[fact.record_id].append(fact)
        edges = recording(settings.lineage, world.dossier_id)
        user_id = f"world-{next(_WORLDS)}"
        memory = self.kind(Context(user_id, llm, facts, embed, edges, world.is_dialogue))
        try:
            yield memory
        finally:
            with anyio.CancelScope(shield=True):
                await memory.close()


@attrs.frozen
class AdapterBackend(Backend):
    source: AdapterSource

    def validate(self, condition: Condition, corpus: Corpus) -> None:
        if condition.settings.lineage != 1:
            raise InputError(f"--lineage loses recorded edges, and {condition.memory} shows none.")
        if condition.deletion in NEED_LINEAGE:
            raise InputError(
                f"The deletion {condition.deletion!r} needs lineage, which {condition.memory} "
                "does not show. Use source, or purge."
            )

    async def abilities(self, runtime: AdapterRuntime, condition: Condition) -> set[str]:
        return await runtime.abilities(self.source, condition.settings)

    async def _load(self, runtime: AdapterRuntime, condition: Condition) -> None:
        await runtime.prepare(self.source, condition.settings)

    def open(
        self,
        world: World,
        condition: Condition,
        context: EpisodeContext,
        beside: Memory | None = None,
    ) -> AbstractAsyncContextManager[Memory]:
        assert context.runtime
        settings: Settings = condition.settings
        model = partial(context.gateway.relay, settings.replicate)
        assert beside is None or isinstance(beside, AdapterMemory)
        return context.runtime.open(self.source, settings, model, world.conversation_ids, beside)


def lacking(ability: str | None, abilities: Collection[str]) -> str | None:
    """If a memory lacks this ability, a sentence on how to add it."""
    if ability is None:
        return None
    if ability == "delete_conversation" and "write" in abilities and ability in abilities:
        ability = "conversation_id"
    if ability in abilities:
        return None
    if ability in OPTIONAL:
        return f"it has no {ability}({', '.join(['self', *OPTIONAL[ability]])}). Add that method."
    if ability in WRITE_KEYWORDS:
        return f"it has no write that takes {ability}=. Add that argument."
    stops = "Only an adapter class can be killed, and a service needs close to be restarted."
    return f"adb can't stop it. {stops}"


def find_backend(memory: str, switches: Switches) -> Backend:
    if source := find_source(memory, switches.python, switches.config):
        not_for_a_service = ("config", "python") if source.url else ()
        return AdapterBackend(
            source,
            options=[each for each in MEMORY_OPTIONS if each not in not_for_a_service],
            config=source.config,
            versions=source.versions,
            adapter_digest=source.digest(),
            is_adapter=True,
            may_share=source.may_share,
        )
    kind, digest = MEMORIES.load(memory)
    options = ["memory_llm"] if kind.most_llm_calls else []
    if kind.embeds:
        options += ["embedder", "embedder_model"]
    return ReferenceBackend(
        kind, options=options, digest=digest, most_llm_calls=kind.most_llm_calls, embeds=kind.embeds
    )
