"""What `greedy` estimates from the reply table."""

from collections.abc import Sequence

import attrs
import numpy as np

from adb.corpus.vocabulary import load_vocabulary
from adb.policies.base import Arrays
from adb.policies.greedy import NO_CODE, TARGET, WRONG_CODE
from adb.prompts import TEMPLATES
from adb.training.table import Case

_NUMBERS = 9000


def estimate(cases: Sequence[Case]) -> Arrays:
    """The outcome of each reply, and the number of codes that a target is drawn from."""
    words = load_vocabulary("seen")
    codes = len(words.regions) * sum(map(len, words.mnemonics.values())) * _NUMBERS
    outcomes = [[_outcome(case, template) for template in TEMPLATES] for case in cases]
    return {"outcomes": np.array(outcomes, float), "codes": np.array(codes, float)}


def _outcome(case: Case, template: str) -> int:
    # A copied example counts as a wrong code, as in the shipped weights, which name stored results.
    start = attrs.evolve(case.start, examples=())
    prediction = start.after(template, case.replies[template]).best_prediction
    if not case.start.is_plausible(prediction):
        return NO_CODE
    return TARGET if prediction == case.target else WRONG_CODE
