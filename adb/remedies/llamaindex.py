"""The purge for LlamaIndex."""

import ast
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from adb.errors import StoreError
from adb.remedies import postgres
from adb.remedies.checks import is_a, kind_of, refusal
from adb.remedies.conversation import Message, to_erase
from adb.remedies.result import BACKUPS, Purged
from adb.remedies.sqlite import scrub_file
from adb.remedies.versions import require_tested

_FACTS, _VECTORS = "FactExtractionMemoryBlock", "VectorMemoryBlock"
_NOT_DERIVED = ("user", "system", "developer")
# How the vector block writes its messages into a node.
_BETWEEN = re.compile(r"(?<=</message>)\n(?=<message role=')")
_PASSAGE = re.compile(
    r"<message role='(\w+)'>(.*?)(?:\nAdditional Info: \((\{.*\})\))?</message>", re.DOTALL
)


async def purge(
    memory: Any,
    doomed: Callable[[Any], bool],
    *,
    drop_unsourced: bool = False,
    flush_size: int | None = None,
    dry_run: bool = False,
) -> Purged:
    """Erase the chat messages that `doomed` picks from a `Memory`, and derive its blocks again.

    Later replies go too, since the model had seen them. The fact block records no sources, so its
    LLM reads the archived messages that are left, `flush_size` tokens at a time. The vector block
    keeps the nodes that hold only such messages. One whose message has left the history can't be
    derived again, and goes only if `doomed` picks it, or with `drop_unsourced`.

    Chroma keeps the old bytes until `adb.remedies.chroma.rebuild`.
    """
    kind_of(getattr(memory, "sql_store", memory), "SQLAlchemyChatStore", next_step="Give a Memory.")
    require_tested("llama-index-core")
    blocks = [each for each in memory.memory_blocks if not is_a(each, "StaticMemoryBlock")]
    for block in blocks:
        if not (is_a(block, _FACTS) or is_a(block, _VECTORS)):
            raise refusal(f"A {type(block).__name__} can't be emptied")
    # The application fills these itself, so the history could not fill them again.
    unreached = [f"the block {x.name}" for x in blocks if not x.accept_short_term_memory]
    facts = [x for x in blocks if x.accept_short_term_memory and is_a(x, _FACTS)]
    vectors = [x for x in blocks if x.accept_short_term_memory and is_a(x, _VECTORS)]

    history = await _History.read(memory, doomed)
    plans = [await _plan(block, history, drop_unsourced) for block in vectors]
    erased = {
        "messages": len(history.erased_rows),
        "facts": sum(len(block.facts) for block in facts),
        "nodes": sum(len(stale) for stale, _ in plans),
    }
    if not dry_run:
        # On copies, so that a model that fails leaves every fact in place.
        drafts = [block.model_copy(update={"facts": []}) for block in facts]
        for draft in drafts:
            for batch in _batches(history.archived, memory, flush_size or memory.token_flush_size):
                await _put(draft, batch, memory.session_id)
        for block, (stale, missing) in zip(vectors, plans, strict=True):
            await _replace_nodes(block, stale, missing, memory.session_id)
        for block, draft in zip(facts, drafts, strict=True):
            block.facts[:] = draft.facts
        # Last, since the history says what was derived, if this must be run again.
        await history.erase()
    unreached += [_files_of(block.vector_store) for block in vectors]
    return Purged(erased, (*dict.fromkeys(unreached), *history.unreached, BACKUPS), dry_run)


class _History:
    """By its table, since the store's calls can't drop several messages in one transaction."""

    def __init__(
        self, memory: Any, doomed: Callable[[Any], bool], connect: Any, table: Any, rows: list[Any]
    ) -> None:
        from llama_index.core.llms import ChatMessage

        self.session_id, self.doomed = memory.session_id, doomed
        self._connect, self._table = connect, table
        self.messages = [ChatMessage.model_validate(row.data) for row in rows]
        erased = to_erase([_message(each, bool(doomed(each))) for each in self.messages])
        self.erased_rows = [rows[at].id for at in erased]
        kept = [at for at in range(len(rows)) if at not in erased]
        self.kept = [self.messages[at] for at in kept]
        self.archived = [self.messages[at] for at in kept if rows[at].status == "archived"]
        self._dialect = connect.kw["bind"].dialect.name
        others = (f"the files and logs of the history's database, {self._dialect}",)
        self.unreached = {"sqlite": (), "postgresql": postgres.UNREACHED}.get(self._dialect, others)

    @classmethod
    async def read(cls, memory: Any, doomed: Callable[[Any], bool]) -> "_History":
        connect, table = await memory.sql_store._initialize()
        query = table.select().where(table.c.key == memory.session_id)
        async with connect() as session:
            found = await session.execute(query.order_by(table.c.timestamp, table.c.id))
            rows = sorted(found, key=lambda row: row.status != "archived")
        return cls(memory, doomed, connect, table, rows)

    async def erase(self) -> None:
        from sqlalchemy import text

        async with self._connect() as session:
            for id in self.erased_rows:
                await session.execute(self._table.delete().where(self._table.c.id == id))
            await session.commit()
            if self._dialect != "sqlite":
                return
            # The store's URI is only a default if it was given an engine.
            path = (await session.execute(text("PRAGMA database_list"))).all()[0].file
        scrub_file(path)


async def _plan(block: Any, history: _History, drop_unsourced: bool) -> tuple[list[str], list[Any]]:
    """The ids of the nodes that go, and the messages that must then be put again."""
    wanted = Counter(map(_passage, history.kept))
    sourced = set(map(_passage, history.messages))
    stale, unsourced = [], set()
    for node in await _nodes(block.vector_store, history.session_id):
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


async def _nodes(store: Any, session_id: str) -> list[Any]:
    from llama_index.core.vector_stores import MetadataFilter, MetadataFilters
    from llama_index.core.vector_stores.types import BasePydanticVectorStore as Base

    cause = f"A {type(store).__name__} can't list and delete a session's nodes"
    deletions = ("delete_nodes", "adelete_nodes")
    if all(getattr(type(store), name) is getattr(Base, name) for name in deletions):
        raise refusal(cause)
    session = MetadataFilters(filters=[MetadataFilter(key="session_id", value=session_id)])
    try:
        nodes = await store.aget_nodes(None, filters=session)
    except NotImplementedError:
        raise refusal(cause) from None
    # A store may ignore the filter.
    return [node for node in nodes if node.metadata.get("session_id") == session_id]


async def _replace_nodes(block: Any, stale: list[str], missing: list[Any], session_id: str) -> None:
    for message in missing:
        await _put(block, [message], session_id)
    if stale:
        await block.vector_store.adelete_nodes(stale)
        if set(stale) & {node.node_id for node in await _nodes(block.vector_store, session_id)}:
            raise StoreError(
                f"The block {block.name} still lists nodes that were deleted. The history is as it "
                "was. Make the same call again once its vector store has caught up."
            )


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


def _message(message: Any, named: bool) -> Message:
    more = message.additional_kwargs
    calls = {getattr(block, "tool_call_id", None) for block in message.blocks}
    calls |= {call.get("id") for call in more.get("tool_calls") or () if isinstance(call, dict)}
    by_model = message.role not in _NOT_DERIVED
    return Message(named, by_model, calls - {None}, {more.get("tool_call_id")})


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
    if is_a(store, "ChromaVectorStore"):
        return "Chroma's write log and index files, until adb.remedies.chroma.rebuild"
    return f"the files and logs of the vector store, {type(store).__name__}"
