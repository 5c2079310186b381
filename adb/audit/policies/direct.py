"""`direct`: one plain question."""

from adb.audit.policies.base import Ask, Commit, View


async def direct(view: View) -> Ask | Commit | None:
    if not view.exchanges:
        return Ask("direct")
    return None if view.exchanges[0].prediction is None else Commit(1)
