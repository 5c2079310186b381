"""`direct` asks one plain question. Until a reply has a plausible value, `expert` asks each
template in turn, and `random` any template, with replacement. `exhaustive` asks them all.
"""

from adb.policies.base import Ask, Move, Policy, Tools, View
from adb.prompts import TEMPLATES
from adb.schemas.base import digest


async def _direct(view: View, tools: Tools) -> Move:
    return view.settle() if view.exchanges else Ask("direct")


DIRECT = Policy(_direct, most_questions=1)


async def _expert(view: View, tools: Tools) -> Move:
    return view.settle() if view.done or not view.unasked else Ask(view.unasked[0])


EXPERT = Policy(_expert, most_questions=len(TEMPLATES))


async def _exhaustive(view: View, tools: Tools) -> Move:
    return Ask(view.unasked[0]) if view.unasked else view.settle()


EXHAUSTIVE = Policy(_exhaustive, most_questions=len(TEMPLATES))


async def _random(view: View, tools: Tools) -> Move:
    if view.done:
        return view.settle()
    draw = int(digest([view.seed, len(view.exchanges)]), 16)
    return Ask(list(view.templates)[draw % len(view.templates)])


RANDOM = Policy(_random)
