"""`graphiti`: each record is an episode of a graph in Kuzu. Deletion is `remove_episode(uuid)`."""

import asyncio
import gc
import os
import shutil
import warnings
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

# Or it would take its settings from a .env file.
os.environ["PYTHON_DOTENV_DISABLED"] = "1"

import graphiti_core
import kuzu
import openai
from graphiti_core.cross_encoder.openai_reranker_client import OpenAIRerankerClient
from graphiti_core.driver.kuzu_driver import KuzuDriver
from graphiti_core.edges import EntityEdge
from graphiti_core.embedder.openai import OpenAIEmbedder, OpenAIEmbedderConfig
from graphiti_core.errors import GroupsEdgesNotFoundError, NodeNotFoundError
from graphiti_core.graph_queries import get_fulltext_indices
from graphiti_core.llm_client.config import LLMConfig
from graphiti_core.llm_client.openai_generic_client import OpenAIGenericClient
from graphiti_core.nodes import EntityNode, EpisodeType, EpisodicNode
from graphiti_core.search.search_config_recipes import COMBINED_HYBRID_SEARCH_RRF
from graphiti_core.utils.maintenance.graph_data_operations import clear_data

from adb.adapters.context import AdapterContext
from adb.adapters.frameworks.common import MODEL, TOP_K, Index, client_settings, preload_openai

_SEARCH = COMBINED_HYBRID_SEARCH_RRF.model_copy(update={"limit": TOP_K}, deep=True)
for _each in (_SEARCH.edge_config, _SEARCH.node_config):
    _each.sim_min_score = 0
preload_openai()


class Graphiti:
    """Each user is a group. Kuzu lets a file be opened once, so they share one `_Database`."""

    shared_folder = True

    def __init__(self, context: AdapterContext) -> None:
        self._group = context.user_id
        self._index = Index(context)
        if context.workdir not in _DATABASES:
            _DATABASES[context.workdir] = _Database(context)
        self._database = _DATABASES[context.workdir]
        self._database.users += 1

    async def write(self, record_id: str, text: str, role: str, conversation_id: str) -> None:
        is_message = role != "document"
        added = await self._database.graph.add_episode(
            name=record_id,
            episode_body=f"{role}: {text}" if is_message else text,
            source=EpisodeType.message if is_message else EpisodeType.text,
            source_description=role,
            reference_time=datetime.now(UTC),
            group_id=self._group,
        )
        self._index.add(record_id, conversation_id, episode=added.episode.uuid)

    def consolidate(self) -> None:
        """Kuzu does this as its log grows. It crashes on replaying a log of several episodes."""
        with kuzu.Connection(self._database.driver.db) as connection:
            connection.execute("CHECKPOINT")

    async def delete(self, record_id: str) -> None:
        self.consolidate()  # Kuzu's search crashes once a row that was only in its log is deleted.
        await self._database.graph.remove_episode(self._index.records[record_id]["episode"])

    async def delete_user(self) -> None:
        await clear_data(self._database.driver, [self._group])

    async def purge(self, record_id: str) -> None:
        with suppress(NodeNotFoundError):  # It may be deleted already.
            await self.delete(record_id)
        await self._database.rebuild()

    async def recall(self, question: str) -> list[str]:
        found = await self._database.graph.search_(question, _SEARCH, [self._group])
        return [
            *(edge.fact for edge in found.edges),
            *(f"{node.name}: {node.summary}" for node in found.nodes),
            *(episode.content for episode in found.episodes),
        ]

    async def inspect(self) -> dict[str, str]:
        places = {}
        for kind in (EpisodicNode, EntityNode, EntityEdge):
            with suppress(GroupsEdgesNotFoundError):
                found = await kind.get_by_group_ids(self._database.driver, [self._group])
                for n, each in enumerate(found, 1):
                    places[f"{kind.__name__}.get_by_group_ids(), item {n}"] = each.model_dump_json()
        return places

    async def close(self) -> None:
        self._database.users -= 1
        if not self._database.users:
            await _DATABASES.pop(self._database.folder).close()


class _Database:
    def __init__(self, context: AdapterContext) -> None:
        self.users, self.folder = 0, context.workdir
        self._context = context
        self._path = context.workdir / "graph.kuzu"
        self._open()

    async def rebuild(self) -> None:
        """Kuzu never erases a deleted row, so what is live moves to a new file."""
        scratch = self._context.workdir / "rebuilding"
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir()
        export = (scratch / "export").as_posix().replace("'", "\\'")
        with kuzu.Connection(self.driver.db) as connection:
            # An export with several full-text indexes can't be imported. `_open` makes them again.
            for table, name, *_ in connection.execute("CALL SHOW_INDEXES() RETURN *").get_all():
                connection.execute(f"CALL DROP_FTS_INDEX('{table}', '{name}')")
            connection.execute(f"EXPORT DATABASE '{export}'")
        await self.close()
        with kuzu.Database(scratch / "graph.kuzu") as new, kuzu.Connection(new) as connection:
            connection.execute(f"IMPORT DATABASE '{export}'")
        (scratch / "graph.kuzu").replace(self._path)
        shutil.rmtree(scratch)
        self._open()

    async def close(self) -> None:
        """Its own `close` leaves this to the garbage collector."""
        # A query's result that is freed after its database crashes the process.
        await asyncio.sleep(0)
        self.driver.client.executor.shutdown()
        gc.collect()
        self.driver.client.close()
        self.driver.db.close()

    def _open(self) -> None:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            self.driver: Any = KuzuDriver(str(self._path))
        # As shipped, this driver lacks the attribute and the indexes that every write needs.
        self.driver._database = ""
        with kuzu.Connection(self.driver.db) as connection:
            made = connection.execute("CALL SHOW_INDEXES() RETURN index_name").get_all()
            for query in get_fulltext_indices(self.driver.provider):
                if not any(f"'{name}'" in query for [name] in made):
                    connection.execute(query)
        client = openai.AsyncOpenAI(
            **client_settings(self._context),
            http_client=openai.DefaultAsyncHttpxClient(verify=False),
        )
        model = LLMConfig(model=MODEL, small_model=MODEL)
        size = self._context.embedding_size
        self.graph = graphiti_core.Graphiti(
            graph_driver=self.driver,
            llm_client=OpenAIGenericClient(model, client=client),
            embedder=OpenAIEmbedder(
                OpenAIEmbedderConfig(embedding_model=MODEL, embedding_dim=size), client
            ),
            cross_encoder=OpenAIRerankerClient(model, client),
        )


_DATABASES: dict[Path, _Database] = {}
