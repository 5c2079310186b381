"""The purge for LlamaIndex."""

import ast
import re
from collections import Counter
from collections.abc import AsyncIterator, Callable, Collection, Iterator
from contextlib import asynccontextmanager, suppress
from typing import Any

from adb.errors import StoreError
from adb.remedies import postgres
from adb.remedies.checks import is_a, kind_of, refusal, several, still_there
from adb.remedies.conversation import Message, to_erase
from adb.remedies.result import BACKUPS, CHROMA_LOG, Purged, kept_by
from adb.remedies.sqlite import scrub_file
from adb.remedies.versions import require_tested

_FACTS, _VECTORS, _STATIC = "FactExtractionMemoryBlock", "VectorMemoryBlock", "StaticMemoryBlock"
_SYSTEM = ("system", "developer")
_NOT_DERIVED = ("user", *_SYSTEM)
# The most ids that Pinecone deletes at once.
_MOST_IDS = 1000
# How the vector block writes its messages into a node.
_BETWEEN = re.compile(r"(?<=</message>)\n(?=<message role=')")
_PASSAGE = re.compile(
    r"<message role='(\w+)'>(.*?)(?:\nAdditional Info: \((\{.*\})\))?</message>", re.DOTALL
)

_Test = Callable[[Any], bool]


async def purge(
    memory: Any,
    doomed: Callable[[Any], bool],
    *,
    keep: Callable[[Any], bool] = lambda message: False,
    keep_facts: Collection[str] | None = None,
    drop_unsourced: bool = False,
    flush_size: int | None = None,
    dry_run: bool = False,
) -> Purged:
    """Erase the chat messages that `doomed` picks from a `Memory`, and derive its blocks again.

    Later replies go too, since the model had seen them. A later system message may be a summary, so
    `doomed` or `keep` must pick it.

    The fact block records no sources, so `keep_facts` must list those that came from elsewhere. For
    the rest, its LLM reads the archived messages that are left, `flush_size` tokens at a time. The
    vector block keeps the nodes that hold only such messages. One whose message has left the
    history can't be derived again, and goes only if `doomed` picks it, or with `drop_unsourced`.

    Chroma keeps the old bytes until `adb.remedies.chroma.rebuild`.
    """
    kind_of(getattr(memory, "sql_store", memory), "SQLAlchemyChatStore", next_step="Give a Memory.")
    require_tested("llama-index-core")
    # The application fills the others itself, so the history could not fill them again.
    blocks = [
        x for x in memory.memory_blocks if x.accept_short_term_memory and not is_a(x, _STATIC)
    ]
    unreached = [
        f"the block {x.name}" for x in memory.memory_blocks if id(x) not in map(id, blocks)
    ]
    for block in blocks:
        if not (is_a(block, _FACTS) or is_a(block, _VECTORS)):
            raise refusal(f"A {type(block).__name__} can't be emptied")
    facts = [block for block in blocks if is_a(block, _FACTS)]
    vectors = [block for block in blocks if is_a(block, _VECTORS)]

    history = await _History.read(memory, doomed, keep)
    plans = [await _plan(block, history, drop_unsourced) for block in vectors]
    if keep_facts is None and not drop_unsourced and any(block.facts for block in facts):
        raise refusal(
            "A fact block doesn't record where its facts came from, and all would be replaced",
            "List in keep_facts= those that did not come from this session's history, or pass [].",
        )
    kept_facts = set(several("keep_facts", keep_facts or ()))
    erased = {
        "messages": len(history.erased_rows),
        "facts": sum(fact not in kept_facts for block in facts for fact in block.facts),
        "nodes": sum(len(stale) for stale, _ in plans),
    }
    if not dry_run:
        # On copies, so that a model that fails leaves every fact in place.
        drafts = [
            block.model_copy(update={"facts": [x for x in block.facts if x in kept_facts]})
            for block in facts
        ]
        for draft in drafts:
            for batch in _batches(history.archived, memory, flush_size or memory.token_flush_size):
                await _put(draft, batch, memory.session_id)
        for block, (stale, missing) in zip(vectors, plans, strict=True):
            await _replace_nodes(block, stale, missing, memory.session_id)
        for block, draft in zip(facts, drafts, strict=True):
            block.facts[:] = draft.facts
        # Last, since the history says what was derived, if this must be run again.
        unreached += await history.erase()
        if len(await memory.aget_all()) > len(history.kept):
            raise still_there("messages of the history")
    unreached += [_files_of(block.vector_store) for block in vectors]
    return Purged(erased, (*dict.fromkeys(unreached), *history.unreached, BACKUPS), dry_run)


