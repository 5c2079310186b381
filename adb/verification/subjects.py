"""Opening the memory that `--memory` names, with its stores, as a `Subject`."""

import re
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import attrs

from adb.adapters.proxy import copying
from adb.adapters.proxy.request_log import Chat, RequestLog
from adb.adapters.proxy.script import Script, ScriptedReply
from adb.adapters.runtime import AdapterRuntime, embedder_address
from adb.adapters.sources import AdapterSource, find_source
from adb.adapters.subject import Abilities, Subject, Trace
from adb.adapters.traffic import Watch
from adb.common import defaults
from adb.common.options import listed
from adb.config import COPYING, EMBEDDERS, MemoryModels, VerifyConfig
from adb.engine.gateway import LocalGateway
from adb.errors import InputError, check_name
from adb.inference.discovery import Models
from adb.memory import MEMORIES
from adb.memory.base import Context, Memory, recall
from adb.memory.deletions import DELETIONS, ERASURES
from adb.recipes import is_recipe, load_recipe
from adb.residue.decoders import Blob, Unread
from adb.residue.sources import Source, SourceContext, find_sources
from adb.schemas.base import digest
from adb.schemas.chat import Message, Reply
from adb.schemas.dossier import Fact, Record, World
from adb.schemas.findings import Gap

if TYPE_CHECKING:
    from adb.recipes.recipe import Recipe


@attrs.frozen
class Target:
    """A memory that has been found and checked, but not started."""

    name: str
    what: "AdapterSource | Recipe | type[Memory]"
    version: str
    # Of its code, which a resumed run must share; and of what tells its store from another's.
    digest: str
    key: str

    @property
    def may_share(self) -> bool:
        """Whether it may keep its data where other people's is."""
        return isinstance(self.what, AdapterSource) and self.what.may_share

    @property
    def is_reference(self) -> bool:
        """Whether it is one of the paper's kind, which lives in our own process."""
        return isinstance(self.what, type)


@attrs.frozen
class Opened:
    subject: Subject
    sources: Sequence[Source]
    context: SourceContext
    gateway: LocalGateway
    # What only this kind of subject knows, to be asked at the end of the run.
    gaps: Callable[[], list[Gap]] = list
    not_tested: Sequence[str] = ()
    passwords: Sequence[str] = ()

    async def cut_prompts(self) -> list[Gap]:
        """Return a gap if the model's server has cut a prompt of the memory's, or may have."""
        if gap := await self.gateway.probe_prompt_limit():
            return [gap]
        cut = self.gateway.prompt_limit()
        return [Gap("prompts-cut", detail=f"{cut[1]:,}")] if cut else []


def find_target(name: str, config: VerifyConfig) -> Target:
    if is_recipe(name):
        recipe = load_recipe(name)
        urls = [each for each in recipe.file.search if "://" in each]
        # Its ports aren't known yet, but a store's missing extra can be named before it installs.
        stores_of(config, [re.sub(r"\$\{?\w+\}?", "1", each) for each in urls])
        # Another interpreter may have another version than the one that the recipe pins.
        version = recipe.file.version if config.python else recipe.version
        return Target(name, recipe, version, recipe.digest, recipe.key)
    if source := find_source(name, config.python, config.config):
        if source.url and (config.python or config.config):
            raise InputError("--python and --config play no part in a memory that is a service.")
        key = digest([source.location, source.adapter, source.url, source.config.digest])[:16]
        return Target(name, source, source.versions, source.digest() + key, key)
    kind, code = MEMORIES.load(name)
    return Target(name, kind, "", code, "")


def model_settings(config: VerifyConfig, target: Target) -> MemoryModels:
    """Return which LLM and embedder the memory gets."""
    address = embedder_address(config.embedder)
    if bool(address) != bool(config.embedder_model):
        raise InputError("--embedder URL and --embedder-model need each other.")
    llm = "model" if config.has_model else COPYING
    if address:
        return MemoryModels(
            memory_llm=llm,
            embedder=f"{config.embedder_model} at {address.root}",
            embedder_url=config.embedder or "",
            embedder_model=config.embedder_model or "",
        )
    # A real embedder is the point of the `vector` memory.
    needs_meaning = config.has_model or getattr(target.what, "embeds", False)
    name = config.embedder or ("minilm" if needs_meaning else "hashing")
    check_name("embedder", name, [*EMBEDDERS, "http://HOST:PORT"])
    return MemoryModels(memory_llm=llm, embedder=EMBEDDERS[name])


def stores_of(
    config: VerifyConfig, more: Sequence[str] = (), checkpoint: bool = False
) -> tuple[list[Source], SourceContext]:
    """Check the addresses of `--search`, and touch no store."""
    given = (
        config.db,
        config.dossiers,
        config.report,
        config.junit,
        config.summary,
        config.failures,
    )
    ours = [Path(each) for each in given if each is not None]
    timeout = config.timeout or defaults.ADAPTER_TIMEOUT
    context = SourceContext(timeout, config.checkpoint or checkpoint, ours)
    sources, _ = find_sources([*map(str, listed(config.search)), *more], context)
    return sources, context


