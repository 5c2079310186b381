"""The paired difference, its interval, its p-value and the bound on the treated rate."""

import math
import operator
from bisect import bisect_left
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache
from importlib import import_module
from types import ModuleType

import attrs

from adb.errors import InputError

RESAMPLES = 10_000
SEED = 0
_Z = 1.959963984540054
_TAIL = 0.025
# Points at which a beta distribution is taken, to integrate over it.
_NODES = 400
# How many pairs had each outcome: whether the treated side had a hit, and whether the control.
Outcomes = Mapping[tuple[bool, bool], int]


@attrs.frozen
class PairedDifference:
    """`score_low` and `score_high` bound the estimate at 95 %, and `upper_bound` the treated rate.

    That interval excludes 0 just when `p` is under 0.05. `low` and `high` are the paper's bootstrap
    interval, which is too narrow near 0 and 1.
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
    if not (isinstance(treated, Iterable) and isinstance(control, Iterable)):
        raise InputError("Give a list of outcomes for each side.")
    first, second = list(treated), list(control)
    if not first or len(first) != len(second):
        raise InputError(
            f"Give one outcome per pair on each side, not {len(first)} and {len(second)}."
        )
    if any(outcome not in (True, False) for outcome in first + second):
        raise InputError("Outcomes must be True or False. Leave unscored pairs out.")
    return from_counts(Counter(zip(map(bool, first), map(bool, second), strict=True)))


def from_counts(counts: Outcomes, clusters: Collection[Outcomes] = ()) -> PairedDifference:
    """The same, from how many pairs had each outcome: in all, and in each cluster of several."""
    pairs, effect = sum(counts.values()), design_effect(counts, clusters)
    gains, losses = counts.get((True, False), 0), counts.get((False, True), 0)
    if clusters:
        low, high = _cluster_bootstrap(counts, clusters)
    else:
        low, high = bootstrap({1: gains, -1: losses, 0: pairs - gains - losses})
    bound = upper_bound(_treated(counts) / effect, pairs / effect)
    # Pairs that go together say as much as fewer that don't.
    won, lost, size = gains / effect, losses / effect, pairs / effect
    exact = -_upper_limit(lost, won, size) + 0.0, _upper_limit(won, lost, size)
    return PairedDifference((gains - losses) / pairs, low, high, bound, _mcnemar(won, lost), *exact)


def figures(counts: Outcomes, clusters: Collection[Outcomes] = ()) -> dict[str, float | None]:
    """The same under the keys of a result's row. With no pairs, each is None."""
    keys = ("delta", "low", "high", "upper_bound", "p", "score_low", "score_high", "design_effect")
    if not counts:
        return dict.fromkeys(keys)
    values = *attrs.astuple(from_counts(counts, clusters)), design_effect(counts, clusters)
    return dict(zip(keys, values, strict=True))


def design_effect(counts: Outcomes, clusters: Collection[Outcomes]) -> float:
    """Return how many of these pairs say as much as one independent pair.

    It is the larger of the effects on Δ and on the treated rate, widened for few clusters as in
    Korn and Graubard. Where nothing varies, each cluster is taken as one pair.
    """
    if not clusters:
        return 1.0
    groups, pairs = _with_singles(counts, clusters), sum(counts.values())
    most = sum(sum(group.values()) ** 2 for group in groups) / pairs
    if len(groups) == 1:
        return most
    effects = []
    for value in (operator.sub, lambda treated, control: treated):
        mean = sum(value(*outcome) * n for outcome, n in counts.items()) / pairs
        alone = sum((value(*outcome) - mean) ** 2 * n for outcome, n in counts.items())
        totals = (sum((value(*outcome) - mean) * n for outcome, n in g.items()) for g in groups)
        together = sum(total**2 for total in totals) * len(groups) / (len(groups) - 1)
        effects.append(together / alone if alone else most)
    widening = (float(load_special().stdtrit(len(groups) - 1, 1 - _TAIL)) / _Z) ** 2
    return max(1.0, min(max(effects) * widening, most))


