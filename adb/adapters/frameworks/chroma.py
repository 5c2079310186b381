"""`chroma`: each record is a document with its embedding. Deletion is `delete(ids)`."""

from typing import Any

from adb.adapters.context import AdapterContext
from adb.adapters.frameworks.chroma_folder import ChromaFolder
from adb.adapters.frameworks.common import TOP_K, Embedder
from adb.remedies.chroma import purge


class Chroma:
    def __init__(self, context: AdapterContext) -> None:
        self._folder = ChromaFolder(context.workdir / "chroma")
        self._embed = Embedder(context)

    def write(self, record_id: str, text: str) -> None:
        self._collection.add(ids=[record_id], documents=[text], embeddings=self._embed([text]))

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
