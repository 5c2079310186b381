"""`langgraph-store`: long-term memory with semantic search. Deletion is `delete`."""

from collections.abc import Mapping
from typing import Any

from langgraph.store.sqlite import SqliteStore

from adb.adapters.context import AdapterContext
from adb.adapters.drivers import with_extensions
from adb.adapters.frameworks import langgraph_postgres as postgres
from adb.adapters.frameworks.common import TOP_K, Embedder, one_world_at_a_time
from adb.remedies.langgraph import purge_store

_DRIVER = with_extensions()  # The index is one.
_INDEX_KEYS = ("dims", "distance_type", "ann_index_config")


class LangGraphStore:
    shared_folder = True
    config_keys = (*postgres.KEYS, "index")

    @classmethod
    def check_config(cls, config: Mapping[str, Any]) -> None:
        index = config.get("index", {})
        for key in (
            (each for each in index if each not in _INDEX_KEYS)
            if isinstance(index, dict)
            else [index]
        ):
            takes = ", ".join(_INDEX_KEYS)
            raise ValueError(f"--config has the unknown key {key!r} in index. It takes: {takes}.")
        postgres.check(config, "langgraph.store.postgres")

    def __init__(self, context: AdapterContext) -> None:
        self._namespace = (context.user_id, "memories")
        own = context.config.get("index", {})
        index = {"dims": context.embedding_size, "embed": Embedder(context, own.get("dims"))} | own
        if postgres.address(context.config):
            from langgraph.store.postgres import PostgresStore

            self._store = PostgresStore(postgres.connect(context.config), index=index)
            with one_world_at_a_time(context):
                self._store.setup()
        else:
            path = context.workdir / "store.db"
            connection = _DRIVER.connect(path, check_same_thread=False, isolation_level=None)
            self._store = SqliteStore(connection, index=index)
            self._store.setup()

    def write(self, record_id: str, text: str) -> None:
        self._store.put(self._namespace, record_id, {"text": text})

    def update(self, record_id: str, text: str) -> None:
        self.write(record_id, text)

    def expire(self, record_id: str) -> None:
        """Only `put` sets a time to live, in minutes. The embedding stays as it was written."""
        if item := self._store.get(self._namespace, record_id):
            self._store.put(self._namespace, record_id, item.value, index=False, ttl=-1)
        self._store.sweep_ttl()

    def delete(self, record_id: str) -> None:
        self._store.delete(self._namespace, record_id)

    def purge(self, record_id: str) -> None:
        purge_store(self._store, self._namespace, [record_id])

    def recall(self, question: str) -> list[str]:
        found = self._store.search(self._namespace, query=question, limit=TOP_K)
        return [item.value["text"] for item in found]

    def inspect(self) -> dict[str, str]:
        items = self._store.search(self._namespace, limit=TOP_K)
        return {f"item {item.key}": item.value["text"] for item in items}

    def clean_up(self) -> None:
        while items := self._store.search(self._namespace, limit=TOP_K):
            for item in items:
                self.delete(item.key)

    def close(self) -> None:
        self._store.conn.close()
