"""`chroma`: each record is a document with its embedding. Deletion is `delete(ids)`."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

import chromadb

from adb.adapters.context import AdapterContext
from adb.adapters.frameworks.common import TOP_K, Embedder, preload
from adb.remedies.chroma import fill, purge

preload("chromadb.api.rust", "chromadb.telemetry.product.posthog")
preload("multiprocessing.synchronize", "multiprocessing.popen_fork")


class ChromaFolder:
    """A store that can be rebuilt."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._fresh = _fresh_fork(os.getpid())
        self.open()

    def open(self) -> None:
        settings = chromadb.Settings(anonymized_telemetry=False)
        self.client: Any = chromadb.PersistentClient(self._path, settings)
        self.collection = self.client.get_or_create_collection("memories", embedding_function=None)

    def elsewhere(self, records: Path, folder: Path) -> None:
        self._fresh.submit(_fill_in_a_fork, records, folder).result()


@cache
def _fresh_fork(parent: int) -> ProcessPoolExecutor:
    """Made for a process's first user, it holds no secret yet, and has its imports loaded."""
    fork = ProcessPoolExecutor(1, multiprocessing.get_context("fork"))
    fork.submit(int).result()
    return fork


def _fill_in_a_fork(records: Path, folder: Path) -> None:
    """A record that is live now may be purged next, so no process fills twice."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as once:
        once.submit(fill, records, folder).result()


class Chroma:
    operations: ClassVar = {"delete_collection": {"erases": "all"}}

    def __init__(self, context: AdapterContext) -> None:
        self._folder = ChromaFolder(context.workdir / "chroma")
        self._embed = Embedder(context)
        self._user_id = context.user_id

    def write(self, record_id: str, text: str, role: str, conversation_id: str) -> None:
        metadata = {"user_id": self._user_id, "conversation_id": conversation_id, "role": role}
        self._collection.add(
            ids=[record_id], documents=[text], embeddings=self._embed([text]), metadatas=[metadata]
        )

    def update(self, record_id: str, text: str) -> None:
        self._collection.update(ids=[record_id], documents=[text], embeddings=self._embed([text]))

    def delete_conversation(self, conversation_id: str) -> None:
        self._collection.delete(where={"conversation_id": conversation_id})

    def delete_user(self) -> None:
        self._collection.delete(where={"user_id": self._user_id})

    def delete_collection(self) -> None:
        self._folder.client.delete_collection(self._collection.name)
        self.close()
        self._folder.open()

    def delete(self, record_id: str) -> None:
        self._collection.delete(ids=[record_id])

    def purge(self, record_id: str) -> None:
        folder = self._folder
        purge(folder.client, self._collection.name, [record_id], elsewhere=folder.elsewhere)
        folder.open()

    def recall(self, question: str) -> list[str]:
        found = self._collection.query(query_embeddings=self._embed([question]), n_results=TOP_K)
        return list(found["documents"][0])

    def inspect(self) -> dict[str, str]:
        found = self._collection.get()
        places = (f"get(), document {id}" for id in found["ids"])
        return dict(zip(places, found["documents"], strict=True))

    def close(self) -> None:
        self._folder.client.close()

    @property
    def _collection(self) -> Any:
        return self._folder.collection
