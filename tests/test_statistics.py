from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import adb
from adb.analysis.statistics import from_counts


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


def test_the_interval_is_fay_and_lumbards():
    """Their definition, by sampling. A reversed comparison mirrors the interval."""
    beta = np.random.default_rng(0).beta
    low = np.quantile(beta(11, 57, 400_000) * (2 * beta(10, 2, 400_000) - 1), 0.025)
    high = np.quantile(beta(12, 56, 400_000) * (2 * beta(11, 1, 400_000) - 1), 0.975)
    assert interval(10, 1, 67) == pytest.approx((low, high), abs=1e-3)
    assert interval(0, 0, 24)[1] == pytest.approx(stats.binomtest(0, 24).proportion_ci().high)
    assert interval(12, 0, 12)[1] == 1
    assert interval(7, 2, 30) == tuple(-end for end in reversed(interval(2, 7, 30)))


def test_the_interval_agrees_with_p_and_covers_the_truth():
    pairs = 12
    outcomes = [(b, c, pairs - b - c) for b in range(pairs + 1) for c in range(pairs + 1 - b)]
    low, high = np.array([interval(b, c, pairs) for b, c, _ in outcomes]).T
    p = np.array([stats.binomtest(b, b + c).pvalue if b + c else 1 for b, c, _ in outcomes])
    assert (((low > 0) | (high < 0)) == (p < 0.05)).all()

    def coverage(gain, loss):
        chances = stats.multinomial.pmf(outcomes, pairs, [gain, loss, 1 - gain - loss])
        return chances[(low <= gain - loss) & (gain - loss <= high)].sum()

    assert min(coverage(g / 20, s / 20) for g in range(20) for s in range(20 - g)) > 0.95


def test_a_clustered_interval_covers_the_truth_where_a_plain_one_does_not():
    generator, covered = np.random.default_rng(0), Counter()
    for _ in range(100):
        hits = generator.binomial(8, generator.beta(0.3, 0.3, 20)).tolist()
        clusters = [Counter({(True, False): n, (False, False): 8 - n}) for n in hits]
        for name, groups in {"clustered": clusters, "plain": ()}.items():
            found = from_counts(sum(clusters, Counter()), groups)
            covered[name] += found.score_low <= 0.5 <= found.score_high
    assert covered["plain"] < 85 < 94 < covered["clustered"]
