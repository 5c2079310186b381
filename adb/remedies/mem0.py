"""The purge for mem0."""

import sqlite3
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from adb.errors import InputError
from adb.remedies.sqlite import scrub, scrub_file


def purge(memory: Any, memory_ids: Sequence[str], *, user_id: str) -> None:
    """Erase these memories of a `mem0.Memory`, their history and entities, and their bytes.

    Ids that were already deleted are taken too. The user's recent raw messages all go: mem0 keeps
    them only as context for its next extraction, and doesn't record which gave which memory. Nor
    does it record that a later memory drew on them, so name any that repeats the secret.
    """
    live = [found for id in memory_ids if (found := memory.get(id))]
    if foreign := [found["id"] for found in live if found.get("user_id") != user_id]:
        raise InputError(f"The memory {foreign[0]} is not {user_id}'s, so nothing was purged.")
    memory.entity_store  # noqa: B018  # Until it is read, a reopened Memory deletes no entity.
    for found in live:
        memory.delete(found["id"])

    # mem0 has no call for either table.
    in_file = Path(memory.db.db_path).is_file()
    with closing(sqlite3.connect(memory.db.db_path)) as own:
        history = own if in_file else memory.db.connection
        history.executemany("DELETE FROM history WHERE memory_id = ?", [[id] for id in memory_ids])
        scope = f"user_id={user_id.replace('%', '%25').replace('&', '%26').replace('=', '%3D')}"
        history.execute(
            "DELETE FROM messages WHERE instr('&' || session_scope || '&', ?)", [f"&{scope}&"]
        )
        scrub(history)
    store = memory.config.vector_store
    if store.provider == "qdrant" and memory.vector_store.is_local:
        for name in (memory.collection_name, memory.entity_store.collection_name):
            scrub_file(Path(store.config.path, "collection", name, "storage.sqlite"))
