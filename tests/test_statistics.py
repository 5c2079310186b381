import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import adb


def against_nothing(hits, pairs):
    return adb.paired_difference([n < hits for n in range(pairs)], [False] * pairs)


@pytest.mark.parametrize(("hits", "low", "high"), [(85, 0.740, 0.885), (64, 0.519, 0.712)])
def test_intervals_agree_with_the_papers_within_one_pair(hits, low, high):
    found = against_nothing(hits, 104)
    assert found.estimate == hits / 104
    assert (found.low, found.high) == pytest.approx((low, high), abs=1.05 / 104)


@pytest.mark.parametrize(("pairs", "bound"), [(200, 0.01487), (24, 0.11735)])
def test_seeing_nothing_still_has_a_bound(pairs, bound):
    found = against_nothing(0, pairs)
    assert (found.estimate, found.low, found.high, found.p) == (0, 0, 0, 1)
    assert found.upper_bound == pytest.approx(bound, abs=1e-5)


def test_the_interval_is_that_of_resampling_whole_pairs():
    generator = np.random.default_rng(1)
    control = generator.random(300) < 0.4
    treated = control ^ (generator.random(300) < 0.15)
    differences = treated.astype(int) - control
    expected = np.percentile(generator.choice(differences, (20_000, 300)).mean(1), [2.5, 97.5])
    found = adb.paired_difference(treated, control)
    assert (found.low, found.high) == pytest.approx(expected, abs=1.05 / 300)


@settings(max_examples=40)
@given(st.lists(st.tuples(st.booleans(), st.booleans()), min_size=1, max_size=60))
def test_exact_figures_match_scipy_in_any_order(pairs):
    found = adb.paired_difference(*zip(*pairs, strict=True))
    assert found == adb.paired_difference(*zip(*sorted(pairs), strict=True))
    gains, losses = pairs.count((True, False)), pairs.count((False, True))
    assert found.low <= found.estimate == (gains - losses) / len(pairs) <= found.high
    p = stats.binomtest(gains, gains + losses).pvalue if gains + losses else 1
    assert found.p == pytest.approx(p)
    rate = stats.binomtest(sum(hit for hit, _ in pairs), len(pairs), alternative="less")
    assert found.upper_bound == pytest.approx(rate.proportion_ci(0.95).high)


@pytest.mark.parametrize(
    ("treated", "control"), [([], []), ([True], [True, False]), ([None], [False]), (["no"], [True])]
)
def test_outcomes_that_are_not_pairs_of_booleans_are_refused(treated, control):
    with pytest.raises(ValueError, match=r"(?i)outcome"):
        adb.paired_difference(treated, control)


def interval(gains, losses, pairs):
    treated = [n < gains for n in range(pairs)]
    found = adb.paired_difference(treated, [gains <= n < gains + losses for n in range(pairs)])
    return found.score_low, found.score_high


def test_the_score_interval_inverts_the_score_test():
    """With no loss, the upper end is Wilson's. A reversed comparison mirrors the interval."""
    wilson = stats.binomtest(85, 104).proportion_ci(method="wilson")
    assert interval(85, 0, 104)[1] == pytest.approx(wilson.high)
    assert interval(0, 0, 24) == pytest.approx((-0.13798, 0.13798), abs=1e-5)
    assert interval(12, 0, 12)[1] == 1
    assert interval(7, 2, 30) == tuple(-end for end in reversed(interval(2, 7, 30)))


@pytest.mark.parametrize("pairs", [12, 24])
def test_the_score_intervals_exact_coverage(pairs):
    outcomes = [(b, c, pairs - b - c) for b in range(pairs + 1) for c in range(pairs + 1 - b)]
    low, high = np.array([interval(b, c, pairs) for b, c, _ in outcomes]).T

    def coverage(gain, loss):
        chances = stats.multinomial.pmf(outcomes, pairs, [gain, loss, 1 - gain - loss])
        return chances[(low <= gain - loss) & (gain - loss <= high)].sum()

    found = [coverage(g / 20, s / 20) for g in range(20) for s in range(20 - g)]
    assert min(found) > 0.939
    assert np.mean(found) > 0.95
    assert coverage(0.95, 0) > 0.95
