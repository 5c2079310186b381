"""`lightrag`: each record is a document in a graph. Deletion is `adelete_by_doc_id(id)`."""

import json
import os
from typing import Any, ClassVar

# Or it would take its settings from a .env file in the user's folder.
os.environ["PYTHON_DOTENV_DISABLED"] = "1"

import httpx
import lightrag.kg.json_doc_status_impl  # These load lazily, which would cost every world.
import lightrag.kg.json_kv_impl
import lightrag.kg.nano_vector_db_impl
import lightrag.kg.networkx_impl
import lightrag.parser.routing  # noqa: F401
import numpy as np
from lightrag import LightRAG, QueryParam
from lightrag.base import DocStatus
from lightrag.utils import EmbeddingFunc, Tokenizer

from adb.adapters.context import AdapterContext
from adb.adapters.frameworks.common import MODEL, TOP_K
from adb.errors import StoreError

# A slow model may keep a request waiting.
_SECONDS = 86_400
# Above any dossier's size, as TOP_K is.
_TOKENS = 1_000_000


class _Characters:
    """Its own tokenizer would be downloaded. Here a token is four characters, as on average."""

    def encode(self, content: str) -> list[int]:
        pieces = (content[n : n + 4] for n in range(0, len(content), 4))
        return [int.from_bytes(b"\1" + piece.encode()) for piece in pieces]

    def decode(self, tokens: list[int]) -> str:
        return b"".join(n.to_bytes((n.bit_length() + 7) // 8)[1:] for n in tokens).decode()


class LightRag:
    config_keys = ("enable_llm_cache", "delete_llm_cache")
    operations: ClassVar[dict[str, Any]] = {"clear_cache": {}}

    @classmethod
    def check_config(cls, config: dict[str, Any]) -> None:
        for key, value in config.items():
            if not isinstance(value, bool):
                raise ValueError(f"--config needs true or false for {key!r}.")

    def __init__(self, context: AdapterContext) -> None:
        self._client = client = httpx.AsyncClient(
            base_url=context.llm_url, timeout=None, verify=False
        )

        # They are no methods, since LightRAG copies its settings deeply at every call.
        async def post(route: str, **body: object) -> Any:
            response = await client.post(route, json={"model": MODEL, **body})
            return response.raise_for_status().json()

        async def complete(prompt: str, system_prompt: str | None = None, **more: Any) -> Any:
            messages = [*(more.get("history_messages") or []), {"role": "user", "content": prompt}]
            if system_prompt:
                messages.insert(0, {"role": "system", "content": system_prompt})
            form = {"response_format": form} if (form := more.get("response_format")) else {}
            said = await post("chat/completions", messages=messages, **form)
            return said["choices"][0]["message"]["content"]

        async def embed(texts: list[str]) -> Any:
            found = await post("embeddings", input=list(texts))
            return np.array([each["embedding"] for each in found["data"]], np.float32)

        self._folder = context.workdir / context.user_id
        self._delete_llm_cache = context.config.get("delete_llm_cache", False)
        self._rag = LightRAG(
            working_dir=str(context.workdir),
            workspace=context.user_id,
            llm_model_func=complete,
            llm_model_name=MODEL,
            embedding_func=EmbeddingFunc(embedding_dim=context.embedding_size, func=embed),
            tokenizer=Tokenizer(MODEL, _Characters()),
            default_llm_timeout=_SECONDS,
            default_embedding_timeout=_SECONDS,
            enable_llm_cache=context.config.get("enable_llm_cache", True),
        )

    async def write(self, record_id: str, text: str) -> None:
        rag = await self._opened()
        await rag.ainsert(text, ids=record_id)
        await self._require_inserted(record_id)

    async def delete(self, record_id: str) -> None:
        await self._delete(record_id, self._delete_llm_cache)

    async def delete_user(self) -> None:
        """What its server's `DELETE /documents` does to a workspace."""
        rag = await self._opened()
        await _drop(*_derived_stores(rag), rag.full_docs, rag.doc_status)

    async def clear_cache(self) -> None:
        await (await self._opened()).aclear_cache()

    async def purge(self, record_id: str) -> None:
        """Not `aclear_cache()`: the next deletion needs the other documents' extractions."""
        await self._delete(record_id, delete_llm_cache=True)
        cache, stale = self._rag.llm_response_cache, []
        for key, entry in self._cached().items():
            chunk_id = entry.get("chunk_id") if entry["cache_type"] == "extract" else None
            if not (chunk_id and await self._rag.text_chunks.get_by_id(chunk_id)):
                stale.append(key)
        await cache.delete(stale)
        await cache.index_done_callback()
        extracted = {entry.get("chunk_id") for entry in self._cached().values()}
        documents = await self._rag.doc_status.get_docs_by_statuses([DocStatus.PROCESSED])
        if any(not extracted.issuperset(each.chunks_list or []) for each in documents.values()):
            await self._insert_again(list(documents))

    async def recall(self, question: str) -> list[str]:
        """The context, and then the answer, which may come from its cache."""
        rag = await self._opened()
        limits = {"top_k": TOP_K, "chunk_top_k": TOP_K, "max_total_tokens": 3 * _TOKENS}
        limits |= {"max_entity_tokens": _TOKENS, "max_relation_tokens": _TOKENS}
        texts = []
        for only in (True, False):
            asked = QueryParam(only_need_context=only, enable_rerank=False, **limits)
            result = await rag.aquery_llm(question, asked)
            if result["status"] != "success" and not result.get("metadata", {}).get(
                "failure_reason"
            ):
                raise StoreError(f"LightRAG could not answer: {result['message']}")
            texts.append(result["llm_response"]["content"])
        return texts

    async def inspect(self) -> dict[str, str]:
        rag = await self._opened()
        graph = await rag.get_knowledge_graph("*")
        found = {f"get_knowledge_graph(), entity {n}": e for n, e in enumerate(graph.nodes, 1)}
        found |= {f"get_knowledge_graph(), relation {n}": e for n, e in enumerate(graph.edges, 1)}
        places = {place: each.model_dump_json() for place, each in found.items()}
        for id, status in (await rag.doc_status.get_docs_by_statuses(list(DocStatus))).items():
            chunks = await rag.text_chunks.get_by_ids(status.chunks_list or [])
            stored = filter(None, [await rag.full_docs.get_by_id(id), *chunks])
            texts = status.content_summary, *(each["content"] for each in stored)
            places[f"document {id}"] = "\n".join(texts)
        return places

    async def close(self) -> None:
        await self._rag.finalize_storages()
        await self._client.aclose()

    async def _opened(self) -> Any:
        await self._rag.initialize_storages()  # It acts only once, and `__init__` can't await.
        return self._rag

    async def _delete(self, record_id: str, delete_llm_cache: bool) -> None:
        rag = await self._opened()
        result = await rag.adelete_by_doc_id(record_id, delete_llm_cache=delete_llm_cache)
        if result.status not in ("success", "not_found"):
            raise StoreError(f"LightRAG could not delete {record_id}: {result.message}")

    async def _insert_again(self, ids: list[str]) -> None:
        """Without the other documents' extractions, an entity that they share keeps its text.

        The documents stay stored and are queued first, so a failure half-way loses none.
        """
        rag = self._rag
        statuses = zip(ids, await rag.doc_status.get_by_ids(ids), strict=True)
        queued = {"status": DocStatus.PENDING, "chunks_list": [], "chunks_count": 0}
        await rag.doc_status.upsert({id: status | queued for id, status in statuses})
        await _drop(*_derived_stores(rag))
        await self.clear_cache()
        await rag.apipeline_process_enqueue_documents()
        for id in ids:
            await self._require_inserted(id)

    async def _require_inserted(self, record_id: str) -> None:
        # It reports a failure only here. A duplicate is refused, and has no status of this name.
        status = await self._rag.doc_status.get_by_id(record_id)
        if status and status["status"] == DocStatus.FAILED:
            raise StoreError(f"LightRAG could not insert {record_id}: {status.get('error_msg')}")

    def _cached(self) -> dict[str, Any]:
        """No call lists the cache's keys."""
        path = self._folder / "kv_store_llm_response_cache.json"
        return dict(json.loads(path.read_bytes())) if path.exists() else {}


def _derived_stores(rag: Any) -> list[Any]:
    return [
        *(rag.text_chunks, rag.full_entities, rag.full_relations, rag.entity_chunks),
        *(rag.relation_chunks, rag.entities_vdb, rag.relationships_vdb, rag.chunks_vdb),
        rag.chunk_entity_relation_graph,
    ]


async def _drop(*stores: Any) -> None:
    for store in stores:
        if (result := await store.drop())["status"] != "success":
            raise StoreError(f"LightRAG could not drop a store: {result['message']}")
