"""`crewai`: its unified memory, in LanceDB. Deletion is `forget(record_ids=)`.

Each user has a scope, and each conversation one inside it.
"""

import os
import tempfile
import threading
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from typing import Any, ClassVar

from adb.adapters.context import AdapterContext
from adb.adapters.frameworks.common import (
    MODEL,
    TOP_K,
    Embedder,
    Index,
    client_settings,
    preload_openai,
)

# It would read any .env above its own files, lock through that Redis, and write under these.
os.environ.update(PYTHON_DOTENV_DISABLED="1", OTEL_SDK_DISABLED="true")
for _name in [name for name in os.environ if name.startswith(("XDG_", "REDIS_URL"))]:
    del os.environ[_name]
os.environ.pop("CREWAI_STORAGE_DIR", None)

with tempfile.TemporaryDirectory() as os.environ["HOME"]:  # It keeps a key file there.
    import crewai.memory.encoding_flow  # noqa: F401
    import lancedb
    from crewai import LLM, Memory
    from crewai.memory.storage.lancedb_storage import LanceDBStorage

_TABLE = "memories"
_LIFETIME = timedelta(days=365)
preload_openai()


class CrewAi:
    operations: ClassVar[dict[str, Any]] = {"optimize": {}}

    def __init__(self, context: AdapterContext) -> None:
        os.environ["HOME"] = tempfile.gettempdir()
        self._folder = context.workdir / "memory"
        # A scope matches every other whose name starts with its own, so an id must not come last.
        self._scope = f"/users/{context.user_id}/memory"
        self._index = Index(context)
        self._llm = LLM(model=f"openai/{MODEL}", **client_settings(context))
        self._embed = Embedder(context)
        self._open()

    def write(self, record_id: str, text: str, conversation_id: str, role: str) -> None:
        stored = self._memory.remember(text, scope=self._scope_of(conversation_id), source=role)
        # The LLM may have found it known already, or merged it into an older record.
        self._index.add(record_id, conversation_id, ids=[stored.id] if stored else [])

    def delete(self, record_id: str) -> None:
        if ids := self._ids(record_id):  # With none, it would forget everything.
            self._memory.forget(record_ids=ids)

    def update(self, record_id: str, text: str) -> None:
        for id in self._ids(record_id):
            self._memory.update(id, content=text)

    def expire(self, record_id: str) -> None:
        limit = datetime.now(UTC).replace(tzinfo=None) - _LIFETIME
        for record in filter(None, map(self._storage.get_record, self._ids(record_id))):
            self._storage.update(record.model_copy(update={"created_at": limit - _LIFETIME}))
        # Given a scope too, it would delete all of that scope, whatever its age.
        self._memory.forget(older_than=limit)

    def delete_conversation(self, conversation_id: str) -> None:
        self._memory.forget(scope=self._scope_of(conversation_id))

    def delete_user(self) -> None:
        self._memory.reset(scope=self._scope)

    def optimize(self) -> None:
        self._storage.optimize()

    def purge(self, record_id: str) -> None:
        self.delete(record_id)
        self.close()
        if (table := self._table()) is not None:  # An empty one is false.
            # Compaction leaves a file alone if few of its rows are deleted, so each row is moved.
            table.update(values_sql={"id": "id"})
            table.optimize(cleanup_older_than=timedelta(0), delete_unverified=True)
        self._open()

    def recall(self, question: str) -> list[str]:
        # A deep recall picks from the same records, and with this limit none is left out.
        found = self._memory.recall(question, self._scope, limit=TOP_K, depth="shallow")
        return [match.format() for match in found]

    def inspect(self) -> dict[str, str]:
        records = self._memory.list_records(self._scope, limit=TOP_K)
        places = {
            f"list_records(), record {n}": each.model_dump_json(exclude={"embedding"})
            for n, each in enumerate(records, 1)
        }
        return places | self._old_versions({each.content for each in records})

    def close(self) -> None:
        self._memory.close()
        for thread in threading.enumerate():
            if thread.name == "lancedb-compact":
                thread.join()

    def _open(self) -> None:
        self._storage = LanceDBStorage(self._folder, _TABLE)
        self._memory = Memory(llm=self._llm, storage=self._storage, embedder=self._embed)

    def _scope_of(self, conversation_id: str) -> str:
        return f"{self._scope}/{conversation_id}/said"

    def _ids(self, record_id: str) -> list[str]:
        return list(self._index.records[record_id]["ids"])

    def _table(self) -> Any:
        """A handle of our own, as any reader of the folder can have."""
        if not (self._folder / f"{_TABLE}.lance").exists():
            return None
        return lancedb.connect(self._folder).open_table(_TABLE)

    def _old_versions(self, live: set[str]) -> dict[str, str]:
        """What `checkout` reads back. Only a version with more rows than the next has lost any."""
        table, places = self._table(), {}
        for old, new in pairwise([] if table is None else table.list_versions()):
            if int(old["metadata"]["total_rows"]) > int(new["metadata"]["total_rows"]):
                table.checkout(old["version"])
                rows = table.search().select(["content"]).limit(None).to_list()
                gone = [row["content"] for row in rows if row["content"] not in live]
                places[f"LanceDB's checkout(), version {old['version']}"] = "\n".join(gone)
        return places
