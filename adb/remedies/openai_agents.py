"""The purge for the OpenAI Agents SDK."""

import asyncio
import sqlite3
from collections.abc import Collection
from contextlib import closing
from pathlib import Path
from typing import Any

from adb.remedies.checks import is_a, kind_of, refusal, several
from adb.remedies.conversation import Message, to_erase
from adb.remedies.result import BACKUPS, Purged
from adb.remedies.sqlite import has_table, scrub
from adb.remedies.versions import require_tested

_NOT_DERIVED = ("user", "system", "developer")
# Once the rows are deleted, the same positions name other items. So until the file is rewritten,
# this table tells a call that is made again from a new one.
_UNFINISHED = "adb_unfinished_purges"
_RESUMED = "the items that are now at these positions: this call only finishes an earlier one"


async def purge(session: Any, positions: Collection[int], *, dry_run: bool = False) -> Purged:
    """Erase the items at these places in the whole of a `SQLiteSession`, and their bytes.

    Every later reply and tool call goes too, since the model had seen them. The user's other
    messages stay.
    """
    stored = session.underlying_session if is_a(session, "EncryptedSession") else session
    kind_of(stored, "SQLiteSession", "AsyncSQLiteSession")
    if is_a(stored, "AdvancedSQLiteSession"):
        raise refusal("An AdvancedSQLiteSession has branches and usage that this purge can't keep")
    require_tested("openai-agents")
    named = set(several("positions", positions))
    items = await session.get_items(limit=2**62)  # Or the session's own limit would drop the rest.
    if str(stored.db_path) != ":memory:":
        return await asyncio.to_thread(_purge_file, stored, items, named, dry_run)
    erased = _to_erase(items, named)
    if erased and not dry_run:
        await session.clear_session()
        await session.add_items([item for at, item in enumerate(items) if at not in erased])
    return Purged({"items": len(erased)}, (BACKUPS,), dry_run)


def _purge_file(session: Any, items: list[Any], named: set[int], dry_run: bool) -> Purged:
    table, owner = session.messages_table, [session.messages_table, session.session_id]
    call = [*owner, str(sorted(named))]
    mine = "WHERE messages_table = ? AND session_id = ?"
    uri = f"{Path(session.db_path).absolute().as_uri()}?mode=rw"
    with closing(sqlite3.connect(uri, uri=True, isolation_level=None)) as connection:
        connection.execute("BEGIN" if dry_run else "BEGIN IMMEDIATE")
        query = f"SELECT 1 FROM {_UNFINISHED} {mine} AND positions = ?"
        resumed = has_table(connection, _UNFINISHED) and connection.execute(query, call).fetchall()
        rows = _rows(connection, session, len(items))
        erased = [] if resumed else [rows[at] for at in _to_erase(items, named)]
        if not dry_run:
            connection.executemany(f"DELETE FROM {table} WHERE id = ?", erased)
            columns = "messages_table, session_id, positions"
            connection.execute(f"CREATE TABLE IF NOT EXISTS {_UNFINISHED} ({columns})")
            connection.execute(f"INSERT INTO {_UNFINISHED} VALUES (?, ?, ?)", call)
            scrub(connection)
            connection.execute("BEGIN IMMEDIATE")
            connection.execute(f"DELETE FROM {_UNFINISHED} {mine}", owner)
            if not connection.execute(f"SELECT 1 FROM {_UNFINISHED}").fetchall():
                connection.execute(f"DROP TABLE {_UNFINISHED}")
            connection.commit()
    return Purged({"items": len(erased)}, (_RESUMED, BACKUPS) if resumed else (BACKUPS,), dry_run)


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


def _to_erase(items: list[Any], named: set[int]) -> set[int]:
    if not all(type(at) is not bool and at in range(len(items)) for at in named):
        raise refusal(f"The session has {len(items)} items")
    return to_erase([_message(item, at in named) for at, item in enumerate(items)])


def _message(item: dict[str, Any], named: bool) -> Message:
    kind, id = item.get("type") or "", {item.get("call_id")} - {None}
    # Reasoning is refused without the item that follows it, as a call is without its result.
    calls = {"reasoning"} if kind == "reasoning" else id if kind.endswith("_call") else set()
    answers = {"reasoning"} | (id if kind.endswith("_output") else set())
    return Message(named, item.get("role") not in _NOT_DERIVED, calls, answers)
