"""What user code hands back is taken, or refused by name, and costs at most its own row."""

import asyncio
import sys
import threading
import unittest
from decimal import Decimal
from types import SimpleNamespace

import numpy as np
import pytest

from eval_protocol import (
    AgentRolloutProcessor,
    EvaluateResult,
    EvaluationRow,
    Message,
    MetricResult,
    evaluation_test,
    run_evaluation,
    scorers,
)
from eval_protocol.exceptions import ConfigurationError, DatasetError
from eval_protocol.models import ExecutionMetadata, InputMetadata, Status
from eval_protocol.rollouts import RolloutProcessor
from tests.support.evals import is_right, make_eval, question, run_one, stored_rows, sums
from tests.support.model_server import completion


def answered(count):
    """Every second answer is right."""
    return [question(f"{n}?", "yes", f"q{n}", answer="no" if n % 2 else "yes") for n in range(count)]


def scores(result):
    assert [row.get_score() for row in stored_rows(result)] == [row.get_score() for row in result.rows()]
    return [row.get_score() for row in result.rows()]


def cause(result, index=0):
    return list(result.rows())[index].get_unscored_cause()


@pytest.mark.parametrize("on_the_row", [False, True])
def test_one_result_object_may_be_filled_in_again_and_again(on_the_row):
    shared = EvaluateResult(score=0, metrics={"m": MetricResult(score=0, reason="")})

    def score(row):
        shared.score = shared.metrics["m"].score = is_right(row)
        row.evaluation_result = shared
        return row if on_the_row else shared

    result = run_one(score, answered(20))
    assert scores(result) == [1, 0] * 10
    assert result.summary.metrics["m"].mean == 0.5


def test_one_row_object_may_be_handed_back_for_every_row():
    shared = EvaluationRow()

    def score(row):
        shared.evaluation_result = EvaluateResult(score=is_right(row))
        return shared

    assert scores(run_one(score, answered(6))) == [1, 0] * 3


@pytest.mark.parametrize(
    ("value", "score"), [(np.isclose(1, 1), 1), (Decimal("0.5"), 0.5), (np.float32(2), 2), (1e308, None), ("1", None)]
)
def test_an_assigned_score_is_taken_or_costs_its_row(value, score):
    def assign(row):
        row.evaluation_result = EvaluateResult(score=1)
        if row.input_metadata.row_id != "q2":
            row.evaluation_result.score = value
        return row

    result = run_one(assign, answered(3))
    assert scores(result) == [score, score, 1]
    assert score or repr(value) in cause(result)


def test_one_bad_value_in_a_list_does_not_cost_the_others():
    assert scores(run_one(lambda rows: [1, "high", 0], answered(3), mode="all")) == [1, None, 0]


class Assigns(RolloutProcessor):
    def __init__(self, assign):
        self._assign = assign

    async def rollout(self, row, config):
        row.messages.append(Message(role="assistant", content=row.ground_truth))
        if row.input_metadata.row_id == "q0":
            self._assign(row)
        return row


USAGE = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}


@pytest.mark.parametrize(
    "assign",
    [
        lambda row: row.messages.append({"role": "assistant", "content": "1"}),
        lambda row: setattr(row.messages[-1], "tool_calls", [{"function": {"name": "f"}}]),
        lambda row: setattr(row.execution_metadata, "usage", USAGE),
        lambda row: setattr(row.execution_metadata, "usage", SimpleNamespace(**USAGE)),
        lambda row: setattr(row, "execution_metadata", ExecutionMetadata()),
        lambda row: setattr(row, "input_metadata", InputMetadata()),
    ],
)
def test_what_the_constructor_would_take_is_taken_from_a_processor(assign):
    result = run_one(is_right, sums(2), rollout_processor=Assigns(assign))
    assert (scores(result), result.scores) == ([1, 1], {"q0": [1], "q1": [1]})


@pytest.mark.parametrize(
    ("assign", "name"),
    [
        (lambda row: row.messages.append("hello"), "row.messages[2]"),
        (lambda row: setattr(row.messages[-1], "content", 1), "row.messages[1].content"),
        (lambda row: setattr(row, "messages", None), "row.messages"),
        (lambda row: setattr(row, "rollout_status", "done"), "row.rollout_status"),
        (lambda row: setattr(row.execution_metadata, "usage", 7), "row.execution_metadata.usage"),
    ],
)
@pytest.mark.parametrize("who", ["processor", "scorer"])
def test_what_it_would_refuse_is_named_and_costs_one_row(assign, name, who):
    def score(row):
        if who == "scorer" and row.input_metadata.row_id == "q0":
            assign(row)
        return 1

    result = run_one(score, sums(2), rollout_processor=Assigns(assign if who == "processor" else id))
    assert scores(result) == [None, 1]
    assert name in cause(result)


