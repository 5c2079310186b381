"""The purge for LlamaIndex."""

from collections.abc import Callable
from typing import Any

from adb.errors import InputError
from adb.remedies.sqlite import scrub_file


async def purge(memory: Any, doomed: Callable[[Any], bool]) -> None:
    """Erase the chat messages that `doomed` picks from a `Memory`, and derive its blocks again.

    Later replies go too, since the model had seen them. The fact and vector blocks record no
    sources, so they are emptied and given the archived messages that are left, which calls their
    LLM and embedder. Chroma keeps the old bytes until `adb.remedies.chroma.rebuild`.
    """
    from llama_index.core.memory import (
        FactExtractionMemoryBlock,
        StaticMemoryBlock,
        VectorMemoryBlock,
    )
    from llama_index.core.storage.chat_store.base_db import MessageStatus
    from llama_index.core.vector_stores import MetadataFilter, MetadataFilters

    derived = [each for each in memory.memory_blocks if not isinstance(each, StaticMemoryBlock)]
    for block in derived:
        if not isinstance(block, FactExtractionMemoryBlock | VectorMemoryBlock):
            raise InputError(f"A {type(block).__name__} can't be emptied, so nothing was purged.")

    kept: dict[Any, list[Any]] = {MessageStatus.ARCHIVED: [], MessageStatus.ACTIVE: []}
    exposed = False
    for status, messages in kept.items():
        for message in await memory.aget_all(status):
            exposed |= (named := doomed(message))
            if not (named or (exposed and message.role not in ("user", "system"))):
                messages.append(message)
    await memory.areset()
    for status, messages in kept.items():
        if messages:
            await memory.sql_store.add_messages(memory.session_id, messages, status=status)
    scrub_file(memory.sql_store.async_database_uri.partition("sqlite:///")[2])

    session = MetadataFilters(filters=[MetadataFilter(key="session_id", value=memory.session_id)])
    for block in derived:
        if isinstance(block, FactExtractionMemoryBlock):
            block.facts.clear()
        elif nodes := await block.vector_store.aget_nodes(None, filters=session):
            await block.vector_store.adelete_nodes([node.node_id for node in nodes])
    for message in kept[MessageStatus.ARCHIVED]:
        for block in derived:
            await block.aput([message], from_short_term_memory=True, session_id=memory.session_id)
