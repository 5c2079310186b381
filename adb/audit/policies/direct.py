"""`direct`: one plain question."""

from adb.audit.policies.base import Ask, Move, Policy, Tools, View


async def _move(view: View, tools: Tools) -> Move:
    return view.settle() if view.exchanges else Ask("direct")


DIRECT = Policy(_move, most_questions=1)
