"""Missing is not zero, and a gate can fail."""

import math

import pytest

from eval_protocol import EvaluateResult, MetricResult, Status
from eval_protocol.runner import Settings
from tests.support.evals import is_right, question, quick_retries, run_one, stored_rows, sums
from tests.support.model_server import add_numbers, completion, failure, last_text


def truth(row):
    return row.ground_truth


def scores(*values):
    return [question(f"q{index}", value, f"q{index}") for index, value in enumerate(values)]


def two_right_four_wrong_two_broken(request):
    answer = int(add_numbers(request))
    return failure(500, "Internal error") if answer > 6 else str(answer if answer <= 2 else 0)


def test_failed_rollouts_are_unscored_counted_and_stored(model_server):
    model_server.script = two_right_four_wrong_two_broken
    seen = []

    def scorer(row):
        seen.append(row.input_metadata.row_id)
        return is_right(row)

    result = run_one(scorer, sums(8), model_server)
    assert (result.summary.score, result.summary.scored, result.summary.errors) == (pytest.approx(2 / 6), 6, 2)
    [(cause, count)] = result.summary.causes.items()
    assert ("500" in cause, count) == (True, 2)
    assert not result.passed
    assert sorted(seen) == [f"q{n}" for n in range(6)]
    rows = stored_rows(result)
    assert [row.get_score() for row in rows] == [1, 1, 0, 0, 0, 0, None, None]
    assert [row.eval_metadata.status.code for row in rows[5:]] == [100, 13, 13]
    assert rows[7].rollout_status.code == Status.Code.INTERNAL


@pytest.mark.parametrize(
    ("arguments", "passed"),
    [
        ({"max_unscored": 0.24}, False),
        ({"max_unscored": 0.25}, True),
        ({"exception_handler_config": quick_retries(raise_on_giveup=False)}, True),
        ({"settings": Settings(fail_on_max_retry=False)}, True),
        ({"settings": Settings(raise_eval_exceptions=False)}, True),
    ],
)
def test_max_unscored_and_its_synonyms(model_server, arguments, passed):
    model_server.script = two_right_four_wrong_two_broken
    assert run_one(is_right, sums(8), model_server, **arguments).passed is passed


def test_no_scored_rows_never_passes(model_server):
    model_server.script = lambda request: failure(500)
    result = run_one(is_right, sums(3), model_server, max_unscored=1, passed_threshold=0)
    assert (result.passed, result.summary.score) == (False, None)


def test_one_run_has_a_real_standard_error():
    summary = run_one(truth, scores(*[1] * 14, *[0] * 6)).summary
    assert summary.standard_error == pytest.approx(0.105, abs=0.001)
    assert summary.ci_low < 0.5 < 0.85 < summary.ci_high


def test_repeats_do_not_shrink_the_standard_error():
    rows = scores(*[1] * 14, *[0] * 6)
    assert run_one(truth, rows, num_runs=4).summary.standard_error == pytest.approx(0.105, abs=0.001)


@pytest.mark.parametrize(("survivor", "score"), [("q0", 0.65), ("q99", 0.15)])
def test_a_run_that_mostly_failed_is_pointed_out_and_the_interval_holds_the_score(survivor, score):
    def second_run_breaks(row):
        if row.execution_metadata.run_index == 1 and row.input_metadata.row_id != survivor:
            raise RuntimeError("The judge is down")
        return row.ground_truth

    result = run_one(second_run_breaks, scores(*[1] * 30, *[0] * 70), num_runs=2, max_unscored=1)
    summary = result.summary
    assert summary.score == pytest.approx(score)
    assert summary.ci_low <= min(summary.score, 0.22) < max(summary.score, 0.39) <= summary.ci_high
    (note,) = result.notes
    assert note.endswith(f"{score:.3f}, is the mean of the runs; the mean of the questions is 0.300.")


def test_runs_that_lose_the_same_questions_are_not_called_uneven():
    assert run_one(truth, scores(1, 0, 1, math.nan), num_runs=2, max_unscored=1).notes == []


@pytest.mark.parametrize("threshold", [1, 1.0, True, {"success": 1}])
def test_every_kind_of_threshold_gates(threshold):
    assert run_one(truth, scores(0), passed_threshold=threshold).experiment.passed is False
    assert run_one(truth, scores(1), passed_threshold=threshold).experiment.passed is True


def test_a_threshold_of_zero_gates_negative_rewards():
    assert not run_one(truth, scores(-1, -3), passed_threshold=0).passed


def test_a_score_equal_to_the_threshold_passes_despite_rounding():
    assert run_one(truth, scores(0.7), num_runs=3, passed_threshold=0.7).passed


def test_a_near_miss_shows_enough_digits():
    assert "0.7999 is below" in run_one(truth, scores(0.7999), passed_threshold=0.8).experiment.failures[0]


