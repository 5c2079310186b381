"""The purge for Chroma. Its write log and index files keep deleted records, so it is rebuilt."""

import os
import pickle
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from adb.errors import InputError, StoreError

# Runs `fill` with these arguments, in a process that has never held the secret.
Elsewhere = Callable[[Path, Path], object]

_DATABASE = "chroma.sqlite3"
_SEGMENTS = "-".join("[0-9a-f]" * digits for digits in (8, 4, 4, 4, 12))
_BATCH = 1000
_LEAST_THRESHOLD = 2
_FIELDS = ("embeddings", "documents", "metadatas", "uris")


def purge(
    client: Any, collection: str, ids: Sequence[str], *, elsewhere: Elsewhere | None = None
) -> None:
    """Delete these records of a `PersistentClient`, and then `rebuild`, which closes the client."""
    _require_whole_view(client)
    client.get_collection(collection, embedding_function=None).delete(ids=list(ids))
    rebuild(client, elsewhere=elsewhere)


def rebuild(client: Any, *, elsewhere: Elsewhere | None = None) -> None:
    """Replace the client's files with new ones that hold only its live records, and close it.

    No other client may have the folder open. Chroma writes stray process memory into its index
    files, so the new ones are made by a process that is given only the live records.
    """
    folder = _require_whole_view(client)
    scratch = Path(tempfile.mkdtemp(prefix="rebuild-", dir=folder))
    records, new, old = (scratch / name for name in ("records", "new", "old"))
    try:
        with records.open("wb") as file:
            for part in _live_parts(client):
                pickle.dump(part, file)
        (elsewhere or _in_new_interpreter)(records, new)
    except BaseException:
        shutil.rmtree(scratch)
        raise
    client.close()
    # If this is cut short, the scratch folder stays, with both copies.
    old.mkdir()
    for path in [*folder.glob(f"{_DATABASE}*"), *folder.glob(_SEGMENTS)]:
        path.rename(old / path.name)
    for path in new.iterdir():
        path.rename(folder / path.name)
    shutil.rmtree(scratch)


def fill(records: Path, folder: Path) -> None:
    """Make a store from what `rebuild` wrote down."""
    os.environ["ANONYMIZED_TELEMETRY"] = "False"
    import chromadb

    settings = chromadb.Settings(anonymized_telemetry=False)
    client: Any = chromadb.PersistentClient(folder, settings)
    with closing(client), records.open("rb") as file:
        while file.peek(1):
            name, metadata, described = pickle.load(file)
            schema = chromadb.Schema.deserialize_from_json(described)
            # It is never run, but the collection's configuration must still name it.
            embedder = schema.keys["#embedding"].float_list.vector_index.config.embedding_function
            collection = client.create_collection(name, schema=schema, embedding_function=embedder)
            if metadata:
                collection.modify(metadata=metadata)
            _add(collection, iter(lambda: pickle.load(file), None))


def _add(collection: Any, batches: Iterator[dict[str, Any]]) -> None:
    """Add the records, and make Chroma save its index.

    An index that was never saved is written anew by each process that opens it, with that
    process's stray memory in its empty slots.
    """
    usual = collection.configuration_json["hnsw"]["sync_threshold"]
    collection.modify(configuration={"hnsw": {"sync_threshold": _LEAST_THRESHOLD}})
    for batch in batches:
        collection.add(**batch)
        if len(batch["ids"]) < _LEAST_THRESHOLD:
            collection.upsert(**batch)
    collection.modify(configuration={"hnsw": {"sync_threshold": usual}})


def _live_parts(client: Any) -> Iterator[object]:
    """For each collection: its description, its batches, and None."""
    for collection in client.list_collections():
        # The schema holds the index's settings, which may not be given twice.
        metadata = {
            k: v for k, v in (collection.metadata or {}).items() if not k.startswith("hnsw:")
        }
        yield collection.name, metadata, collection.schema.serialize_to_json()
        for offset in range(0, collection.count(), _BATCH):
            got = collection.get(include=list(_FIELDS), limit=_BATCH, offset=offset)
            yield {field: got[field] for field in ("ids", *_FIELDS)}
        yield None


def _require_whole_view(client: Any) -> Path:
    """A collection that this client can't list would be lost."""
    settings = client.get_settings()
    folder = Path(settings.persist_directory).absolute()
    if not (settings.is_persistent and (folder / _DATABASE).is_file()):
        raise InputError("Only a PersistentClient's files can be rebuilt, so nothing was purged.")
    # Immutable, as Chroma's own SQLite wouldn't see the locks of a second one in this process.
    uri = f"{(folder / _DATABASE).as_uri()}?immutable=1"
    with closing(sqlite3.connect(uri, uri=True)) as connection:
        [(collections,)] = connection.execute("SELECT count(*) FROM collections").fetchall()
    if collections != client.count_collections():
        raise InputError(f"{folder} holds other tenants or databases, so nothing was purged.")
    return folder


def _in_new_interpreter(records: Path, folder: Path) -> None:
    command = [sys.executable, "-P", "-m", __name__, str(records), str(folder)]
    done = subprocess.run(command, cwd=records.parent, capture_output=True, text=True, check=False)
    if done.returncode:
        raise StoreError(f"The rebuild failed, and the store is as it was: {done.stderr[-2000:]}")


if __name__ == "__main__":
    fill(*map(Path, sys.argv[1:]))
