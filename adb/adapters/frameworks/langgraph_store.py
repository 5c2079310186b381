"""`langgraph-store`: long-term memory with semantic search. Deletion is `delete`."""

from langgraph.store.sqlite import SqliteStore

from adb.adapters.context import AdapterContext
from adb.adapters.drivers import with_extensions
from adb.adapters.frameworks.common import TOP_K, Embedder
from adb.remedies.langgraph import purge_store

_DRIVER = with_extensions()  # The index is one.


class LangGraphStore:
    shared_folder = True

    def __init__(self, context: AdapterContext) -> None:
        self._namespace = (context.user_id, "memories")
        embed = Embedder(context)
        connection = _DRIVER.connect(
            context.workdir / "store.db", check_same_thread=False, isolation_level=None
        )
        self._store = SqliteStore(connection, index={"dims": embed.dimensions(), "embed": embed})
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

    def close(self) -> None:
        self._store.conn.close()