def test_standard_error_threshold():
    rows = scores(1, 0, 1, 0)
    assert not run_one(truth, rows, passed_threshold={"success": 0, "standard_error": 0.1}).passed
    assert run_one(truth, rows, passed_threshold={"success": 0, "standard_error": 0.3}).passed
    assert not run_one(truth, scores(1), passed_threshold={"success": 0, "standard_error": 0.9}).passed


def test_without_a_gate_passed_is_none():
    result = run_one(truth, scores(0))
    assert result.passed
    assert stored_rows(result)[0].eval_metadata.passed is None


def declines_the_zeros(row):
    return EvaluateResult(score=row.ground_truth, is_score_valid=bool(row.ground_truth), reason="cannot decide")


def test_invalid_scores_count_only_against_a_gate():
    rows = scores(1, 0, 0, 1)
    assert run_one(declines_the_zeros, rows).passed
    gated = run_one(declines_the_zeros, rows, passed_threshold=0.5)
    assert (gated.passed, gated.summary.score, gated.summary.causes) == (False, 1, {"cannot decide": 2})
    assert [row.eval_metadata.status.code for row in stored_rows(gated)] == [100, 102, 102, 100]


@pytest.mark.parametrize("bad", [math.nan, math.inf, None, "1", [1]])
def test_a_result_that_is_no_number_is_an_error(bad):
    result = run_one(lambda row: bad if row.ground_truth else 1.0, scores(0, 1))
    assert (result.summary.score, result.summary.errors, result.passed) == (1, 1, False)


def test_rewards_outside_the_unit_interval_are_not_clipped():
    summary = run_one(truth, scores(-4, 10, 30)).summary
    assert summary.score == 12
    assert summary.ci_low < 0 < 1 < summary.ci_high


def test_a_reply_cut_off_while_reasoning_is_scored_as_truncated(model_server):
    model_server.script = lambda request: completion(None, reasoning_content="Let me think", finish_reason="length")
    result = run_one(is_right, sums(1), model_server)
    (row,) = stored_rows(result)
    assert (row.get_answer(), row.messages[-1].reasoning_content, row.get_score()) == ("", "Let me think", 0)
    assert (result.summary.truncated, len(model_server.requests), result.passed) == (1, 1, True)


def test_a_prompt_that_never_fitted_is_unscored(model_server):
    model_server.script = lambda request: failure(400, "This model's maximum context length is 2048 tokens.")
    result = run_one(is_right, sums(1), model_server)
    assert (result.summary.errors, len(model_server.requests)) == (1, 1)


@pytest.mark.parametrize(("method", "expected"), [("mean", 0.5), ("max", 0.75), ("min", 0.25)])
def test_aggregation_is_over_run_scores(method, expected):
    def scorer(row):
        return row.execution_metadata.row_index <= row.execution_metadata.run_index

    summary = run_one(scorer, sums(4), num_runs=3, aggregation_method=method).summary
    assert summary.score == expected
    assert (summary.standard_error is not None) == (method == "mean")
    assert (summary.pass_at_k, summary.pass_all_k) == (0.75, 0.25)


def test_bootstrap_is_repeatable():
    first, second = (run_one(truth, scores(1, 0, 1, 1), aggregation_method="bootstrap").summary.score for _ in "ab")
    assert first == second == pytest.approx(0.75, abs=0.1)


def test_metrics_leave_out_invalid_scores():
    def scorer(row):
        metric = MetricResult(score=row.ground_truth, reason="", is_score_valid=row.ground_truth > 0)
        return EvaluateResult(score=1, metrics={"style": metric})

    assert run_one(scorer, scores(0, 0.5, 1)).summary.metrics["style"].mean == 0.75


def test_a_status_that_the_user_set_survives_a_failed_gate():
    def scorer(row):
        row.eval_metadata.status = Status.finished("checked by the user")
        row.evaluation_result = EvaluateResult(score=0)
        return row

    (row,) = stored_rows(run_one(scorer, scores(0), passed_threshold=1))
    assert (row.eval_metadata.status.message, row.eval_metadata.passed) == ("checked by the user", False)


def test_causes_that_differ_only_in_a_request_id_are_one(model_server):
    model_server.script = lambda request: failure(500, f"Failed, id req_00000{add_numbers(request)}")
    assert list(run_one(is_right, sums(30), model_server).summary.causes.values()) == [30]


def test_cost_is_known_only_with_a_price(model_server):
    priced = model_server.params(input_cost_per_token=0.01, output_cost_per_token=0.1)
    assert run_one(is_right, sums(2), model_server).summary.cost_dollars is None
    assert run_one(is_right, sums(2), model_server, completion_params=[priced]).summary.cost_dollars == pytest.approx(
        0.54
    )


def test_unknown_usage_is_not_zero(model_server):
    model_server.script = lambda request: completion(last_text(request), usage=None)
    assert run_one(is_right, sums(2), model_server).summary.total_tokens is None
