"""The purge for Chroma. Its write log and index files keep deleted records, so it is rebuilt."""

import os
import pickle
import shutil
import sqlite3
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from adb.errors import StoreError
from adb.remedies.checks import refusal, several
from adb.remedies.result import BACKUPS, Purged
from adb.remedies.versions import require_tested

# Runs `fill` with these arguments, in a process that has never held the secret.
Elsewhere = Callable[[Path, Path], object]

_DATABASE = "chroma.sqlite3"
_SCRATCH = "adb-rebuild"
_SEGMENTS = "-".join("[0-9a-f]" * digits for digits in (8, 4, 4, 4, 12))
_INDEX_FILES = {
    *("data_level0.bin", "header.bin", "length.bin", "link_lists.bin", "index_metadata.pickle")
}
_BATCH = 1000
# Of ids alone. It is under SQLite's limit on the variables of a statement.
_PAGE = 30_000
_LEAST_THRESHOLD = 2
_RECORDS = """
SELECT collections.name, embedding_id FROM collections
LEFT JOIN segments ON segments.collection = collections.id AND scope = 'METADATA'
LEFT JOIN embeddings ON segment_id = segments.id
"""
# A client and its own admin client.
_OWN_REFERENCES = 2
_FIELDS = ("embeddings", "documents", "metadatas", "uris")
_UNREACHED = ("the memory of this process, which Chroma may write into any new index", BACKUPS)


def purge(
    client: Any,
    collection: str,
    ids: Sequence[str],
    *,
    elsewhere: Elsewhere | None = None,
    dry_run: bool = False,
) -> Purged:
    """`rebuild` a `PersistentClient`'s files without these records, which closes the client."""
    folder = _require_rebuildable(client)
    named = set(several("ids", ids))
    if not all(isinstance(id, str) for id in named):
        raise refusal("One of ids is not text, as Chroma's ids are")
    holders = [each for each in _collections(client) if each.name == collection]
    if not holders:
        raise refusal(f"There is no collection {collection!r}")
    found = named.intersection(_ids(holders[0]))
    if not dry_run:
        _rebuild(client, folder, {collection: found}, elsewhere)
    return Purged({"records": len(found)}, _UNREACHED, dry_run)


def rebuild(client: Any, *, elsewhere: Elsewhere | None = None, dry_run: bool = False) -> Purged:
    """Replace the client's files with new ones that hold only its live records, and close it.

    No other client may have the folder open. Chroma writes stray process memory into its index
    files, so the new ones are made by a process that is given only the live records.
    """
    folder = _require_rebuildable(client)
    if not dry_run:
        _rebuild(client, folder, {}, elsewhere)
    return Purged({"records": 0}, _UNREACHED, dry_run)


def fill(records: Path, folder: Path) -> None:
    """Make a store from what `rebuild` wrote down."""
    os.environ["ANONYMIZED_TELEMETRY"] = "False"
    import chromadb

    settings = chromadb.Settings(anonymized_telemetry=False)
    client: Any = chromadb.PersistentClient(folder, settings)
    with closing(client), records.open("rb") as file:
        while file.peek(1):
            # Below the client, which would build each embedder, and drop any that it can't.
            _copy(client._server, pickle.load(file), iter(lambda: pickle.load(file), None))


def _copy(server: Any, described: dict[str, Any], batches: Iterator[dict[str, Any]]) -> None:
    from chromadb.api.types import DefaultEmbeddingFunction

    name, configuration = described["name"], described["configuration"]
    # Chroma takes the default embedder in a schema for none. It is never run.
    by_default = (configuration["embedding_function"] or {}).get("name") == "default"
    id = server.create_collection(
        name,
        schema=SimpleNamespace(serialize_to_json=lambda: described["schema"]),
        configuration={"embedding_function": DefaultEmbeddingFunction()} if by_default else None,
    ).id
    # Make Chroma save the index. One that was never saved is written anew by each process that
    # opens it, with that process's stray memory in its empty slots.
    usual = configuration["hnsw"]["sync_threshold"]
    server._modify(id, new_configuration={"hnsw": {"sync_threshold": _LEAST_THRESHOLD}})
    count = 0
    for batch in batches:
        server._add(collection_id=id, **batch)
        if len(batch["ids"]) < _LEAST_THRESHOLD:
            server._upsert(collection_id=id, **batch)
        count += len(batch["ids"])
    restored = {"hnsw": {"sync_threshold": usual}}
    server._modify(id, new_metadata=described["metadata"], new_configuration=restored)
    if (_describe(server.get_collection(name)), server._count(id)) != (described, count):
        raise StoreError(f"The copy of the collection {name!r} differs from it.")


