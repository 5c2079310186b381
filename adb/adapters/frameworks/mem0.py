"""`mem0`: an LLM extracts memories into a vector store. Deletion is `delete(memory_id)`."""

import copy
from collections.abc import Mapping
from contextlib import nullcontext
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, ClassVar

import pydantic
from mem0 import Memory
from mem0.configs.base import MemoryConfig

from adb.adapters.context import AdapterContext
from adb.adapters.frameworks.common import (
    MODEL,
    SMALL_TALK,
    TOP_K,
    Index,
    one_world_at_a_time,
    preload,
    preload_openai,
)
from adb.remedies.mem0 import purge

_PARTS = ("vector_store", "llm", "embedder")
_SERVER_KEYS = {"host", "url", "api_key"}
preload("mem0.llms.openai", "mem0.embeddings.openai", "mem0.vector_stores.qdrant", "portalocker")
preload_openai()


class Mem0:
    config_keys = (*_PARTS, "reranker", "history_db_path", "custom_instructions", "version")
    operations: ClassVar = {"write": {"with": [{}, {"infer": False}]}}

    @classmethod
    def check_config(cls, config: Mapping[str, Any]) -> None:
        for part in config.keys() & _PARTS:
            given = config[part]
            for key in set(given) - {"provider", "config"} if isinstance(given, dict) else [given]:
                raise ValueError(
                    f"--config has the unknown key {key!r} in {part}. It takes: provider, config."
                )
        try:
            MemoryConfig(**copy.deepcopy(config))
        except pydantic.ValidationError as error:  # Its whole message quotes the settings.
            first = error.errors()[0]
            where = ".".join(map(str, first["loc"]))
            raise ValueError(f"mem0 refuses {where} of --config. {first['msg']}") from None
        except ImportError as error:
            raise ValueError(f"That vector store needs a package. {error}") from None

    def __init__(self, context: AdapterContext) -> None:
        self._user_id = context.user_id
        with one_world_at_a_time(context) if context.config else nullcontext():
            self._memory = Memory.from_config(_settings(context))
            if context.config:  # Some stores make their table on first use.
                self._memory.get_all(filters={"user_id": self._user_id})
        self._index = Index(context)

    def write(
        self, record_id: str, text: str, role: str, conversation_id: str, infer: bool = True
    ) -> None:
        ids = self._add(text, "user" if role == "document" else role, conversation_id, infer)
        self._index.add(record_id, conversation_id, memories=ids)

    def consolidate(self) -> None:
        """Each conversation goes on, since mem0 shows its LLM only that one's last messages."""
        for conversation_id in self._index.conversations:
            self._add(SMALL_TALK, "user", conversation_id)

    def delete(self, record_id: str) -> None:
        for memory_id in self._ids(record_id):
            self._memory.delete(memory_id)

    def update(self, record_id: str, text: str) -> None:
        for memory_id in self._ids(record_id):
            self._memory.update(memory_id, text=text)

    def expire(self, record_id: str) -> None:
        past = datetime.now(UTC).date() - timedelta(days=1)
        for memory_id in self._ids(record_id):
            self._memory.update(memory_id, expiration_date=past.isoformat())

    def delete_conversation(self, conversation_id: str) -> None:
        self._memory.delete_all(user_id=self._user_id, run_id=conversation_id)
        self._index.end(conversation_id)

    def delete_user(self) -> None:
        self._memory.delete_all(user_id=self._user_id)
        self._index.end(*self._index.conversations)

    def purge(self, record_id: str) -> None:
        purge(self._memory, self._ids(record_id), user_id=self._user_id, trust_ids=True)

    def recall(self, question: str) -> list[str]:
        user = {"user_id": self._user_id}
        found = self._memory.search(question, filters=user, top_k=TOP_K, threshold=0)
        return [result["memory"] for result in found["results"]]

    def inspect(self) -> dict[str, str]:
        user = {"user_id": self._user_id}
        live = self._memory.get_all(filters=user, top_k=TOP_K, show_expired=True)["results"]
        places = {f"get_all(), item {n}": each["memory"] for n, each in enumerate(live, 1)}
        for record_id in self._index.records:
            for event in (
                event for id in self._ids(record_id) for event in self._memory.history(id)
            ):
                place = f"history() of {record_id}, {event['event']}"
                texts = places.get(place), event["old_memory"], event["new_memory"]
                places[place] = "\n".join(filter(None, texts))
        return places | {f"entity {n}": text for n, text in enumerate(self._entities(), 1)}

    def clean_up(self) -> None:
        if self._entities():
            self._memory.entity_store  # noqa: B018  # Until it is read, no entity is deleted.
        self.delete_user()

    def close(self) -> None:
        self._memory.close()
        for name in ("client", "connection_pool"):
            if close := getattr(getattr(self._memory.vector_store, name, None), "close", None):
                close()

    def _add(self, text: str, role: str, conversation_id: str, infer: bool = True) -> list[str]:
        messages = [{"role": role, "content": text}]
        added = self._memory.add(
            messages, user_id=self._user_id, run_id=conversation_id, infer=infer
        )
        return [result["id"] for result in added["results"]]

    def _ids(self, record_id: str) -> list[str]:
        """Of the memories that a message gave."""
        return list(self._index.records[record_id]["memories"])

    def _entities(self) -> list[Any]:
        """Through a copy, since reading `entity_store` changes what a later `delete` cleans."""
        if f"{self._memory.collection_name}_entities" not in str(
            self._memory.vector_store.list_cols()
        ):
            return []
        store = copy.copy(self._memory).entity_store
        listed = store.list(filters={"user_id": self._user_id}, top_k=TOP_K)
        return [each.payload["data"] for each in listed[0]]


def _settings(context: AdapterContext) -> dict[str, Any]:
    """The user's, but with the proxy's models, and with every file in this world's folder."""
    given = copy.deepcopy(dict(context.config))
    given.pop("reranker", None)  # It only orders what is found, and all of that is searched.
    store = given.setdefault("vector_store", {"config": _local_qdrant(context)})
    vectors = store["config"] = store.get("config") or {}
    parsed = MemoryConfig(vector_store=copy.deepcopy(store)).vector_store
    if hasattr(parsed.config, "path") and not _SERVER_KEYS & vectors.keys():
        vectors["path"] = str(Path(context.workdir, parsed.provider))
    endpoint = {"model": MODEL, "api_key": MODEL, "openai_base_url": context.llm_url}
    # The proxy fits its vectors to the length that the collection has.
    size = getattr(parsed.config, "embedding_model_dims", None)
    size = size or (given.get("embedder", {}).get("config") or {}).get("embedding_dims")
    return given | {
        "llm": {"provider": "openai", "config": endpoint},
        "embedder": {"provider": "openai", "config": endpoint | {"embedding_dims": size}},
        "history_db_path": str(context.workdir / "history.db"),
    }


def _local_qdrant(context: AdapterContext) -> dict[str, Any]:
    size = context.embedding_size
    return {"collection_name": "memories", "embedding_model_dims": size, "on_disk": True}