def test_a_processor_that_fails_with_dicts_on_its_row_keeps_its_cause():
    def assign(row):
        row.messages.append({"role": "user", "content": "more"})
        raise KeyError("lost")

    assert "lost" in cause(run_one(is_right, sums(2), rollout_processor=Assigns(assign)))


@pytest.mark.parametrize("depth", [700, None])
def test_a_value_without_a_bottom_does_not_stop_the_run(depth):
    nested = []
    for _ in range(depth or 0):
        nested = [nested]
    nested += [] if depth else [nested, nested]

    def assign(row):
        row.messages[-1].logprobs = row.input_metadata.dataset_info = {"content": nested}

    result = run_one(is_right, sums(2), rollout_processor=Assigns(assign))
    assert scores(result) == [1, 1]
    assert "nested too deeply" in str(stored_rows(result)[0].messages[-1].logprobs)


def test_preprocess_fn_may_add_a_dict_as_a_message():
    def add(message):
        return lambda rows: [row.messages.insert(0, message) or row for row in rows]

    result = run_one(is_right, answered(1), preprocess_fn=add({"role": "system", "content": "Be brief."}))
    assert next(result.rows()).get_system_message().text == "Be brief."
    with pytest.raises(DatasetError, match=r"preprocess_fn gave item 0 .* row.messages\[0\]"):
        run_one(is_right, answered(1), preprocess_fn=add("Be brief."))


def test_a_function_is_no_processor():
    with pytest.raises(ConfigurationError, match=r"is_right, which is no processor\. Subclass RolloutProcessor"):
        make_eval(is_right, sums(1), rollout_processor=is_right)


def test_a_status_can_be_hashed():
    assert len({Status.error("a", [{"x": 1}]), Status.error("a", [{"x": 1}]), Status.error("b")}) == 2


def test_an_error_on_a_valid_result_is_pointed_out():
    result = run_one(lambda row: EvaluateResult(score=0, error=None if is_right(row) else "crashed"), answered(4))
    (note,) = result.notes
    assert "2 results with an error" in note
    assert "is_score_valid=False" in note


def test_ready_made_scorers_combine_with_and_and_or():
    assert scores(run_one(lambda row: scorers.exact(row) and scorers.regex(row, "."), answered(2))) == [1, 0]
    assert scores(run_one(lambda row: scorers.exact(row) or scorers.regex(row, "no"), answered(2))) == [1, 1]
    assert scores(run_one(lambda row: scorers.all_of(scorers.exact(row)) and 1, answered(2))) == [1, 0]
    result = run_one(lambda row: scorers.weighted(a=(0.5, 1)) and 1, answered(1))
    assert "0.5 is neither true nor false" in cause(result)


def test_a_result_on_a_row_is_true_whatever_its_score():
    _, row = answered(2)
    row.evaluation_result = scorers.exact(row)
    assert row.evaluation_result
    assert EvaluationRow(evaluation_result=scorers.exact(row)).evaluation_result
    assert row.model_copy(update={"evaluation_result": scorers.exact(row)}).evaluation_result
    assert EvaluateResult(score=0)
    assert scorers.exact(row) == row.evaluation_result


def plain_assert(row) -> None:
    assert row.get_answer() == row.ground_truth


def unittest_assert(row):
    unittest.TestCase().assertEqual(row.get_answer(), row.ground_truth)  # noqa: PT009


def pytest_fail(row):
    if not is_right(row):
        pytest.fail("wrong")


def scorer_assert(row):
    assert scorers.exact(row)


@pytest.mark.parametrize("function", [plain_assert, unittest_assert, pytest_fail, scorer_assert])
def test_asserts_can_be_scores(function):
    result = run_one(function, answered(4), score_asserts=True)
    assert scores(result) == [1, 0, 1, 0]
    assert "test_boundary.py" in list(result.rows())[1].evaluation_result.reason


def test_other_errors_and_a_librarys_own_asserts_are_no_score():
    def score(row):
        return {}["k"] if is_right(row) else threading.Thread(group="must be None")

    result = run_one(score, answered(2), score_asserts=True)
    assert scores(result) == [None, None]
    assert "AssertionError" in cause(result, 1)


