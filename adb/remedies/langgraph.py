"""The purges for LangGraph: of a checkpointed thread, and of a store."""

from collections.abc import Collection, Iterator
from typing import Any

from adb.errors import InputError
from adb.remedies.sqlite import scrub


def purge(graph: Any, thread_id: str, message_ids: Collection[str]) -> None:
    """Erase these messages from a compiled graph's thread, with all that came after and saw them.

    That is every later summary, reply and tool result, and every checkpoint. The user's other
    messages stay, and those that a summary had replaced come back from the history. Other keys of
    the state are kept as they are.
    """
    thread = {"configurable": {"thread_id": thread_id}}
    head = graph.get_state(thread)
    doomed = set(message_ids)
    told: dict[str, Any] = {}
    removed: set[str] = set()
    present: set[str] = set()
    for snapshot in reversed(list(_ancestry(graph, head))):
        messages = {message.id: message for message in snapshot.values.get("messages", [])}
        # A message that left without a new summary was deleted, and must not come back.
        if not any(_is_summary(messages[id]) for id in messages.keys() - present):
            removed |= present - messages.keys()
        present = set(messages)
        told |= messages
    if unknown := doomed - told.keys():
        raise InputError(f"The thread never held {min(unknown)!r}, so nothing was purged.")

    kept, exposed = [], False
    for id, message in told.items():
        exposed |= id in doomed
        gone = id in doomed or (id in removed and id not in present) or _is_summary(message)
        if not (gone or (exposed and message.type in ("ai", "tool"))):
            kept.append(message)
    graph.checkpointer.delete_thread(thread_id)
    graph.update_state(thread, head.values | {"messages": kept}, as_node="__start__")
    if hasattr(connection := getattr(graph.checkpointer, "conn", None), "total_changes"):
        with graph.checkpointer.lock:
            scrub(connection)  # type: ignore[arg-type]


def purge_store(store: Any, namespace: tuple[str, ...], keys: Collection[str]) -> None:
    """Erase these items of a `SqliteStore`, with their embeddings and their bytes."""
    for key in keys:
        store.delete(namespace, key)
    with store.lock:
        if store.index_config:
            # Its schema would cascade, but foreign keys are off. This takes earlier orphans too.
            store.conn.execute(
                "DELETE FROM store_vectors "
                "WHERE (prefix, key) NOT IN (SELECT prefix, key FROM store)"
            )
        scrub(store.conn)


def _ancestry(graph: Any, snapshot: Any) -> Iterator[Any]:
    yield snapshot
    while snapshot.parent_config:
        yield (snapshot := graph.get_state(snapshot.parent_config))


def _is_summary(message: Any) -> bool:
    return bool(message.additional_kwargs.get("lc_source") == "summarization")
