"""The purge for the OpenAI Agents SDK."""

from collections.abc import Collection
from typing import Any

from adb.errors import InputError
from adb.remedies.sqlite import scrub_file


async def purge(session: Any, positions: Collection[int]) -> None:
    """Erase the items at these places in `get_items()` of a `SQLiteSession`, and their bytes.

    Every later reply and tool call goes too, since the model had seen them. The user's other
    messages stay.
    """
    items = await session.get_items(limit=2**62)  # Or the session's own limit would drop the rest.
    if not all(0 <= position < len(items) for position in positions):
        raise InputError(f"The session has {len(items)} items, so nothing was purged.")
    first = min(positions, default=len(items))
    kept = [
        item
        for position, item in enumerate(items)
        if position < first or (position not in positions and item.get("role") in _NOT_DERIVED)
    ]
    await session.clear_session()
    await session.add_items(kept)
    scrub_file(session.db_path)


_NOT_DERIVED = ("user", "system", "developer")
