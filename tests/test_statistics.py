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
