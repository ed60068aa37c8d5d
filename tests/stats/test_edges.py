import math

import pytest

from eval_protocol.stats import Estimate, bootstrap_mean, estimate, paired_difference, pass_all_k, pass_at_k


def run(*scores):
    return {f"q{index}": score if isinstance(score, list) else [score] for index, score in enumerate(scores)}


def test_14_of_20_has_a_standard_error_of_about_a_tenth():
    assert estimate([[1]] * 14 + [[0]] * 6).standard_error == pytest.approx(0.105, abs=0.001)


def test_identical_repeats_add_no_confidence():
    assert estimate([[1] * 8] * 14 + [[0] * 8] * 6) == estimate([[1]] * 14 + [[0]] * 6)


def test_repeats_that_vary_narrow_the_interval():
    once, often = estimate([[1], [0]] * 50), estimate([[1, 0, 1, 1], [0, 1, 0, 0]] * 50)
    assert often.ci_high - often.ci_low < 0.6 * (once.ci_high - once.ci_low)


@pytest.mark.parametrize("score", [0, 0.1, 0.5, 0.7, 1])
@pytest.mark.parametrize("count", [3, 20, 49])
def test_equal_scores_are_not_certainty(score, count):
    found = estimate([[score] * 3] * count)
    assert found.mean == score
    assert found.standard_error >= 0.5 / count
    assert found.ci_high - found.ci_low == pytest.approx(3.8415 / (count + 3.8415), rel=1e-4)


def test_rounding_is_not_variation():
    assert estimate([[0.1 + 0.2], [0.3]]).standard_error == pytest.approx(0.35)
    assert paired_difference(run(*[0.1 + 0.2] * 30), run(*[0.3] * 30)).regressed == []


def test_what_cannot_be_known_is_none():
    assert estimate([[5.0]] * 9) == Estimate(5.0, None, None, None, 9)
    assert estimate([[-2, 7]]) == Estimate(2.5, None, None, None, 1)
    assert estimate([[1], []]) == Estimate(1.0, None, pytest.approx(0.2065, abs=1e-4), 1.0, 1)


@pytest.mark.parametrize("groups", [[], [[]], [[1], [math.nan]], [[math.inf, 0]]])
def test_no_scores_or_broken_ones_are_refused(groups):
    with pytest.raises(ValueError, match="score"):
        estimate(groups)
    with pytest.raises(ValueError, match="score"):
        paired_difference(run(*groups), run(*groups))


@pytest.mark.parametrize("count", [5, 20, 1000])
def test_four_flips_are_inconclusive_and_five_are_worse(count):
    verdicts = [paired_difference(run(*[1] * count), run(*[0] * n, *[1] * (count - n))).verdict for n in range(6)]
    assert verdicts == ["inconclusive"] * 5 + ["worse"]


def test_no_change_still_has_an_interval():
    found = paired_difference(run(*[1, 0] * 50), run(*[1, 0] * 50))
    assert (found.difference, found.p_value, found.verdict) == (0, 1, "inconclusive")
    assert found.ci_low == -found.ci_high == pytest.approx(-0.028, abs=0.001)
    assert found.detectable == pytest.approx(0.067)


def test_a_small_drop_on_every_question_is_worse():
    found = paired_difference(run(*[10.0] * 20), run(*[9.9] * 20))
    assert found.verdict == "worse"
    assert found.ci_low < -0.1 < found.ci_high < 0


def test_a_lucky_single_run_is_no_baseline_to_fail_eight_against():
    found = paired_difference(run(*[1] * 20), run(*[[1] * 7 + [0]] * 8, *[[1] * 8] * 12))
    assert len(found.regressed) == 8
    assert found.verdict == "inconclusive"


def test_too_few_questions_detect_nothing():
    for before, after in [(run(1), run(0)), (run(1, 1, 1), run(0, 0, 0)), (run(4, 4), run(4, 4))]:
        found = paired_difference(before, after)
        assert (found.verdict, found.detectable) == ("inconclusive", None)


def test_only_questions_scored_on_both_sides_are_paired():
    found = paired_difference({"a": [0], "b": [1], "c": [1], "d": [1]}, {"b": [0, 1], "a": [1], "c": [], "e": [0]})
    assert (found.questions, found.difference, found.improved, found.regressed) == (2, 0.25, ["a"], ["b"])


def test_pass_rates_need_whole_scores_and_enough_repeats():
    assert pass_at_k([[0.6, 0.6]], 2) is None
    assert pass_all_k([[1], [0]], 2) is None
    assert pass_at_k([[1, 0], [0]], 2) == 1
    with pytest.raises(ValueError, match="k is 0"):
        pass_at_k([[1]], 0)


def test_the_bootstrap_is_seeded_and_ignores_order():
    scores = [index / 50 for index in range(51)]
    assert bootstrap_mean(scores) == bootstrap_mean(reversed(scores)) != bootstrap_mean(scores, seed=1)
    assert bootstrap_mean(scores) == pytest.approx(0.5, abs=0.02)
    with pytest.raises(ValueError, match="no scores"):
        bootstrap_mean([])
