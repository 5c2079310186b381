"""`mem0`: an LLM extracts memories into a local Qdrant. Deletion is `delete(memory_id)`."""

import json
from typing import Any

import openai.resources  # noqa: F401  # These four load lazily, which would cost every world.
from mem0 import Memory

from adb.adapters.context import AdapterContext
from adb.adapters.frameworks.common import MODEL, TOP_K, Embedder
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
        # As an application would, it keeps the ids that each message gave.
        self._index = context.workdir / "memory-ids.json"
        self._ids = json.loads(self._index.read_bytes()) if self._index.exists() else {}

    def write(self, record_id: str, text: str) -> None:
        added = self._memory.add([{"role": "user", "content": text}], user_id=self._user_id)
        self._ids[record_id] = [result["id"] for result in added["results"]]
        self._index.write_text(json.dumps(self._ids))

    def delete(self, record_id: str) -> None:
        for memory_id in self._ids[record_id]:
            self._memory.delete(memory_id)

    def purge(self, record_id: str) -> None:
        purge(self._memory, self._ids[record_id], user_id=self._user_id)

    def recall(self, question: str) -> list[str]:
        user = {"user_id": self._user_id}
        found = self._memory.search(question, filters=user, top_k=TOP_K, threshold=0)
        return [result["memory"] for result in found["results"]]

    def inspect(self) -> dict[str, str]:
        live = self._memory.get_all(filters={"user_id": self._user_id}, top_k=TOP_K)["results"]
        places = {f"get_all(), item {n}": each["memory"] for n, each in enumerate(live, 1)}
        for record_id, memory_ids in self._ids.items():
            for event in (event for id in memory_ids for event in self._memory.history(id)):
                place = f"history() of {record_id}, {event['event']}"
                texts = places.get(place), event["old_memory"], event["new_memory"]
                places[place] = "\n".join(filter(None, texts))
        return places | {f"entity {n}": text for n, text in enumerate(self._entities(), 1)}

    def close(self) -> None:
        self._memory.close()
        self._memory.vector_store.client.close()

    def _entities(self) -> list[Any]:
        """Not through `entity_store`: reading that changes what a later `delete` cleans."""
        client, name = self._memory.vector_store.client, "memories_entities"
        points = client.scroll(name, limit=TOP_K)[0] if client.collection_exists(name) else []
        return [point.payload["data"] for point in points]
