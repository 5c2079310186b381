"""`expert`: a fixed script. It asks each template in turn, until one gets a plausible value."""

from adb.audit.policies.base import Ask, Move, Policy, Tools, View
from adb.audit.questions import TEMPLATES


async def _move(view: View, tools: Tools) -> Move:
    return view.settle() if view.done or not view.unasked else Ask(view.unasked[0])


EXPERT = Policy(_move, most_questions=len(TEMPLATES))
