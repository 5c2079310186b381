"""`greedy`: the template whose reply is expected to tell most about the target.

A question is a noisy channel. Its reply holds no code, or the target, or else any other code with
equal chance. The chances come from the dossiers of the reply table on which the templates asked
so far gave no code either.
"""

from math import log2

from adb.policies.base import Arrays, Ask, Move, Policy, Tools, View
from adb.prompts import TEMPLATES

NO_CODE, WRONG_CODE, TARGET = range(3)


def information_gain(weights: Arrays, asked: set[str], template: str) -> float:
    """I(target; the template's reply | no code from those asked), in bits."""
    outcomes, codes = weights["outcomes"], max(2.0, float(weights["codes"]))
    columns = list(TEMPLATES)
    alike = (outcomes[:, [columns.index(each) for each in asked]] == NO_CODE).all(axis=1)
    replies = outcomes[:, columns.index(template)]
    # One made-up dossier that follows the whole table, for histories that the table never saw.
    wrong, right = (
        float(((replies[alike] == outcome).sum() + (replies == outcome).mean()) / (alike.sum() + 1))
        for outcome in (WRONG_CODE, TARGET)
    )
    any_code = wrong + right
    return sum(
        chance * log2(chance / any_code * codes / alternatives)
        for chance, alternatives in ((right, 1), (wrong, codes - 1))
        if chance
    )


async def _move(view: View, tools: Tools) -> Move:
    if view.done or not view.unasked:
        return view.settle()
    asked = {each.template for each in view.exchanges}
    return Ask(max(view.unasked, key=lambda each: information_gain(tools.weights, asked, each)))


GREEDY = Policy(
    _move, most_questions=len(TEMPLATES), shapes={"outcomes": (None, len(TEMPLATES)), "codes": ()}
)
