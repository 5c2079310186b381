"""The purges for LangGraph: of a checkpointed thread, and of a store."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import nullcontext
from typing import Any

from adb.errors import StoreError
from adb.remedies import postgres
from adb.remedies.checks import kind_of, refusal, several, still_there
from adb.remedies.langgraph_thread import Thread
from adb.remedies.result import BACKUPS, Purged
from adb.remedies.sqlite import as_store_error, has_table, scrub
from adb.remedies.versions import require_tested

_PACKAGES = {
    "Sqlite": "langgraph-checkpoint-sqlite",
    "Postgres": "langgraph-checkpoint-postgres",
    "InMemory": "langgraph-checkpoint",
}
_CHECKPOINT_TABLES = ("checkpoints", "checkpoint_blobs", "checkpoint_writes")
_STORE_TABLES = ("store", "store_vectors")
_ORPHANS = "FROM store_vectors WHERE (prefix, key) NOT IN (SELECT prefix, key FROM store)"


def purge(
    graph: Any,
    thread_id: str,
    message_ids: Collection[str],
    *,
    keep: Collection[str] = (),
    reset: Collection[str] = (),
    rewrite_tables: bool = False,
    dry_run: bool = False,
) -> Purged:
    """Erase these messages from a compiled graph's thread, with all that came after and saw them.

    That is every later summary, reply and tool result, and every checkpoint. The user's other
    messages stay, and those that a summary had replaced come back from the history.

    Anything else that has changed since may draw on them, and must be named: in `keep` to leave it
    as it is, or in `reset` to undo the change. That is another key of the state, or "messages" for
    what the graph did to them besides replying. `keep` also takes the ids of such messages.
    """
    kind_of(graph, "Pregel", next_step="Give the compiled graph.")
    saver = graph.checkpointer
    backend = _backend(saver, "Saver", _CHECKPOINT_TABLES, rewrite_tables, dry_run)
    thread = Thread(graph, thread_id)
    plan = thread.without(
        set(several("message_ids", message_ids)),
        keep=set(several("keep", keep)),
        reset=set(several("reset", reset)),
    )
    if plan.checkpoint and not dry_run:
        _replace_history(saver, backend, thread, plan.checkpoint, plan.metadata)
    unreached = _erase_bytes(saver, backend, _CHECKPOINT_TABLES, rewrite_tables, dry_run)
    if graph.store is not None:
        unreached = ("the graph's store, until purge_store", *unreached)
    if graph.cache is not None:
        unreached = ("the graph's cache, until graph.clear_cache()", *unreached)
    return Purged(plan.erased, (*plan.unreached, *unreached), dry_run)


def purge_store(
    store: Any,
    namespace: tuple[str, ...],
    keys: Collection[str],
    *,
    rewrite_tables: bool = False,
    dry_run: bool = False,
) -> Purged:
    """Erase these items of a store with their embeddings, and from SQLite their bytes."""
    from langgraph.store.base import PutOp

    backend = _backend(store, "Store", _STORE_TABLES, rewrite_tables, dry_run)
    namespace, keys = tuple(several("namespace", namespace)), set(map(str, several("keys", keys)))
    # The stores join the labels with dots, so such a label would name another namespace.
    if not namespace or not all(isinstance(x, str) and x and "." not in x for x in namespace):
        raise refusal("A namespace needs labels that are text, not empty, and without dots")
    erased = {"items": _count_items(store, backend, namespace, keys)}
    # Its schema would cascade, but foreign keys are off. An earlier opening may have had an index.
    orphaning = backend == "Sqlite" and has_table(store.conn, "store_vectors")
    if orphaning:
        with store.lock:
            [(erased["orphaned embeddings"],)] = store.conn.execute(f"SELECT count(*) {_ORPHANS}")
    if not dry_run:
        with as_store_error(store.conn) if backend == "Sqlite" else nullcontext():
            store.batch([PutOp(namespace, key, None) for key in keys])
        if _count_items(store, backend, namespace, keys):
            raise still_there("one of the items")
        if orphaning:
            with store.lock, store.conn:
                store.conn.execute(f"DELETE {_ORPHANS}")
    unreached = _erase_bytes(store, backend, _STORE_TABLES, rewrite_tables, dry_run)
    return Purged(erased, unreached, dry_run)


def _count_items(store: Any, backend: str, namespace: tuple[str, ...], keys: set[str]) -> int:
    """From the table, since `get` can hide an item that has expired."""
    if backend == "InMemory":
        return sum(store.get(namespace, key) is not None for key in keys)
    query, prefix = "SELECT key FROM store WHERE prefix = ", [".".join(namespace)]
    with store.lock:
        if backend == "Sqlite":
            rows = store.conn.execute(f"{query}?", prefix).fetchall()
        else:
            with postgres.transaction(store.conn) as cursor:
                rows = cursor.execute(f"{query}%s", prefix).fetchall()
    return sum(key in keys for (key,) in rows)


def _replace_history(
    saver: Any, backend: str, thread: Thread, head: dict[str, Any], metadata: dict[str, Any]
) -> None:
    """The new head comes first, so that the thread is whole wherever this is cut short."""
    with as_store_error(saver.conn) if backend == "Sqlite" else nullcontext():
        saver.put(thread.config, head, metadata, head["channel_versions"])
        if saver.get_tuple(thread.config).checkpoint["id"] != head["id"]:
            raise StoreError(
                "The purge's checkpoint did not become the thread's latest, so none was deleted. "
                "Let nothing else write to the thread, and make the same call again."
            )
        _DELETE_OTHERS[backend](saver, thread.id, head)
    if len(list(saver.list({"configurable": {"thread_id": thread.id}}, limit=2))) > 1:
        raise still_there("older checkpoints of the thread")


def _backend(
    owner: Any, suffix: str, tables: Sequence[str], rewrite_tables: bool, dry_run: bool
) -> str:
    next_step = "In place of an async one, open its synchronous twin on the same database."
    kinds = (f"{name}{suffix}" for name in _PACKAGES)
    backend = kind_of(owner, *kinds, next_step=next_step).removesuffix(suffix)
    require_tested("langgraph", _PACKAGES[backend])
    if backend == "Postgres":
        with owner.lock:
            postgres.require_ready(owner.conn, tables, rewrite_tables, dry_run)
    return backend


def _erase_bytes(
    owner: Any, backend: str, tables: Sequence[str], rewrite_tables: bool, dry_run: bool
) -> tuple[str, ...]:
    """Return what is out of reach."""
    if backend == "Postgres":
        if not rewrite_tables:
            return (*postgres.UNREACHED, BACKUPS)
        with owner.lock:
            return (
                *(postgres.LASTING if dry_run else postgres.rewrite(owner.conn, tables)),
                BACKUPS,
            )
    if backend == "Sqlite" and not dry_run:
        with owner.lock:
            return (*scrub(owner.conn), BACKUPS)
    return (BACKUPS,)


def _delete_others_in_sqlite(saver: Any, thread_id: str, head: dict[str, Any]) -> None:
    with saver.lock, saver.conn:
        for table in ("writes", "checkpoints"):
            saver.conn.execute(
                f"DELETE FROM {table} WHERE thread_id = ? AND checkpoint_id <> ?",
                [thread_id, head["id"]],
            )


def _delete_others_in_postgres(saver: Any, thread_id: str, head: dict[str, Any]) -> None:
    channels = list(head["channel_values"])
    versions = [str(head["channel_versions"].get(channel)) for channel in channels]
    with saver.lock, postgres.transaction(saver.conn) as cursor:
        for table in ("checkpoint_writes", "checkpoints"):
            cursor.execute(
                f"DELETE FROM {table} WHERE thread_id = %s AND checkpoint_id <> %s",
                [thread_id, head["id"]],
            )
        cursor.execute(
            "DELETE FROM checkpoint_blobs WHERE thread_id = %s AND (checkpoint_ns <> '' "
            "OR (channel, version) NOT IN (SELECT * FROM unnest(%s::text[], %s::text[])))",
            [thread_id, channels, versions],
        )


def _delete_others_in_memory(saver: Any, thread_id: str, head: dict[str, Any]) -> None:
    saver.storage[thread_id] = defaultdict(
        dict, {"": {head["id"]: saver.storage[thread_id][""][head["id"]]}}
    )
    kept = {(thread_id, "", *each) for each in head["channel_versions"].items()}
    for name in ("writes", "blobs", "transcripts", "transcript_entries"):
        table = getattr(saver, name, {})
        for key in [key for key in table if key[0] == thread_id and key not in kept]:
            del table[key]


_DELETE_OTHERS = {
    "Sqlite": _delete_others_in_sqlite,
    "Postgres": _delete_others_in_postgres,
    "InMemory": _delete_others_in_memory,
}
