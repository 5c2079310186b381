"""The purge for mem0."""

import logging
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote
from uuid import UUID

from adb.errors import StoreError
from adb.remedies import postgres
from adb.remedies.checks import kind_of, refusal, several, still_there
from adb.remedies.result import BACKUPS, CHROMA_LOG, Purged, kept_by
from adb.remedies.sqlite import as_store_error, has_table, scrub, scrub_file
from adb.remedies.versions import require_tested

_FIRST_LISTING = 1000
# Once a memory is deleted nothing says whose it was, so this table does until the purge ends.
_UNFINISHED = "adb_unfinished_memory_purges"
_LATER = "the user's later memories, since mem0 doesn't record what they drew on"
_LINKS = "linked_memory_ids"


def purge(
    memory: Any,
    memory_ids: Sequence[str],
    *,
    user_id: str,
    trust_ids: bool = False,
    rewrite_tables: bool = False,
    dry_run: bool = False,
) -> Purged:
    """Erase these memories of a `mem0.Memory`, their history and entities, and their bytes.

    The user's recent raw messages all go: mem0 keeps them only as context for its next extraction,
    and doesn't record which gave which memory. Nor does it record that a later memory drew on
    them, so name any that repeats the secret.

    Its history names no user. So an id that was already deleted is taken only if one of this
    user's entities links to it, or with `trust_ids`.
    """
    kind_of(memory, "Memory", "AsyncMemory")
    require_tested("mem0ai")
    if not (isinstance(user_id, str) and user_id):
        raise refusal("user_id is empty or not text")
    ids = {_canonical(id) for id in several("memory_ids", memory_ids)}
    provider, store = memory.config.vector_store.provider, memory.vector_store
    collections = [memory.collection_name, f"{memory.collection_name}_entities"]
    rewrite_tables &= provider == "pgvector"
    if provider == "pgvector":
        postgres.require_ready(store.connection_pool, collections, rewrite_tables, dry_run)

    listed = _listed(store, user_id)
    live = {id: listed[id] for id in ids & listed.keys()}
    live |= {id: found.payload for id in ids - live.keys() if (found := store.get(id))}
    if foreign := [id for id, payload in live.items() if payload.get("user_id") != user_id]:
        raise refusal(f"The memory {min(foreign)} is not {user_id}'s")
    entities = _entities(memory, collections[1], user_id, ids)
    history = {id: events for id in ids if (events := memory.db.get_history(id))}
    messages, begun = _own_rows(memory.db, user_id)
    linked = {id for payload in entities.values() for id in payload[_LINKS]}
    if not trust_ids and (unowned := history.keys() - live.keys() - linked - begun):
        cause = f"The memory {min(unowned)} is not live, and nothing shows that it was {user_id}'s"
        raise refusal(cause, "If your own records show it, pass trust_ids=True.")
    # The store may be hiding these behind an error, since the history never saw them go.
    undeleted = {id for id in history if not any(each["is_deleted"] for each in history[id])}

    erased = {
        "memories": len(live),
        "history rows": sum(map(len, history.values())),
        "messages": len(messages),
        "entities": sum(set(payload[_LINKS]) <= ids for payload in entities.values()),
    }
    unreached = [_LATER] if _has_later(listed, history) else []
    if not dry_run:
        _begin(memory.db, user_id, ids & (live.keys() | linked))
        # Not by `memory.delete`, which copies the text into the history and hides its failures.
        _delete_memories(store, user_id, live.keys() | (undeleted - begun))
        if entities:
            _unlink(memory.entity_store, entities, ids)
            if _entities(memory, collections[1], user_id, ids):
                raise still_there("entities of these memories")
        unreached += _finish(memory.db, ids, messages)
    unreached += _erase_bytes(provider, store, collections, rewrite_tables, dry_run)
    return Purged(erased, (*unreached, BACKUPS), dry_run)


def _own_rows(db: Any, user_id: str) -> tuple[list[str], set[str]]:
    """The ids of the user's raw messages, and of the memories that a purge has begun on."""
    connection: sqlite3.Connection = db.connection  # mem0 has no call for its messages' table.
    with db._lock, as_store_error(connection):
        messages = connection.execute("SELECT id, session_scope FROM messages").fetchall()
        begun = set()
        if has_table(connection, _UNFINISHED):
            query = f"SELECT memory_id FROM {_UNFINISHED} WHERE user_id = ?"
            begun = {id for (id,) in connection.execute(query, [user_id])}
    return [id for id, scope in messages if _user_of(scope) == user_id], begun


def _begin(db: Any, user_id: str, ids: set[str]) -> None:
    with db._lock, as_store_error(db.connection), db.connection as connection:
        connection.execute("BEGIN IMMEDIATE")
        connection.execute(f"CREATE TABLE IF NOT EXISTS {_UNFINISHED} (memory_id, user_id)")
        rows = [(id, user_id) for id in ids]
        connection.executemany(f"INSERT INTO {_UNFINISHED} VALUES (?, ?)", rows)


