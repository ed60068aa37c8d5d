import itertools

import numpy as np
import pytest
from hypothesis import assume, given, settings, strategies as st
from scipy import stats as scipy

from eval_protocol.stats import estimate, paired_difference, pass_all_k, pass_at_k
from eval_protocol.stats._distributions import coin_cdf, t_cdf, t_quantile

seeded = settings(derandomize=True, max_examples=60, deadline=None, database=None)
rewards = st.integers(-5000, 5000).map(lambda number: number / 100)
fractions = st.integers(0, 100).map(lambda number: number / 100)
coins = st.sampled_from([0.0, 1.0])


def questions(scores):
    return st.lists(st.lists(scores, min_size=1, max_size=4), min_size=2, max_size=25)


@st.composite
def two_runs(draw):
    repeats = st.lists(draw(st.sampled_from([coins, fractions, rewards])), min_size=1, max_size=draw(st.integers(1, 3)))
    pairs = draw(st.lists(st.tuples(repeats, repeats), min_size=1, max_size=25))
    return [dict(enumerate(side)) for side in zip(*pairs, strict=True)]


@seeded
@given(st.floats(-40, 40), st.sampled_from([1, 2, 5, 19, 1000, 100_000]), st.floats(0.55, 0.99))
def test_students_t(t, df, probability):
    assume(abs(t) > 1e-4)  # SciPy rounds the area to 0.5 there.
    assert t_cdf(t, df) == pytest.approx(scipy.t.cdf(t, df), rel=1e-7)
    assert t_quantile(probability, df) == pytest.approx(scipy.t.ppf(probability, df), rel=1e-7)


@seeded
@given(st.integers(1, 100_000), st.floats(0.4, 1))
def test_binomial_tail(tosses, share):
    heads = int(tosses * share)
    assert coin_cdf(heads, tosses) == pytest.approx(scipy.binom.cdf(heads, tosses, 0.5), rel=1e-7)


@seeded
@given(questions(rewards) | questions(fractions))
def test_the_standard_error_is_that_of_the_question_means(groups):
    means = [np.mean(scores) for scores in groups]
    assume(np.ptp(means) > 1e-9)
    found = estimate(groups)
    assert (found.mean, found.standard_error) == pytest.approx((np.mean(means), scipy.sem(means)))
    assert found.ci_low < found.ci_high
    assert found.ci_low <= found.mean <= found.ci_high


@seeded
@given(st.integers(1, 400), st.floats(0, 1))
def test_right_or_wrong_scores_get_wilsons_interval(count, share):
    solved = round(count * share)
    found = estimate([[1]] * solved + [[0]] * (count - solved))
    wilson = scipy.binomtest(solved, count).proportion_ci(method="wilson")
    assert (found.ci_low, found.ci_high) == pytest.approx(tuple(wilson))


@seeded
@given(questions(rewards))
def test_other_rewards_get_students_interval_unclipped(groups):
    groups = [*groups, [99.0]]
    found = estimate(groups)
    interval = scipy.ttest_1samp([np.mean(scores) for scores in groups], 0).confidence_interval()
    assert (found.ci_low, found.ci_high) == pytest.approx(tuple(interval))


@seeded
@given(st.integers(0, 60), st.integers(1, 60))
def test_one_run_of_right_or_wrong_scores_gets_mcnemars_exact_test(ups, downs):
    before = [0] * ups + [1] * downs + [1] * 500
    after = [1] * ups + [0] * downs + [1] * 500
    found = paired_difference(*({key: [score] for key, score in enumerate(side)} for side in (before, after)))
    exact = scipy.binomtest(ups, ups + downs, alternative="less").pvalue
    assert found.standard_error == pytest.approx(scipy.sem(np.subtract(after, before)))
    assert found.p_worse >= exact * (1 - 1e-9)
    assert found.p_worse == pytest.approx(exact, abs=0.25 if ups > downs else 0.001)


@pytest.mark.parametrize("seed", range(10))
def test_continuous_scores_get_nearly_the_paired_t_test(seed):
    random = np.random.default_rng(seed)
    before = random.normal(3, 2, 300)
    after = before + random.normal(-0.1, 1, 300)
    found = paired_difference(*({key: [score] for key, score in enumerate(side)} for side in (before, after)))
    reference = scipy.ttest_rel(after, before)
    assert found.p_value == pytest.approx(reference.pvalue, rel=0.05, abs=0.001)
    assert (found.ci_low, found.ci_high) == pytest.approx(tuple(reference.confidence_interval()), abs=0.001)


@settings(seeded, max_examples=200)
@given(two_runs())
def test_the_figures_of_a_comparison_never_contradict_each_other(runs):
    found, mirrored = paired_difference(*runs), paired_difference(*reversed(runs))
    assert (found.verdict == "worse") == (found.p_worse < 0.05) == (mirrored.verdict == "better")
    assert (found.difference, found.p_value) == pytest.approx((-mirrored.difference, mirrored.p_value))
    assert found.improved == mirrored.regressed
    if found.standard_error is not None:
        assert found.standard_error > 0
        assert found.ci_low <= found.difference <= found.ci_high
        assert (found.p_value < 0.05) == (not found.ci_low <= 0 <= found.ci_high)


@seeded
@given(st.lists(st.lists(coins, min_size=3, max_size=6), min_size=1, max_size=5), st.integers(1, 3))
def test_pass_rates_are_averages_over_every_choice_of_k_repeats(groups, k):
    for function, rule in ((pass_at_k, any), (pass_all_k, all)):
        shares = [np.mean([rule(chosen) for chosen in itertools.combinations(scores, k)]) for scores in groups]
        assert function(groups, k) == pytest.approx(np.mean(shares))
