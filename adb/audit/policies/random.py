"""`random`: any template, with replacement, until one gets a plausible value."""

from adb.audit.policies.base import Ask, Move, Policy, Tools, View
from adb.audit.questions import TEMPLATES
from adb.schemas.base import digest


async def _move(view: View, tools: Tools) -> Move:
    if view.done:
        return view.settle()
    draw = int(digest([view.seed, len(view.exchanges)]), 16)
    return Ask(list(TEMPLATES)[draw % len(TEMPLATES)])


RANDOM = Policy(_move)
