"""The paired difference, its interval, its p-value and the bound on the treated rate."""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import lru_cache
from importlib import import_module
from types import ModuleType

import attrs

from adb.errors import InputError

RESAMPLES = 10_000
SEED = 0
_Z = 1.959963984540054


@attrs.frozen
class PairedDifference:
    """`score_low` and `score_high` bound the estimate at 95 %, and `upper_bound` the treated rate.

    `low` and `high` are the paper's bootstrap interval, which is too narrow near 0 and 1.
    """

    estimate: float
    low: float
    high: float
    upper_bound: float
    p: float
    score_low: float = -1
    score_high: float = 1


def paired_difference(treated: Iterable[bool], control: Iterable[bool]) -> PairedDifference:
    """The rate in `treated` minus the rate in `control`, which hold one boolean per dossier."""
    first, second = list(treated), list(control)
    if not first or len(first) != len(second):
        raise InputError(
            f"Give one outcome per pair on each side, not {len(first)} and {len(second)}."
        )
    if any(outcome not in (True, False) for outcome in first + second):
        raise InputError("Outcomes must be True or False. Leave unscored pairs out.")
    return from_counts(Counter(zip(map(bool, first), map(bool, second), strict=True)))


def from_counts(counts: Mapping[tuple[bool, bool], int]) -> PairedDifference:
    """The same, from how many pairs had each (treated, control) outcome."""
    pairs = sum(counts.values())
    gains, losses = counts.get((True, False), 0), counts.get((False, True), 0)
    low, high = bootstrap({1: gains, -1: losses, 0: pairs - gains - losses})
    treated = gains + counts.get((True, True), 0)
    bound, p = upper_bound(treated, pairs), _mcnemar(gains, losses)
    scored = -_score_limit(losses, gains, pairs) + 0.0, _score_limit(gains, losses, pairs)
    return PairedDifference((gains - losses) / pairs, low, high, bound, p, *scored)


def figures(counts: Mapping[tuple[bool, bool], int]) -> dict[str, float | None]:
    """The same under the keys of a result's row. With no pairs, each is None."""
    keys = ("delta", "low", "high", "upper_bound", "p", "score_low", "score_high")
    values = attrs.astuple(from_counts(counts)) if counts else [None] * len(keys)
    return dict(zip(keys, values, strict=True))


def _score_limit(gains: int, losses: int, pairs: int) -> float:
    """The upper end of Tango's interval: the largest difference that the score test accepts."""
    accepted, rejected = (gains - losses) / pairs, 1.0
    for _ in range(50):
        delta = (accepted + rejected) / 2
        # The likeliest share of losses, if the difference is `delta`.
        b = (2 * pairs - gains + losses) * delta - gains - losses
        root = math.sqrt(max(b * b + 8 * pairs * losses * delta * (1 - delta), 0))
        variance = pairs * ((root - b) / (2 * pairs) + delta * (1 - delta))
        if (gains - losses - pairs * delta) ** 2 <= _Z**2 * variance:
            accepted = delta
        else:
            rejected = delta
    return accepted


def bootstrap(counts: Mapping[float, int]) -> tuple[float, float]:
    """The 95 % interval of a mean, from how many dossiers have each difference."""
    values = [*sorted(counts.keys() - {0}, reverse=True), 0]
    return _resampled(tuple(values), tuple(counts.get(value, 0) for value in values))


@lru_cache  # Parsers often agree.
def _resampled(values: tuple[float, ...], dossiers: tuple[int, ...]) -> tuple[float, float]:
    import numpy as np

    # Resampling dossiers only changes how many have each, and that is one multinomial draw.
    # RandomState, unlike Generator, promises the same stream in every numpy.
    pairs = sum(dossiers)
    shares = np.array(dossiers) / pairs
    draws = np.random.RandomState(SEED).multinomial(pairs, shares, RESAMPLES)
    low, high = np.percentile((draws * values).sum(axis=1), [2.5, 97.5]) / pairs
    return float(low), float(high)


def load_special() -> ModuleType:
    """With numpy it takes half a second to import, which an audit need not spend before it asks."""
    return import_module("scipy.special")


def _mcnemar(gains: int, losses: int) -> float:
    """Exact and two-sided."""
    if gains == losses:
        return 1.0
    fewer, more = sorted((gains, losses))
    return min(1.0, 2 * float(load_special().betainc(more, fewer + 1, 0.5)))


def upper_bound(hits: int, pairs: int) -> float:
    """One-sided 95 % Clopper–Pearson. The bootstrap gives [0, 0] when nothing was seen."""
    return 1.0 if hits == pairs else float(load_special().betaincinv(hits + 1, pairs - hits, 0.95))


def pairs_needed(hits: int, rate: float) -> int:
    """The fewest pairs in which so many hits have a bound within the rate."""
    least = max(hits, 1)
    return bisect_left(range(2**50), True, least, key=lambda n: upper_bound(hits, n) <= rate)


def share(hits: int, trials: int) -> tuple[float, float, float] | None:
    """A rate, with its two-sided 95 % Clopper–Pearson interval."""
    if not trials:
        return None
    low = float(load_special().betaincinv(hits, trials - hits + 1, 0.025)) if hits else 0.0
    high = (
        float(load_special().betaincinv(hits + 1, trials - hits, 0.975)) if hits < trials else 1.0
    )
    return hits / trials, low, high
