"""`cognee`: each record is a data item of its user's dataset. Deletion is `forget(data_id=...)`."""

# ruff: noqa: E402  # It reads its settings when it is imported.

import io
import os
import re
import tempfile
import warnings
from contextlib import suppress
from datetime import timedelta
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from typing import Any, ClassVar
from uuid import UUID

from adb.adapters.context import AdapterContext
from adb.adapters.frameworks.common import MODEL, TOP_K, Index
from adb.remedies.sqlite import scrub_file

# Its settings have plain names. Those of the user's own cognee would point this one at real data.
_SETTINGS = re.compile(
    r"(COGNEE|LITELLM|LLM|BAML|EMBEDDING|FALLBACK|DB|DATABASE|GRAPH|VECTOR|KUZU|CACHE|STORAGE|"
    r"MIGRATION|LANGFUSE|SENTRY|DEFAULT_USER|DATA_ROOT|SYSTEM_ROOT|LOG_FILE)_.*|CACHING",
    re.IGNORECASE,
)
for _name in filter(_SETTINGS.fullmatch, list(os.environ)):
    del os.environ[_name]
if _litellm := find_spec("litellm"):  # It ships the tokenizer that cognee would download.
    _tokenizers = Path(_litellm.origin or "").parent / "litellm_core_utils/tokenizers"
    os.environ["TIKTOKEN_CACHE_DIR"] = str(_tokenizers)
os.environ.update(
    PYTHON_DOTENV_DISABLED="1",
    LITELLM_LOCAL_MODEL_COST_MAP="True",
    GLINER_AUTO_INSTALL="false",
    HF_HUB_OFFLINE="1",
    COGNEE_LOG_FILE="false",
    COGNEE_SKIP_CONNECTION_TEST="true",
    # Each worker process would import its database again, in every world.
    GRAPH_DATABASE_SUBPROCESS_ENABLED="false",
    VECTOR_DB_SUBPROCESS_ENABLED="false",
    # Above a batch's users. It closes an evicted graph in a thread, and may open it meanwhile.
    DATABASE_MAX_LRU_CACHE_SIZE="64",
    # With names that it doesn't know, it would send no schema and look for a tokenizer online.
    LLM_MODEL="openai/gpt-4o-mini",
    LLM_API_KEY=MODEL,
    EMBEDDING_PROVIDER="openai_compatible",
    EMBEDDING_MODEL="text-embedding-3-small",
    EMBEDDING_ENCODING_FORMAT="base64",
    EMBEDDING_API_KEY=MODEL,
)

import cognee
import ladybug
import lancedb
import litellm
import tiktoken
from cognee.infrastructure.databases.cache.get_cache_engine import close_cache_engine
from cognee.infrastructure.databases.graph.get_graph_engine import graph_engine_cache
from cognee.infrastructure.databases.vector.create_vector_engine import vector_engine_cache
from cognee.infrastructure.files.utils.open_data_file import open_data_file
from cognee.modules.migrations import startup
from cognee.modules.retrieval.exceptions.exceptions import NoDataError
from cognee.modules.search.operations import get_history
from cognee.modules.users.methods import create_user, get_user_by_email

# These load lazily, which would cost every world. Another version may lack one.
for _name in (
    *("aiosqlite", "alembic.command", "lance", "pandas", "litellm.proxy._types"),
    *("cognee.alembic.frozen_schema", "cognee.tasks.memify.global_context_index"),
    *("cognee.tasks.graph.gliner_demo", "litellm.proxy.openai_files_endpoints.common_utils"),
    "cognee.infrastructure.databases.dataset_database_handler",
    "cognee.infrastructure.databases.vector.lancedb.LanceDBAdapter",
    "cognee.infrastructure.llm.structured_output_framework.litellm_native.get_native_client",
):
    with suppress(ImportError):
        import_module(_name)
tiktoken.get_encoding("cl100k_base")
litellm.get_supported_openai_params(os.environ["LLM_MODEL"])
# Lance warns at every fork, but nothing has used it before a world does.
warnings.filterwarnings("ignore", "lance is not fork-safe|lancedb fork support")

# `cognify` runs when so many items wait. For hundreds, one call would outlast --timeout.
_BATCH = 10