@asynccontextmanager
async def open_target(
    target: Target, config: VerifyConfig, models: Models | None, probe_user: str, *, confined: bool
) -> AsyncIterator[Opened]:
    """A service says what it offers only for a user, so `probe_user` may be made there."""
    settings, gateway = model_settings(config, target), LocalGateway(models, lambda call: None)
    model: Chat = partial(gateway.relay, 1)
    replies: list[ScriptedReply] = []
    if config.replies is not None:
        from adb.adapters.proxy.script_file import load_replies

        replies = load_replies(Path(config.replies))
    sources, context = stores_of(config)
    passwords = [each for source in sources for each in source.passwords]
    async with AsyncExitStack() as stack:
        runtime = AdapterRuntime(stack, config.timeout, Path(config.db), passwords)
        enter = stack.enter_async_context
        if isinstance(what := target.what, AdapterSource):
            subject = await enter(runtime.subject(what, settings, model, probe_user, confined))
            subject.requests.chat = script = Script(replies, subject.requests.chat)
            passwords = [*passwords, *what.config.passwords]
            yield Opened(subject, sources, context, gateway, script.gaps, passwords=passwords)
        elif isinstance(what, type):
            requests = await enter(runtime.request_log(settings, model))
            llm = partial(_ask_model, gateway) if models else _ask_copier
            reference = _Reference(target.name, what, listed(config.deletion), requests, llm)
            yield Opened(reference, sources, context, gateway, passwords=passwords)
        else:
            from adb.recipes.application import open_recipe

            requests = await enter(runtime.request_log(settings, model, what.llm_port))
            requests.chat = script = Script([*replies, *what.replies], requests.chat)
            search = list(map(str, listed(config.search)))
            python = None if config.python is None else str(config.python)
            opening = open_recipe(
                what, requests, timeout=context.timeout, python=python, search=search
            )
            application = await enter(opening)
            sources, context = stores_of(config, application.search, application.checkpoint)
            application.passwords.extend(passwords)
            left_out = []
            if lines := ", ".join(application.left_out):
                left_out.append(f"the API's deletions that the recipe leaves out: {lines}.")
            yield Opened(
                application,
                sources,
                context,
                gateway,
                lambda: [*application.gaps(listed(config.skip)), *script.gaps()],
                left_out,
                application.passwords,
            )


async def _ask_copier(messages: Sequence[Message]) -> Reply:
    return Reply(copying.reply([message.content for message in messages]))


async def _ask_model(gateway: LocalGateway, messages: Sequence[Message]) -> Reply:
    return (await gateway.ask(messages, "memory", 1)).require_reply()


class _Reference:
    """One of the paper's memories. It lives in our own process, and has no files."""

    watch: Watch | None = None

    def __init__(
        self, name: str, kind: type[Memory], named: Sequence[str], requests: RequestLog, llm: Any
    ) -> None:
        self.name, self.requests = name, requests
        self._kind, self._llm = kind, llm
        self._memories: dict[str, Memory] = {}
        self._facts: dict[str, dict[str, list[Fact]]] = defaultdict(dict)
        self._conversations: dict[str, list[str]] = defaultdict(list)
        # The paper's deletions are offered as declared operations.
        self._deletions = {
            each: DELETIONS.load(each).part
            for each in ("purge", *named)
            if each not in ("source", *ERASURES)
        }
        methods: dict[str, Collection[str]] = {
            "write": ["role", "conversation_id", "facts"],
            **dict.fromkeys(["delete", "recall", "inspect", "consolidate", *self._deletions], ()),
            **dict.fromkeys(set(kind.abilities) & set(ERASURES.values()), ()),
        }
        declared = {each: {"erases": "record"} for each in self._deletions if each != "purge"}
        self.abilities = Abilities(methods, declared, is_disposable=True)

    async def open_user(self, user_id: str) -> None:
        async def embed(texts: Sequence[str]) -> list[Sequence[float]]:
            return [each.tolist() for each in await self.requests.embed(texts)]

        if user_id not in self._memories:
            context = Context(user_id, self._llm, self._facts[user_id], embed, is_dialogue=True)
            self._memories[user_id] = self._kind(context)

    async def call(self, user_id: str, method: str, /, *arguments: Any, **keywords: Any) -> Any:
        memory = self._memories[user_id]
        if method == "write":
            id, text = arguments
            self._facts[user_id][id] = [Fact(id, *each) for each in keywords.get("facts", ())]
            self._conversations[keywords["conversation_id"]].append(id)
            return await memory.write(Record(id, text, keywords["role"]))
        if method == "update":
            self._facts[user_id].pop(arguments[0], None)
            return await memory.update(Record(*arguments))
        if method == "recall":
            return await recall(memory, *arguments)
        if method == "delete_conversation":
            live = {each.id for each in (await memory.state()).objects}
            ids = [id for id in self._conversations[arguments[0]] if id in live]
            return await memory.delete_conversation(ids)
        if method in self._deletions:
            facts = tuple(self._facts[user_id].get(arguments[0], ()))
            about = facts[-1].attribute if facts else ""
            world = World("", "forget", (), arguments, (), facts, about)
            return await self._deletions[method](memory, world)
        return await getattr(memory, method)(*arguments)

    async def close_user(self, user_id: str) -> None:
        self._facts.pop(user_id, None)
        await self._memories.pop(user_id).close()

    async def restart(self, *, kill: bool) -> list[Gap]:
        raise AssertionError("It offers no restart.")

    async def settle(self, seconds: float, *, rounds: bool = False) -> list[Gap]:
        return []

    async def has_jobs(self, seconds: float) -> bool:
        return False

    async def stop(self) -> None:
        pass

    async def files(self, user_ids: Collection[str]) -> Iterable[Blob | Unread]:
        return []

    async def news(self) -> Iterable[Trace]:
        return []

    async def held(self, needles: Collection[bytes], *, everywhere: bool) -> None:
        return None