class _History:
    """By its table, since the store's calls can't drop several messages in one transaction."""

    def __init__(
        self, memory: Any, doomed: _Test, keep: _Test, connect: Any, table: Any, rows: list[Any]
    ) -> None:
        from llama_index.core.llms import ChatMessage

        self.session_id, self.doomed = memory.session_id, doomed
        self._connect, self._table = connect, table
        self.messages = [ChatMessage.model_validate(row.data) for row in rows]
        erased = to_erase([_message(each, doomed, keep) for each in self.messages])
        self.erased_rows = [rows[at].id for at in erased]
        kept = [at for at in range(len(rows)) if at not in erased]
        self.kept = [self.messages[at] for at in kept]
        self.archived = [self.messages[at] for at in kept if rows[at].status == "archived"]
        self._dialect = connect.kw["bind"].dialect.name
        others = (kept_by(self._dialect),)
        self.unreached = {"sqlite": (), "postgresql": postgres.UNREACHED}.get(self._dialect, others)

    @classmethod
    async def read(cls, memory: Any, doomed: _Test, keep: _Test) -> "_History":
        connect, table = await memory.sql_store._initialize()
        query = table.select().where(table.c.key == memory.session_id)
        async with _session(connect) as session:
            found = await session.execute(query.order_by(table.c.timestamp, table.c.id))
            rows = sorted(found, key=lambda row: row.status != "archived")
        return cls(memory, doomed, keep, connect, table, rows)

    async def erase(self) -> tuple[str, ...]:
        """Return what is out of reach in a SQLite file."""
        from sqlalchemy import text

        async with _session(self._connect) as session:
            for id in self.erased_rows:
                await session.execute(self._table.delete().where(self._table.c.id == id))
            await session.commit()
            # SQLAlchemy caches each statement with the values that it was first run with.
            session.bind.clear_compiled_cache()
            if self._dialect != "sqlite":
                return ()
            # The store's URI is only a default if it was given an engine.
            path = (await session.execute(text("PRAGMA database_list"))).all()[0].file
        return scrub_file(path)


@asynccontextmanager
async def _session(connect: Any) -> AsyncIterator[Any]:
    """A session of SQLAlchemy's that gives up on a lock."""
    from sqlalchemy import text
    from sqlalchemy.exc import DBAPIError

    try:
        async with connect() as session:
            if session.bind.dialect.name == "postgresql":
                await session.execute(text(postgres.SET_LOCK_TIMEOUT.format(postgres.LOCK_TIMEOUT)))
            yield session
    except DBAPIError as error:
        cause = f"The history's database stopped the purge: {error.orig}"
        raise StoreError(f"{cause}. Make the same call again.") from error


async def _plan(block: Any, history: _History, drop_unsourced: bool) -> tuple[list[str], list[Any]]:
    """The ids of the nodes that go, and the messages that must then be put again."""
    wanted = Counter(map(_passage, history.kept))
    sourced = set(map(_passage, history.messages))
    stale, unsourced = [], set()
    for node in await _nodes(block, history.session_id):
        passages = Counter(_BETWEEN.split(node.get_content()))
        if all(wanted[passage] >= count for passage, count in passages.items()):
            wanted.subtract(passages)
        else:
            stale.append(node.node_id)
            unsourced |= passages.keys() - sourced
    if not drop_unsourced:
        parsed = list(map(_parse, unsourced))
        others = [each for each in parsed if each is None or not history.doomed(each)]
        # Their order is lost, so any reply may have followed a message that goes.
        exposed = history.erased_rows or len(others) < len(parsed)
        if any(each is None or each.role in _NOT_DERIVED or not exposed for each in others):
            cause = f"The block {block.name} holds other messages that the history no longer has"
            raise refusal(cause, "If they may go too, pass drop_unsourced=True.")
    missing = []
    for message in history.archived:
        if wanted[passage := _passage(message)] > 0:
            wanted[passage] -= 1
            missing.append(message)
    return stale, missing