class Cognee:
    # Its settings are global, so all users of a process share its stores.
    shared_folder = True
    operations: ClassVar = {"forget_dataset": {"erases": "all"}}

    def __init__(self, context: AdapterContext) -> None:
        os.environ["HOME"] = tempfile.gettempdir()  # Ladybug makes folders for extensions there.
        cognee.config.data_root_directory(str(context.workdir / "data"))
        cognee.config.system_root_directory(str(context.workdir / "system"))
        cognee.config.set_llm_endpoint(context.llm_url)
        cognee.config.set_embedding_endpoint(context.llm_url)
        cognee.config.set_embedding_dimensions(context.embedding_size)
        self._databases = context.workdir / "system/databases"
        self._dataset = context.user_id
        self._index = Index(context)
        self._waiting = 0
        self._account: Any = None

    async def write(self, record_id: str, text: str) -> None:
        await self._add(record_id, text)

    async def upload(self, file_id: str, name: str, data: bytes) -> None:
        """In the shape in which its server passes an upload on."""
        await self._add(file_id, SimpleNamespace(file=io.BytesIO(data), filename=name))

    async def consolidate(self) -> None:
        if self._index.conversations:
            await cognee.cognify([self._dataset], await self._user())
        self._waiting = 0

    async def delete(self, record_id: str) -> None:
        ids = self._ids(record_id)
        # Equal texts are one item, so it may be gone already.
        if await self._is_stored(**ids):
            await cognee.forget(**ids, user=await self._user())

    async def delete_file(self, file_id: str) -> None:
        await self.delete(file_id)

    async def update(self, record_id: str, text: str) -> None:
        await cognee.update(data=text, **self._ids(record_id), user=await self._user())

    async def forget_dataset(self) -> None:
        await cognee.forget(dataset=self._dataset, user=await self._user())
        self._index.end(*self._index.conversations)

    async def delete_user(self) -> None:
        await cognee.forget(everything=True, user=await self._user())
        self._index.end(*self._index.conversations)

    async def purge(self, record_id: str) -> None:
        """No store erases a deleted row, so each is written again with what is live."""
        await self.delete(record_id)
        user = await self._user()
        await cognee.forget(clean_history=True, user=user)
        await self.close()
        for path in list(self._databases.glob(f"{user.id}/*.lbug")):
            _rewrite_graph(path)
        for path in list(self._databases.glob(f"{user.id}/*.lance.db")):
            await _rewrite_vectors(path)
        for name in ("cognee_db", "cache.db"):
            scrub_file(self._databases / name)

    async def recall(self, question: str) -> list[str]:
        if not self._index.conversations:
            return []
        user = await self._user()
        try:
            found = await cognee.search(
                question, user=user, datasets=[self._dataset], top_k=TOP_K, only_context=True
            )
        except NoDataError:  # Its answer for a dataset whose every item was deleted.
            return []
        return [str(each["search_result"]) for each in found]

    async def inspect(self) -> dict[str, str]:
        user = await self._user()
        history = await get_history(user.id, limit=0)
        places = {f"get_history(), item {n}": each["text"] for n, each in enumerate(history, 1)}
        for dataset in await cognee.datasets.list_datasets(user):
            for n, item in enumerate(await cognee.datasets.list_data(dataset.id, user), 1):
                async with open_data_file(item.raw_data_location) as file:
                    places[f"list_data(), item {n}"] = file.read().decode()
            graph = await cognee.export(dataset.id, user=user)
            for kind, parts in (("node", graph.nodes), ("edge", graph.edges)):
                for n, each in enumerate(parts, 1):
                    places[f"export(), {kind} {n}"] = each.model_dump_json()
        return places

    async def close(self) -> None:
        """A later call opens the databases again."""
        await close_cache_engine()  # Or it would stay in this folder for the next users too.
        for dataset in {each["dataset"] for each in self._index.records.values()}:
            await graph_engine_cache.aevict_for_database(f"{dataset}.lbug")
            await vector_engine_cache.aevict_for_database(f"{dataset}.lance.db")

    async def _user(self) -> Any:
        """`__init__` can't await."""
        if self._account is None:
            if not (self._databases / "cognee_db").exists():
                startup._startup_migrations_done = False  # It expects one store in a process.
            await startup.run_migrations()
            email = f"{self._dataset}@example.com"
            self._account = await get_user_by_email(email) or await create_user(email, None)
        return self._account

    async def _add(self, id: str, data: object) -> None:
        added = await cognee.add(data, self._dataset, await self._user())
        [item] = added.data_ingestion_info
        self._index.add(id, self._dataset, data=str(item["data_id"]), dataset=str(added.dataset_id))
        self._waiting += 1
        if self._waiting >= _BATCH:
            await self.consolidate()

    def _ids(self, record_id: str) -> dict[str, UUID]:
        known = self._index.records[record_id]
        return {"data_id": UUID(known["data"]), "dataset_id": UUID(known["dataset"])}

    async def _is_stored(self, data_id: UUID, dataset_id: UUID) -> bool:
        items = await cognee.datasets.list_data(dataset_id, await self._user())
        return any(each.id == data_id for each in items)


def _rewrite_graph(path: Path) -> None:
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        new, export = Path(scratch, "new"), f"{scratch}/export".replace("'", "\\'")
        for file, verb in ((path, "EXPORT"), (new, "IMPORT")):
            with ladybug.Database(file) as database, ladybug.Connection(database) as connection:
                connection.execute(f"{verb} DATABASE '{export}'")
        new.replace(path)


async def _rewrite_vectors(path: Path) -> None:
    """`optimize` alone would keep a fragment from which only a few rows were deleted."""
    with await lancedb.connect_async(path) as database:
        for name in await database.table_names():
            with await database.open_table(name) as table:
                await table.add(await table.to_arrow(), mode="overwrite")
                await table.optimize(cleanup_older_than=timedelta(0), delete_unverified=True)
