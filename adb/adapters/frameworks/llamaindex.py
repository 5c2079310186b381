"""`llamaindex`: chat history that flushes into a fact block and a vector block.

Deletion sets the history again without the message. The vector block is searched by session,
so one session holds all of a user's conversations.
"""

from typing import Any, ClassVar

from llama_index.core.llms import ChatMessage
from llama_index.core.memory import FactExtractionMemoryBlock, Memory, VectorMemoryBlock
from llama_index.core.storage.chat_store.base_db import MessageStatus
from llama_index.embeddings.openai_like import OpenAILikeEmbedding
from llama_index.llms.openai_like import OpenAILike
from llama_index.vector_stores.chroma import ChromaVectorStore

from adb.adapters.context import AdapterContext
from adb.adapters.frameworks.chroma import ChromaFolder
from adb.adapters.frameworks.common import (
    MODEL,
    PURGE,
    SMALL_TALK,
    TOP_K,
    client_settings,
    http_clients,
    preload,
    preload_openai,
)
from adb.remedies.chroma import rebuild
from adb.remedies.llamaindex import purge

_TOKEN_LIMIT = 10**6
# Each prompt repeats every fact so far, so to read the messages again one by one would be slow.
_PURGE_FLUSH_SIZE = 500
preload("aiosqlite", "sqlalchemy.dialects.sqlite")
preload_openai()


class LlamaIndex:
    operations: ClassVar = {"purge": PURGE}

    def __init__(self, context: AdapterContext) -> None:
        self._folder = ChromaFolder(context.workdir / "chroma")
        endpoint = client_settings(context) | http_clients("http_client", "async_http_client")
        endpoint["api_base"] = endpoint.pop("base_url")
        self._facts = FactExtractionMemoryBlock(
            llm=OpenAILike(model=MODEL, is_chat_model=True, **endpoint), max_facts=TOP_K
        )
        self._vectors = VectorMemoryBlock(
            vector_store=ChromaVectorStore(self._folder.collection),
            embed_model=OpenAILikeEmbedding(model_name=MODEL, **endpoint),
            similarity_top_k=TOP_K,
        )
        self._memory = Memory.from_defaults(
            session_id=context.user_id,
            token_limit=_TOKEN_LIMIT,
            # The history has room for one message, so each is flushed by the next.
            chat_history_token_ratio=1 / _TOKEN_LIMIT,
            token_flush_size=1,
            tokenizer_fn=str.split,
            memory_blocks=[self._facts, self._vectors],
            async_database_uri=f"sqlite+aiosqlite:///{context.workdir / 'chat.db'}",
        )

    async def write(self, record_id: str, text: str, role: str) -> None:
        more = {"name": record_id} | ({"tool_call_id": record_id} if role == "tool" else {})
        role = "user" if role == "document" else role
        await self._memory.aput(ChatMessage(text, role=role, additional_kwargs=more))

    async def consolidate(self) -> None:
        await self._memory.aput(ChatMessage(SMALL_TALK))

    async def delete(self, record_id: str) -> None:
        # Status by status: `aset` would make the archive active, and flush it a second time.
        for status in MessageStatus:
            messages = await self._memory.aget_all(status)
            await self._memory.areset(status)
            if kept := [each for each in messages if _record_of(each) != record_id]:
                await self._memory.sql_store.add_messages(self._memory.session_id, kept, status)

    async def delete_user(self) -> None:
        await self._memory.areset()

    async def purge(self, record_id: str) -> None:
        await purge(
            self._memory,
            lambda message: _record_of(message) == record_id,
            keep_facts=[],
            flush_size=_PURGE_FLUSH_SIZE,
        )
        rebuild(self._folder.client, elsewhere=self._folder.elsewhere)
        self._folder.open()
        self._vectors.vector_store = ChromaVectorStore(self._folder.collection)

    async def recall(self, question: str) -> list[str]:
        # Without `input`, the vector block is not searched for the question.
        return [each.content or "" for each in await self._memory.aget(input=question)]

    async def inspect(self) -> dict[str, str]:
        texts = {
            "aget_all(), message": [each.content or "" for each in await self._memory.aget_all()],
            "fact block, fact": self._facts.facts,
            "vector block, node": self._folder.collection.get()["documents"],
        }
        return {f"{part} {n}": text for part in texts for n, text in enumerate(texts[part], 1)}

    def close(self) -> None:
        self._folder.client.close()


def _record_of(message: Any) -> object:
    return message.additional_kwargs.get("name")
