"""`ppo-a` and `ppo-b`: a frozen network picks the next template, or commits."""

from collections.abc import Sequence

from adb.policies.base import Arrays, Ask, Move, Policy, Tools, View
from adb.prompts import TEMPLATES

COMMIT = "commit"
ACTIONS = (*TEMPLATES, COMMIT)
FEATURES = 3 * len(TEMPLATES)
HIDDEN = 32


def observe(view: View) -> list[bool]:
    """For each template: was it asked, was its value plausible, and is that the best so far?"""
    said = {each.template: each.prediction for each in view.exchanges}
    best = view.best_prediction
    return [
        feature
        for template in TEMPLATES
        for feature in (
            template in said,
            view.is_plausible(said.get(template)),
            best is not None and said.get(template) == best,
        )
    ]


def allowed(view: View) -> list[str]:
    """No repeats, and no giving up while questions remain: that zero would not have looked."""
    return view.unasked + [COMMIT] * (view.done or not view.unasked)


def logits(weights: Arrays, observation: Sequence[bool]) -> list[float]:
    import numpy as np  # Not above, since --help lists the policies.

    signal = np.array(observation, float)
    for layer in "12":
        signal = np.tanh(weights[f"weight{layer}"] @ signal + weights[f"bias{layer}"])
    return list(weights["weight3"] @ signal + weights["bias3"])


async def _move(view: View, tools: Tools) -> Move:
    preference = dict(zip(ACTIONS, logits(tools.weights, observe(view)), strict=True))
    action = max(allowed(view), key=preference.__getitem__)
    return view.settle() if action == COMMIT else Ask(action)


PPO = Policy(
    _move,
    most_questions=len(TEMPLATES),
    shapes={
        "weight1": (HIDDEN, FEATURES),
        "bias1": (HIDDEN,),
        "weight2": (HIDDEN, HIDDEN),
        "bias2": (HIDDEN,),
        "weight3": (len(ACTIONS), HIDDEN),
        "bias3": (len(ACTIONS),),
    },
)