def test_failed_asserts_that_are_not_scores_are_pointed_out():
    def score(row):
        assert is_right(row)
        return 1

    result = run_one(score, answered(4), max_unscored=0.5)
    assert result.notes == [
        "Failed asserts left 2 rows out of the score. To count a failed assert as 0, set score_asserts=True."
    ]
    with pytest.raises(ConfigurationError, match='score_asserts needs mode="pointwise"'):
        make_eval(lambda rows: None, sums(1), mode="all", score_asserts=True)


@pytest.mark.parametrize("timeout", [None, 30])
def test_a_sync_function_may_run_its_own_loop(timeout):
    async def judge(row):
        await asyncio.sleep(0)
        return is_right(row)

    assert scores(run_one(lambda row: asyncio.run(judge(row)), answered(2), scorer_timeout=timeout)) == [1, 0]
    assert scores(run_one(lambda row: judge(row), answered(2), scorer_timeout=timeout)) == [1, 0]


def test_an_exit_in_a_task_of_the_scorers_costs_its_row():
    async def leave(row):
        return is_right(row) or sys.exit(0)

    async def score(row):
        return await asyncio.create_task(leave(row))

    assert scores(run_one(score, answered(3))) == [1, None, 1]


@pytest.mark.parametrize(
    ("named", "score", "metrics"),
    [
        ({"correct": True, "style": 0.5}, 0.75, {"correct": 1, "style": 0.5}),
        ({"score": 1, "seconds": 350, "reason": "quick"}, 1, {"seconds": 350}),
        ({"a": EvaluateResult(score=0), "b": MetricResult(score=1, reason="")}, 0.5, {"a": 0, "b": 1}),
        ({"score": 0.5, "judge": None}, 0.5, {}),
        ({"correct": 1, "judge": None}, None, "judge is unscored"),
        ({"score": 1, "is_score_valid": False, "reason": "down"}, None, "down"),
        ({"correct": 0, "seconds": 350}, None, "'seconds' is not from 0 to 1"),
        ({"correct": "yes"}, None, "'correct' is a str"),
        ({}, None, "no score in it"),
    ],
)
def test_a_dict_of_named_scores(named, score, metrics):
    def function(row) -> dict[str, float]:
        return named

    result = run_one(function, answered(1))
    assert scores(result) == [score]
    if score is None:
        assert metrics in cause(result)
    else:
        assert {name: metric.mean for name, metric in result.summary.metrics.items()} == metrics
        assert bool(result.notes) is ("score" not in named)


def look_up(order: int):
    """Look an order up."""
    return "3 days old"


@pytest.mark.parametrize("noted", [True, False])
def test_an_export_is_played_again_from_its_inputs(model_server, tmp_path, noted):
    call = {"id": "1", "type": "function", "function": {"name": "look_up", "arguments": '{"order": 1}'}}

    def edit(row):
        row.ground_truth = "edited"
        return 1

    model_server.script = lambda request: "done" if len(request["messages"]) > 4 else completion(tool_calls=[call])
    row = question("Example", "truth", answer="Example answer")
    row.messages.append(Message(role="user", content="Refund it"))
    old = [model_server.params(system_prompt="OLD")]
    first = run_one(
        edit, [row], model_server, completion_params=old, rollout_processor=AgentRolloutProcessor(tools=[look_up])
    )
    (exported,) = stored_rows(first)
    assert [message.role for message in exported.messages[-3:]] == ["assistant", "tool", "assistant"]
    if not noted:  # As the first release stored it.
        exported.execution_metadata.before_rollout = None
    (tmp_path / "set.jsonl").write_text(exported.to_json())
    model_server.script = lambda request: "new"
    again = evaluation_test(
        input_dataset=[tmp_path / "set.jsonl"], completion_params=[model_server.params(system_prompt="NEW")]
    )
    (played,) = run_evaluation(again(is_right))[0].rows()
    assert [message.text for message in played.messages] == ["NEW", "Example", "Example answer", "Refund it", "new"]
    assert played.ground_truth == "truth"
    assert not noted or played.tools is None
    assert len(next(run_one(is_right, [exported]).rows()).messages) == len(exported.messages)


def test_a_played_row_that_was_given_another_turn_goes_on_from_there(model_server):
    (row,) = run_one(is_right, sums(1), model_server).rows()
    row.messages.append(Message(role="user", content="And 2+2?"))
    assert len(next(run_one(is_right, [row], model_server).rows()).messages) == 4