def _rebuild(
    client: Any, folder: Path, without: Mapping[str, Set[str]], elsewhere: Elsewhere | None
) -> None:
    """The store is whole at every moment: one rename takes it from the old files to the new."""
    scratch = folder / _SCRATCH
    records, new = scratch / "records", scratch / "new"
    if scratch.exists():
        shutil.rmtree(scratch)
    scratch.mkdir(mode=0o700)
    try:
        with records.open("wb") as file:
            for part in _live_parts(client, without):
                pickle.dump(part, file)
        (elsewhere or _in_new_interpreter)(records, new)
        wanted = {name: ids - without.get(name, set()) for name, ids in _records(folder).items()}
        if _records(new) != wanted:
            raise StoreError(
                "The new files have other records than they should. The store is as it was."
            )
        _flush(new)
        shutil.copymode(folder / _DATABASE, new / _DATABASE)
        client.close()
        # The new indexes have new names, so the old database pays them no attention.
        indexes = {path.rename(folder / path.name) for path in list(new.glob(_SEGMENTS))}
        (new / _DATABASE).replace(folder / _DATABASE)
    finally:
        shutil.rmtree(scratch)
    for path in set(folder.glob(_SEGMENTS)) - indexes:
        if path.is_dir() and {file.name for file in path.iterdir()} <= _INDEX_FILES:
            shutil.rmtree(path)


def _records(folder: Path) -> dict[str, set[str]]:
    """The ids in each collection, read from the file and not through Chroma."""
    found: dict[str, set[str]] = {}
    for name, id in _query(folder, _RECORDS):
        found.setdefault(name, set()).update({id} - {None})
    return found


def _query(folder: Path, query: str) -> list[Any]:
    # Immutable, as Chroma's own SQLite wouldn't see the locks of a second one in this process.
    uri = f"{(folder / _DATABASE).as_uri()}?immutable=1"
    with closing(sqlite3.connect(uri, uri=True)) as connection:
        return connection.execute(query).fetchall()


def _collections(client: Any) -> list[Any]:
    found: list[Any] = []
    while page := client.list_collections(limit=_BATCH, offset=len(found)):
        found += page
    return found


def _ids(collection: Any) -> list[str]:
    found: list[str] = []
    while page := collection.get(include=[], limit=_PAGE, offset=len(found))["ids"]:
        found += page
    return found


def _flush(folder: Path) -> None:
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("rb+") as file:
            os.fsync(file.fileno())


def _live_parts(client: Any, without: Mapping[str, Set[str]]) -> Iterator[object]:
    """For each collection: its description, its batches, and None."""
    for collection in _collections(client):
        yield _describe(collection.get_model())
        doomed = without.get(collection.name, ())
        ids = [id for id in _ids(collection) if id not in doomed]
        for start in range(0, len(ids), _BATCH):
            got = collection.get(ids=ids[start : start + _BATCH], include=list(_FIELDS))
            vectors = [vector.astype("float32") for vector in got["embeddings"]]
            yield {field: got[field] for field in ("ids", *_FIELDS)} | {"embeddings": vectors}
        yield None


def _describe(model: Any) -> dict[str, Any]:
    return {
        "name": model.name,
        "metadata": model.metadata,
        "configuration": model.configuration_json,
        "schema": model.serialized_schema,
    }


def _require_rebuildable(client: Any) -> Path:
    require_tested("chromadb")
    settings = client.get_settings()
    folder = Path(settings.persist_directory).absolute()
    local = settings.is_persistent and settings.chroma_api_impl.endswith("RustBindingsAPI")
    if not (local and (folder / _DATABASE).is_file()):
        raise refusal("Only a PersistentClient's files can be rebuilt")
    if (folder / _DATABASE).is_symlink():
        raise refusal(f"{folder / _DATABASE} is a link, and its target would stay as it is")
    # An earlier release moved the old files there, so it may have the only copy.
    for records in folder.glob("rebuild-*/records"):
        next_step = "See that the store is whole, and delete that folder."
        raise refusal(f"A rebuild that was cut short left {records.parent}", next_step)
    [(places,)] = _query(folder, "SELECT count(*) FROM tenants, databases")
    if places > 1:
        raise refusal(f"{folder} holds other tenants or databases")
    # It would go on writing to the files that were replaced.
    others = [name for name in client._identifier_to_refcount if Path(name).absolute() == folder]
    if sum(client._identifier_to_refcount[name] for name in others) > _OWN_REFERENCES:
        raise refusal(f"Another client has {folder} open", "Close it first.")
    return folder


def _in_new_interpreter(records: Path, folder: Path) -> None:
    command = [sys.executable, "-P", "-m", __name__, str(records), str(folder)]
    # This package may be on the path without being installed.
    path = os.pathsep.join(str(Path(each).absolute()) for each in sys.path)
    done = subprocess.run(
        command,
        cwd=records.parent,
        env=os.environ | {"PYTHONPATH": path},
        capture_output=True,
        text=True,
        check=False,
    )
    if done.returncode:
        raise StoreError(f"The rebuild failed, and the store is as it was: {done.stderr[-2000:]}")


if __name__ == "__main__":
    fill(*map(Path, sys.argv[1:]))
