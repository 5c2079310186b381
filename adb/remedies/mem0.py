"""The purge for mem0."""

import re
import sqlite3
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote
from uuid import UUID

from adb.remedies import postgres
from adb.remedies.checks import kind_of, refusal, several
from adb.remedies.result import BACKUPS, Purged
from adb.remedies.sqlite import scrub, scrub_file
from adb.remedies.versions import require_tested

# mem0's own limit. Its stores can't list page by page.
_MOST_ENTITIES = 10_000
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

    Its history names no user. So an id that was already deleted is taken only if this user's
    entities or messages show whose it was, or with `trust_ids`.
    """
    kind_of(memory, "Memory", "AsyncMemory")
    require_tested("mem0ai")
    if not (isinstance(user_id, str) and user_id):
        raise refusal("user_id is empty or not text")
    ids = {_canonical(id) for id in several("memory_ids", memory_ids)}
    provider, store = memory.config.vector_store.provider, memory.vector_store
    collections = [memory.collection_name, f"{memory.collection_name}_entities"]
    rewrite_tables &= provider == "pgvector"
    if rewrite_tables:
        postgres.require_rewritable(store.connection_pool, collections)

    live = {id: found.payload for id in sorted(ids) if (found := store.get(id))}
    if foreign := [id for id, payload in live.items() if payload.get("user_id") != user_id]:
        raise refusal(f"The memory {foreign[0]} is not {user_id}'s")
    entities = _entities(memory, collections[1], user_id, ids)
    history = {id: memory.db.get_history(id) for id in ids}
    connection: sqlite3.Connection = memory.db.connection  # mem0 has no call for either table.
    with memory.db._lock:
        rows = connection.execute("SELECT id, session_scope, content FROM messages").fetchall()
    messages = [(id, _user_of(scope), content or "") for id, scope, content in rows]
    if not trust_ids:
        linked = {id for entity in entities for id in entity.payload[_LINKS]}
        for id in sorted(ids - live.keys() - linked):
            if history[id] and _authors(history[id], messages) != {user_id}:
                cause = f"The memory {id} is deleted, and nothing shows that it was {user_id}'s"
                raise refusal(cause, "If your own records show it, pass trust_ids=True.")

    mine = [[id] for id, user, _ in messages if user == user_id]
    erased = {
        "memories": len(live),
        "history rows": sum(map(len, history.values())),
        "messages": len(mine),
        "entities": sum(set(entity.payload[_LINKS]) <= ids for entity in entities),
    }
    if not dry_run:
        # The memory goes last: it shows whose the rest is, if this must be run again.
        with memory.db._lock, connection:
            connection.executemany("DELETE FROM history WHERE memory_id = ?", [[id] for id in ids])
            connection.executemany("DELETE FROM messages WHERE id = ?", mine)
        # Not by `memory.delete`, which copies the text into the history and hides its failures.
        for entity in entities:
            if others := [id for id in entity.payload[_LINKS] if id not in ids]:
                memory.entity_store.update(entity.id, payload=entity.payload | {_LINKS: others})
            else:
                memory.entity_store.delete(entity.id)
        for id in live:
            store.delete(id)
        with memory.db._lock:
            scrub(connection)
    unreached = _erase_bytes(provider, store, collections, rewrite_tables, dry_run)
    return Purged(erased, (*unreached, BACKUPS), dry_run)


def _erase_bytes(
    provider: str, store: Any, collections: list[str], rewrite_tables: bool, dry_run: bool
) -> tuple[str, ...]:
    """Return what is out of reach."""
    if rewrite_tables:
        return postgres.LASTING if dry_run else postgres.rewrite(store.connection_pool, collections)
    if provider == "pgvector":
        return postgres.UNREACHED
    if provider == "qdrant" and (folder := store.client.init_options.get("path")):
        for name in () if dry_run else collections:
            scrub_file(Path(folder, "collection", name, "storage.sqlite"))
        return ()
    return (f"the files and logs of the vector store, {provider}",)


def _canonical(id: object) -> str:
    """The vector stores take any spelling of a UUID, but the history has only this one."""
    try:
        return str(UUID(str(id)))
    except ValueError:
        raise refusal("One of memory_ids is not a UUID, as mem0's ids are") from None


def _entities(memory: Any, collection: str, user_id: str, ids: set[str]) -> list[Any]:
    """The user's entities that are linked to these memories."""
    if not _may_exist(memory, collection):  # To read `entity_store` would create it.
        return []
    found = memory.entity_store.list(filters={"user_id": user_id}, top_k=_MOST_ENTITIES) or []
    rows = found[0] if found and isinstance(found[0], list) else found
    if len(rows) >= _MOST_ENTITIES:
        raise refusal(f"{user_id} has more entities than mem0 can list")
    mine = (row for row in rows if row.payload.get("user_id") == user_id)
    return [row for row in mine if ids.intersection(row.payload.get(_LINKS, ()))]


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


def _authors(history: list[dict[str, Any]], messages: list[tuple[str, str, str]]) -> set[str]:
    """The users with a recent message that says what a memory was added as.

    An LLM rewords a fact, but keeps most of its words, its numbers and its longest word.
    """
    texts = [event["new_memory"] or "" for event in history if event["event"] == "ADD"]
    authors = set()
    for words in filter(None, map(_words, texts)):
        needed = {max(sorted(words), key=len), *(w for w in words if any(map(str.isdigit, w)))}
        for _, user, content in messages:
            if needed <= (shared := words & _words(content)) and 2 * len(shared) > len(words):
                authors.add(user)
    return authors


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+(?:-\w+)*", text.casefold()))
