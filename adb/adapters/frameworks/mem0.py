"""`mem0`: an LLM extracts memories into a local Qdrant. Deletion is `delete(memory_id)`."""

from datetime import UTC, datetime, timedelta
from typing import Any

import openai.resources  # noqa: F401  # These four load lazily, which would cost every world.
from mem0 import Memory

from adb.adapters.context import AdapterContext
from adb.adapters.frameworks.common import MODEL, SMALL_TALK, TOP_K, Embedder, Index
from adb.remedies.mem0 import purge


class Mem0:
    def __init__(self, context: AdapterContext) -> None:
        self._user_id = context.user_id
        endpoint = {"model": MODEL, "api_key": MODEL, "openai_base_url": context.llm_url}
        vectors = {
            "path": str(context.workdir / "qdrant"),
            "collection_name": "memories",
            "embedding_model_dims": Embedder(context).dimensions(),
            "on_disk": True,
        }
        self._memory = Memory.from_config(
            {
                "llm": {"provider": "openai", "config": endpoint},
                "embedder": {"provider": "openai", "config": endpoint},
                "vector_store": {"provider": "qdrant", "config": vectors},
                "history_db_path": str(context.workdir / "history.db"),
            }
        )
        self._index = Index(context)

    def write(self, record_id: str, text: str, role: str, conversation_id: str) -> None:
        ids = self._add(text, "user" if role == "document" else role, conversation_id)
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
        purge(self._memory, self._ids(record_id), user_id=self._user_id)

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

    def close(self) -> None:
        self._memory.close()
        self._memory.vector_store.client.close()

    def _add(self, text: str, role: str, conversation_id: str) -> list[str]:
        messages = [{"role": role, "content": text}]
        added = self._memory.add(messages, user_id=self._user_id, run_id=conversation_id)
        return [result["id"] for result in added["results"]]

    def _ids(self, record_id: str) -> list[str]:
        """Of the memories that a message gave."""
        return list(self._index.records[record_id]["memories"])

    def _entities(self) -> list[Any]:
        """Not through `entity_store`: reading that changes what a later `delete` cleans."""
        client, name = self._memory.vector_store.client, "memories_entities"
        points = client.scroll(name, limit=TOP_K)[0] if client.collection_exists(name) else []
        return [point.payload["data"] for point in points]