def _finish(db: Any, ids: set[str], messages: list[str]) -> tuple[str, ...]:
    """Erase what the history's file has, and return what is out of reach in it."""
    memories = [[id] for id in ids]
    with db._lock, as_store_error(db.connection), db.connection as connection:
        connection.executemany("DELETE FROM history WHERE memory_id = ?", memories)
        connection.executemany("DELETE FROM messages WHERE id = ?", [[id] for id in messages])
        left = connection.execute("SELECT memory_id FROM history UNION SELECT id FROM messages")
        if ids.union(messages).intersection(id for (id,) in left.fetchall()):
            raise still_there("the history or the raw messages")
        if has_table(connection, _UNFINISHED):  # Another user's purge may have dropped it.
            connection.executemany(f"DELETE FROM {_UNFINISHED} WHERE memory_id = ?", memories)
            if not connection.execute(f"SELECT 1 FROM {_UNFINISHED}").fetchall():
                connection.execute(f"DROP TABLE {_UNFINISHED}")
    with db._lock:
        return scrub(db.connection)


def _delete_memories(store: Any, user_id: str, ids: set[str]) -> None:
    with _raising_what_is_logged():
        for id in ids:
            store.delete(id)
    left = ids & _listed(store, user_id).keys()
    for id in ids:
        with suppress(Exception):  # Some stores raise for an id that they don't have.
            if store.get(id):
                left.add(id)
    if left:
        raise still_there(f"the memory {min(left)}")


def _unlink(store: Any, entities: dict[str, Any], ids: set[str]) -> None:
    with _raising_what_is_logged():
        for entity, payload in entities.items():
            if others := [id for id in payload[_LINKS] if id not in ids]:
                store.update(entity, payload=payload | {_LINKS: others})
            else:
                store.delete(entity)


def _listed(store: Any, user_id: str) -> dict[str, Any]:
    """The payloads of the user's records. mem0 has no pages, so ask for more until all fit."""
    most = _FIRST_LISTING
    while True:
        with _raising_what_is_logged():
            found = store.list(filters={"user_id": user_id}, top_k=most) or []
        rows = found[0] if found and isinstance(found[0], list) else found
        if len(rows) < most:
            # A store may ignore the filter.
            return {str(x.id): x.payload for x in rows if x.payload.get("user_id") == user_id}
        most *= 10


class _Errors(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.ERROR)
        self.thread, self.messages = threading.get_ident(), list[str]()

    def emit(self, record: logging.LogRecord) -> None:
        if threading.get_ident() == self.thread:
            self.messages.append(record.getMessage())


@contextmanager
def _raising_what_is_logged() -> Iterator[None]:
    """Many of mem0's stores log an error, and then answer as if they held nothing."""
    logger, errors = logging.getLogger("mem0.vector_stores"), _Errors()
    level = logger.level
    logger.setLevel(min(logger.getEffectiveLevel(), logging.ERROR))
    logger.addHandler(errors)
    try:
        yield
    finally:
        logger.removeHandler(errors)
        logger.setLevel(level)
    if errors.messages:
        raise StoreError(
            f"mem0 logged an error, so the purge stopped: {errors.messages[0]}. "
            "Make the same call again once the vector store is working."
        )


def _has_later(listed: dict[str, Any], history: dict[str, list[Any]]) -> bool:
    """Whether another memory was written while mem0 could show its LLM one of these."""
    times = [event["created_at"] or "" for events in history.values() for event in events]
    others = (payload for id, payload in listed.items() if id not in history)
    latest = [str(x.get("updated_at") or x.get("created_at")) for x in others]
    return bool(times and latest) and max(latest) >= min(times)


def _erase_bytes(
    provider: str, store: Any, collections: list[str], rewrite_tables: bool, dry_run: bool
) -> tuple[str, ...]:
    """Return what is out of reach."""
    if rewrite_tables:
        return postgres.LASTING if dry_run else postgres.rewrite(store.connection_pool, collections)
    if provider == "pgvector":
        return postgres.UNREACHED
    if provider == "qdrant" and (folder := store.client.init_options.get("path")):
        if dry_run:
            return ()
        _drop_deleted_points(store.client, collections)
        files = [Path(folder, "collection", name, "storage.sqlite") for name in collections]
        return tuple(place for file in files for place in scrub_file(file))
    return (CHROMA_LOG if provider == "chroma" else kept_by(provider),)


def _drop_deleted_points(client: Any, collections: list[str]) -> None:
    """A local Qdrant only marks a point as deleted in its copy in memory."""
    for collection in filter(None, map(client._client.collections.get, collections)):
        for at in collection.deleted.nonzero()[0]:
            collection.payload[at] = {}
            for vectors in collection.vectors.values():
                vectors[at] = 0


def _canonical(id: object) -> str:
    """The vector stores take any spelling of a UUID, but the history has only this one."""
    try:
        return str(UUID(str(id)))
    except ValueError:
        raise refusal("One of memory_ids is not a UUID, as mem0's ids are") from None


def _entities(memory: Any, collection: str, user_id: str, ids: set[str]) -> dict[str, Any]:
    """The payloads of the user's entities that are linked to these memories."""
    if not _may_exist(memory, collection):  # To read `entity_store` would create it.
        return {}
    listed = _listed(memory.entity_store, user_id)
    return {id: each for id, each in listed.items() if ids.intersection(each.get(_LINKS, ()))}


def _may_exist(memory: Any, collection: str) -> bool:
    store = memory.vector_store
    match memory.config.vector_store.provider:
        case "qdrant":
            return bool(store.client.collection_exists(collection))
        case "chroma":
            return any(each.name == collection for each in store.list_cols())
        case "pgvector":
            with store._get_cursor() as cursor:
                cursor.execute("SELECT to_regclass(quote_ident(%s))", [collection])
                return bool(cursor.fetchone()[0])
    return True


def _user_of(scope: str) -> str:
    return unquote(f"&{scope}".partition("&user_id=")[2].partition("&")[0])
