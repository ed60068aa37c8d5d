import random

import pytest
from scipy.stats import binomtest

from eval_protocol.stats import agreement, corrected_score


def judged(source, questions, repeats, labelled, false_pass=0.3, false_fail=0.05):
    def rollout():
        good = source.random() < 0.5
        passed = source.random() > false_fail if good else source.random() < false_pass
        return float(passed), good if source.random() < labelled else None

    return [[rollout() for _ in range(repeats)] for _ in range(questions)]


def test_the_matrix_and_its_rates():
    found = agreement([[(1, 1)]] * 5 + [[(0.5, 0)]] * 4 + [[(0.4, 0)]] * 2 + [[(0, 1)], [(1, None)], []])
    assert (found.true_passes, found.false_passes, found.false_fails, found.true_fails) == (5, 4, 1, 2)
    assert found.kappa == pytest.approx(1 / 6)
    for rate, count, total in [(found.agreement, 7, 12), (found.false_pass_rate, 4, 6), (found.false_fail_rate, 1, 6)]:
        assert (rate.count, rate.total, rate.rate) == (count, total, count / total)
        assert (rate.ci_low, rate.ci_high) == pytest.approx(binomtest(count, total).proportion_ci(method="wilson"))


def test_what_the_labels_cannot_tell_is_none():
    found = agreement([[(1, 1)]] * 3)
    assert (found.kappa, found.false_pass_rate, found.false_fail_rate.rate) == (None, None, 0)


def test_repeats_that_only_copy_each_other_narrow_nothing():
    once = judged(random.Random(0), 200, 1, 0.3)
    copied = [rollouts * 8 for rollouts in once]
    apart = [[rollout] for rollouts in copied for rollout in rollouts]
    for figure in (corrected_score, lambda questions: agreement(questions).false_pass_rate):
        widths = [(found := figure(questions)).ci_high - found.ci_low for questions in (once, copied, apart)]
        assert widths[1] == pytest.approx(widths[0], rel=0.08)
        assert widths[2] < widths[0] / 2


def test_a_question_counts_once_however_many_repeats_it_has():
    assert corrected_score([[(1, 1)] * 9, [(0, 0)]]).score == pytest.approx(0.5)


def test_the_interval_covers_and_a_good_judge_narrows_it():
    source = random.Random(1)
    lenient = [corrected_score(judged(source, 50, 4, 0.2)) for _ in range(200)]
    assert sum(found.ci_low <= 0.5 <= found.ci_high for found in lenient) >= 184
    good = corrected_score(judged(source, 2000, 1, 0.05, 0.02, 0.02))
    assert good.ci_high - good.ci_low < 0.6 * (good.labels_ci_high - good.labels_ci_low)


@pytest.mark.parametrize("rest", [[], [[(1, None)]] * 50])
def test_a_judge_that_adds_nothing_leaves_the_labels_figure(rest):
    found = corrected_score([[(1, 1)], [(1, 0)]] * 5 + rest)
    assert (found.score, found.judge_weight, found.labels) == (0.5, 0, 10)
    assert (found.ci_low, found.ci_high) == pytest.approx(binomtest(5, 10).proportion_ci(method="wilson"))


@pytest.mark.parametrize("function", [agreement, corrected_score])
@pytest.mark.parametrize(
    ("rollout", "cause"), [((1, None), "has a label"), ((1, "fail"), "'fail'"), ((None, 1), "unscored")]
)
def test_bad_input_is_named(function, rollout, cause):
    with pytest.raises(ValueError, match=cause):
        function([[rollout]])


@pytest.mark.real
def test_against_ppi_python_and_scikit_learn():
    import numpy as np
    from ppi_py import ppi_mean_ci, ppi_mean_pointestimate
    from sklearn.metrics import cohen_kappa_score, confusion_matrix

    source = random.Random(2)
    for trial in range(40):
        questions = judged(source, 500, 1 + trial % 3, source.uniform(0.1, 0.8), source.random(), source.random() / 2)
        if trial % 2:
            questions = [[(0.6 * s + 0.4 * source.random(), label) for s, label in one] for one in questions]
        rollouts = [rollout for one in questions for rollout in one]
        scores, labels = np.array([one for one in rollouts if one[1] is not None], dtype=float).T
        others = np.array([score for score, label in rollouts if label is None])
        ours, agreed = corrected_score(questions), agreement(questions)
        assert ours.score == pytest.approx(ppi_mean_pointestimate(labels, scores, others).item(), abs=1e-12)
        theirs = [end.item() for end in ppi_mean_ci(labels, scores, others, alpha=0.05)]
        assert [ours.ci_low, ours.ci_high] == pytest.approx(theirs, abs=0.01)
        assert agreed.kappa == pytest.approx(cohen_kappa_score(labels == 1, scores >= 0.5))
        matrix = [agreed.true_fails, agreed.false_passes, agreed.false_fails, agreed.true_passes]
        assert matrix == confusion_matrix(labels == 1, scores >= 0.5).ravel().tolist()