async def _nodes(block: Any, session_id: str) -> list[Any]:
    """Those that the store lists, and those that a search finds.

    Its listing has no pages, and may stop without a sign: at 100 nodes on Pinecone, and at 9,999 on
    Qdrant. So the search asks for more until all fit.
    """
    from llama_index.core.vector_stores import MetadataFilter, MetadataFilters, VectorStoreQuery
    from llama_index.core.vector_stores.types import BasePydanticVectorStore as Base

    store = block.vector_store
    cause = f"A {type(store).__name__} can't list and delete a session's nodes"
    deletions = ("delete_nodes", "adelete_nodes")
    if all(getattr(type(store), name) is getattr(Base, name) for name in deletions):
        raise refusal(cause)
    session = MetadataFilters(filters=[MetadataFilter(key="session_id", value=session_id)])
    try:
        nodes = await store.aget_nodes(None, filters=session)
    except NotImplementedError:
        raise refusal(cause) from None
    embedding = await block.embed_model.aget_query_embedding("memory")
    most = len(nodes) + 1
    while True:
        query = VectorStoreQuery(embedding, most, query_str="memory", filters=session)
        found = (await store.aquery(query)).nodes or []
        if len(found) < most:
            break
        most *= 2
    by_id = {node.node_id: node for node in (*found, *nodes)}
    # A store may ignore the filter.
    return [node for node in by_id.values() if node.metadata.get("session_id") == session_id]


async def _replace_nodes(block: Any, stale: list[str], missing: list[Any], session_id: str) -> None:
    for message in missing:
        await _put(block, [message], session_id)
    for start in range(0, len(stale), _MOST_IDS):
        await block.vector_store.adelete_nodes(stale[start : start + _MOST_IDS])
    if stale and set(stale) & {node.node_id for node in await _nodes(block, session_id)}:
        raise still_there(f"nodes of the block {block.name}")


async def _put(block: Any, messages: list[Any], session_id: str) -> None:
    copies = [message.model_copy(deep=True) for message in messages]  # A block changes them.
    await block.aput(copies, from_short_term_memory=True, session_id=session_id)


def _batches(messages: list[Any], memory: Any, tokens: int) -> Iterator[list[Any]]:
    """As the memory flushes them: at least so many tokens, and in whole turns."""
    batch: list[Any] = []
    size = 0
    for message in messages:
        if size >= tokens and message.role == "user":
            yield batch
            batch, size = [], 0
        batch.append(message)
        size += len(memory.tokenizer_fn(message.content or ""))
    if batch:
        yield batch


def _message(message: Any, doomed: _Test, keep: _Test) -> Message:
    more = message.additional_kwargs
    calls = {getattr(block, "tool_call_id", None) for block in message.blocks}
    calls |= {call.get("id") for call in more.get("tool_calls") or () if isinstance(call, dict)}
    by_model = message.role not in _NOT_DERIVED
    undecided = message.role in _SYSTEM and not keep(message)
    answers = {more.get("tool_call_id")}
    return Message(bool(doomed(message)), by_model, calls - {None}, answers, undecided)


def _passage(message: Any) -> str:
    text = "".join(block.text for block in message.blocks if block.block_type == "text")
    if more := {k: v for k, v in message.additional_kwargs.items() if k != "session_id"}:
        text += f"\nAdditional Info: ({more})"
    return f"<message role='{message.role.value}'>{text}</message>"


def _parse(passage: str) -> Any:
    from llama_index.core.llms import ChatMessage

    if found := _PASSAGE.fullmatch(passage):
        with suppress(ValueError, SyntaxError):
            more = ast.literal_eval(found[3] or "{}")
            return ChatMessage(found[2], role=found[1], additional_kwargs=more)
    return None


def _files_of(store: Any) -> str:
    return CHROMA_LOG if is_a(store, "ChromaVectorStore") else kept_by(type(store).__name__)