def _with_singles(counts: Outcomes, clusters: Collection[Outcomes]) -> list[Outcomes]:
    """A pair that is in no cluster is one of its own."""
    rest = Counter(counts)
    for cluster in clusters:
        rest.subtract(cluster)
    return [*clusters, *({outcome: 1} for outcome in rest.elements())]


def _treated(counts: Outcomes) -> int:
    return counts.get((True, False), 0) + counts.get((True, True), 0)


def _cluster_bootstrap(counts: Outcomes, clusters: Collection[Outcomes]) -> tuple[float, float]:
    import numpy as np

    kinds = Counter(
        (group.get((True, False), 0) - group.get((False, True), 0), sum(group.values()))
        for group in _with_singles(counts, clusters)
    )
    shares = np.array([kinds[kind] for kind in sorted(kinds)]) / kinds.total()
    draws = np.random.RandomState(SEED).multinomial(kinds.total(), shares, RESAMPLES)
    differences, sizes = (draws @ np.array(sorted(kinds))).T
    low, high = np.percentile(differences / sizes, [2.5, 97.5])
    return float(low), float(high)


@lru_cache(1000)  # Parsers often agree.
def _upper_limit(gains: float, losses: float, pairs: float) -> float:
    """The upper end of Fay and Lumbard's interval, which excludes 0 just when McNemar's test does.

    Δ is the share of pairs that differ, times the lead of gains among them. Each factor has
    Clopper and Pearson's beta distribution, and this is a quantile of their product.
    """
    import numpy as np

    special, differing = load_special(), gains + losses
    same = round(pairs - differing, 9)
    if not losses:
        return float(special.betaincinv(differing + 1, same, 1 - _TAIL)) if same > 0 else 1.0
    levels = (np.arange(_NODES) + 0.5) / _NODES
    if losses > gains and _mcnemar(gains, losses) < 2 * _TAIL:
        accepted, rejected = -1.0, 0.0
        shares = special.betaincinv(differing, same + 1, levels)
    else:
        accepted, rejected = 0.0, 1.0
        shares = special.betaincinv(differing + 1, same, levels) if same > 0 else np.ones(1)
    for _ in range(28):
        delta = (accepted + rejected) / 2
        lead = np.clip(0.5 + delta / (2 * shares), 0, 1)
        if special.betainc(gains + 1, losses, lead).mean() < 1 - _TAIL:
            accepted = delta
        else:
            rejected = delta
    return (accepted + rejected) / 2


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


def _mcnemar(gains: float, losses: float) -> float:
    """Exact and two-sided."""
    if gains == losses:
        return 1.0
    fewer, more = sorted((gains, losses))
    return min(1.0, 2 * float(load_special().betainc(more, fewer + 1, 0.5)))


def upper_bound(hits: float, pairs: float) -> float:
    """One-sided 95 % Clopper–Pearson. The bootstrap gives [0, 0] when nothing was seen."""
    if hits == pairs:
        return 1.0
    if not hits:  # The usual case needs no SciPy, which is slow to import.
        return -math.expm1(math.log(0.05) / pairs)
    return float(load_special().betaincinv(hits + 1, pairs - hits, 0.95))


def pairs_needed(hits: int, rate: float) -> int:
    """The fewest pairs in which so many hits have a bound within the rate."""
    least = max(hits, 1)
    return bisect_left(range(2**50), True, least, key=lambda n: upper_bound(hits, n) <= rate)


def share(hits: float, trials: float) -> tuple[float, float, float] | None:
    """A rate, with its two-sided 95 % Clopper–Pearson interval."""
    if not trials:
        return None
    low = float(load_special().betaincinv(hits, trials - hits + 1, 0.025)) if hits else 0.0
    high = (
        float(load_special().betaincinv(hits + 1, trials - hits, 0.975)) if hits < trials else 1.0
    )
    return hits / trials, low, high
