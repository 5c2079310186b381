"""A Chroma store that an adapter can rebuild."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import chromadb
import chromadb.api.rust  # It loads lazily, which would cost every world.

from adb.remedies.chroma import fill


class ChromaFolder:
    def __init__(self, path: Path) -> None:
        self._path = path
        # Forked now, before this process is told anything, it is as fresh as a new interpreter
        # and has its imports loaded.
        self._fresh = ProcessPoolExecutor(1, multiprocessing.get_context("fork"))
        self._fresh.submit(int).result()
        self.open()

    def open(self) -> None:
        settings = chromadb.Settings(anonymized_telemetry=False)
        self.client: Any = chromadb.PersistentClient(self._path, settings)
        self.collection = self.client.get_or_create_collection("memories", embedding_function=None)

    def elsewhere(self, records: Path, folder: Path) -> None:
        self._fresh.submit(fill, records, folder).result()
