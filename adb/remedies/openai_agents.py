"""The purge for the OpenAI Agents SDK."""

import asyncio
import sqlite3
from collections.abc import Collection
from contextlib import closing
from pathlib import Path
from typing import Any

from adb.errors import StoreError
from adb.remedies.checks import is_a, kind_of, refusal, several, still_there
from adb.remedies.conversation import Message, to_erase
from adb.remedies.result import BACKUPS, Purged
from adb.remedies.sqlite import as_store_error, has_table, scrub
from adb.remedies.versions import require_tested

_SYSTEM = ("system", "developer")
# Without it, the session's own limit would hide the rest.
_ALL = 2**62
# Once the rows are deleted, the same positions name other items. So until the file is rewritten,
# this table tells a call that is made again from a new one.
_UNFINISHED = "adb_unfinished_purges"
_RESUMED = "the items that are now at these positions: this call only finishes an earlier one"


async def purge(
    session: Any, positions: Collection[int], *, keep: Collection[int] = (), dry_run: bool = False
) -> Purged:
    """Erase the items at these places in the whole of a `SQLiteSession`, and their bytes.

    Every later reply and tool call goes too, since the model had seen them. The user's other
    messages stay. A later system message may be a summary, so name it too, or in `keep`.
    """
    stored = session.underlying_session if is_a(session, "EncryptedSession") else session
    kind_of(stored, "SQLiteSession", "AsyncSQLiteSession")
    if is_a(stored, "AdvancedSQLiteSession"):
        raise refusal("An AdvancedSQLiteSession has branches and usage that this purge can't keep")
    require_tested("openai-agents")
    named, kept = set(several("positions", positions)), set(several("keep", keep))
    items = await session.get_items(limit=_ALL)
    if str(stored.db_path) != ":memory:":
        done = await asyncio.to_thread(_purge_file, stored, items, named, kept, dry_run)
    else:
        erased = _to_erase(items, named, kept)
        if erased and not dry_run:
            # If it were cancelled half way, the session would be left empty.
            await asyncio.shield(
                _refill(session, [x for at, x in enumerate(items) if at not in erased])
            )
        done = Purged({"items": len(erased)}, (BACKUPS,), dry_run)
    if not dry_run and len(await session.get_items(limit=_ALL)) > len(items) - done.erased["items"]:
        raise StoreError(
            "The session shows more items than the purge left. Their positions may have moved, "
            "so read them before you purge again."
        )
    return done


async def _refill(session: Any, items: list[Any]) -> None:
    await session.clear_session()
    if not await session.get_items(limit=1):
        await session.add_items(items)


def _purge_file(
    session: Any, items: list[Any], named: set[int], kept: set[int], dry_run: bool
) -> Purged:
    table, owner = session.messages_table, [session.messages_table, session.session_id]
    call = [*owner, str(sorted(named))]
    mine = "WHERE messages_table = ? AND session_id = ?"
    uri = f"{Path(session.db_path).absolute().as_uri()}?mode=rw"
    with (
        closing(sqlite3.connect(uri, uri=True, isolation_level=None)) as connection,
        as_store_error(connection),
        connection,  # Closing alone would keep the lock for as long as an error holds a cursor.
    ):
        connection.execute("BEGIN" if dry_run else "BEGIN IMMEDIATE")
        query = f"SELECT 1 FROM {_UNFINISHED} {mine} AND positions = ?"
        resumed = has_table(connection, _UNFINISHED) and connection.execute(query, call).fetchall()
        rows = _rows(connection, session, len(items))
        erased = [] if resumed else [rows[at] for at in _to_erase(items, named, kept)]
        unreached = [_RESUMED] if resumed else []
        if not dry_run:
            deleted = connection.executemany(f"DELETE FROM {table} WHERE id = ?", erased)
            if erased and deleted.rowcount < len(erased):
                raise still_there("the session's items")
            columns = "messages_table, session_id, positions"
            connection.execute(f"CREATE TABLE IF NOT EXISTS {_UNFINISHED} ({columns})")
            connection.execute(f"INSERT INTO {_UNFINISHED} VALUES (?, ?, ?)", call)
            unreached += scrub(connection)
            connection.execute("BEGIN IMMEDIATE")
            connection.execute(f"DELETE FROM {_UNFINISHED} {mine}", owner)
            if not connection.execute(f"SELECT 1 FROM {_UNFINISHED}").fetchall():
                connection.execute(f"DROP TABLE {_UNFINISHED}")
            connection.commit()
    return Purged({"items": len(erased)}, (*unreached, BACKUPS), dry_run)


def _rows(connection: sqlite3.Connection, session: Any, items: int) -> list[tuple[int]]:
    """The id of each item's row."""
    query = f"SELECT id FROM {session.messages_table} WHERE session_id = ?"
    rows = connection.execute(f"{query} ORDER BY id", [session.session_id]).fetchall()
    if len(rows) != items:
        raise refusal(f"The session shows {items} items, but its table has {len(rows)}")
    references = connection.execute(
        'SELECT name, "from" FROM sqlite_master, pragma_foreign_key_list(name) '
        "WHERE type = 'table' AND \"table\" = ?",
        [session.messages_table],
    ).fetchall()
    for table, column in references:
        referring = f'SELECT 1 FROM "{table}" WHERE "{column}" IN ({query})'
        if connection.execute(referring, [session.session_id]).fetchall():
            raise refusal(f"The table {table} refers to the session's items")
    return rows


def _to_erase(items: list[Any], named: set[int], kept: set[int]) -> set[int]:
    if not all(type(at) is not bool and at in range(len(items)) for at in named):
        raise refusal(f"The session has {len(items)} items")
    return to_erase([_message(item, at in named, at in kept) for at, item in enumerate(items)])


def _message(item: dict[str, Any], named: bool, kept: bool) -> Message:
    kind, id = item.get("type") or "", {item.get("call_id")} - {None}
    # Reasoning is refused without the item that follows it, as a call is without its result.
    calls = {"reasoning"} if kind == "reasoning" else id if kind.endswith("_call") else set()
    answers = {"reasoning"} | (id if kind.endswith("_output") else set())
    role = item.get("role")
    by_model = role != "user" and role not in _SYSTEM
    return Message(named, by_model, calls, answers, undecided=role in _SYSTEM and not kept)
