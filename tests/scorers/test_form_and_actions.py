import json
from datetime import date

import pytest
from pydantic import BaseModel

from eval_protocol.exceptions import ConfigurationError, DatasetError, FailedPreconditionError
from eval_protocol.models import EvaluateResult, EvaluationRow, Message, MetricResult, ToolCall
from eval_protocol.scorers import (
    environment_return,
    environment_win,
    json_schema,
    numeric,
    think_answer,
    tool_calls,
    weighted,
)
from tests.scorers.rows import answered, score_of


@pytest.mark.parametrize(
    ("reply", "score"),
    [
        ("<think>a</think>\n<answer>b</answer>\n", 1),
        ("<answer>b</answer>", 0),
        ("<think>a</think><answer>b", 0),
        ("<think> </think><answer>b</answer>", 0),
        ("<think>a</think><answer></answer>", 0),
        ("<think>a</think><answer>b</answer> bye", 0),
        ("<think>a</think><answer>b</answer><answer>c</answer>", 0),
        ("<think>a<answer>b</answer></think>", 0),
    ],
)
def test_think_answer(reply, score):
    assert score_of(think_answer(answered(reply))) == score


def test_think_answer_counts_reasoning_that_the_server_split_off():
    row = answered("<answer>b</answer>")
    row.messages[-1].reasoning_content = "a"
    assert think_answer(row).score == 1


class Event(BaseModel):
    guests: float
    day: date


@pytest.mark.parametrize("schema", [Event, Event.model_json_schema()])
@pytest.mark.parametrize(
    ("reply", "score", "reason"),
    [
        ('{"guests": 2, "day": "2024-01-02"}', 1, "fits"),
        ('Here:\n```json\n{"guests": 2, "day": "2024-01-02"}\n```', 1, "fits"),
        ('{"guests": "2", "day": "2024-01-02"}', 0, "$.guests"),
        ('{"guests": 2, "day": "soon"}', 0, "$.day"),
        ('{"guests": NaN, "day": "2024-01-02"}', 0, "NaN"),
        pytest.param("[" * 100_000, 0, "nested", id="deep"),
        ("", 0, "not JSON"),
    ],
)
def test_json_schema(schema, reply, score, reason):
    result = json_schema(answered(reply), schema)
    assert score_of(result) == score
    assert reason in result.reason


def test_a_broken_schema_stops_the_run_and_fetches_nothing(model_server):
    for schema in ({"type": "text"}, "object", {"$ref": f"{model_server.url}/schema.json"}):
        with pytest.raises(ConfigurationError, match="schema"):
            json_schema(answered("{}"), schema)


def called(*calls, truth=None):
    row = answered("", truth)
    row.messages[-1].tool_calls = [ToolCall(function={"name": name, "arguments": given}) for name, given in calls]
    return row


ADD, ADD_MORE, LOOK = ("add", {"a": 1, "b": [2]}), ("add", {"a": 5}), ("look", "")
WANT_ADD = {"name": "add", "arguments": {"b": [2.0], "a": 1}}


@pytest.mark.parametrize(
    ("calls", "expected", "options", "score"),
    [
        ([ADD], "add", {}, 1),
        ([ADD], json.dumps([WANT_ADD]), {}, 1),
        ([ADD], [{"type": "function", "function": {"name": "add", "arguments": json.dumps(ADD[1])}}], {}, 1),
        ([ADD_MORE], WANT_ADD, {}, 0),
        ([("add", {"a": True, "b": [2]})], WANT_ADD, {}, 0),
        ([("add", '{"a": ')], "add", {}, 0),
        ([("add", '{"a": '), ADD], "add", {"allow_extra": True}, 1),
        ([ADD, ADD_MORE], [{"name": "add"}, WANT_ADD], {}, 1),
        ([ADD], ["add", "add"], {}, 0),
        ([ADD, LOOK], ["add"], {}, 0),
        ([ADD, LOOK], ["add"], {"allow_extra": True}, 1),
        ([ADD, LOOK], ["look", "add"], {}, 1),
        ([ADD, LOOK], ["look", "add"], {"ordered": True}, 0),
        ([ADD, LOOK], ["add", "look"], {"ordered": True}, 1),
        ([ADD], [], {}, 0),
        ([], [], {}, 0),
        ([], ["add"], {}, 0),
    ],
)
def test_tool_calls(calls, expected, options, score):
    assert score_of(tool_calls(called(*calls, truth=expected), **options)) == score


def test_calls_in_the_prompts_examples_are_not_the_models():
    row = EvaluationRow(messages=called(ADD).messages + answered("No tool needed").messages)
    assert tool_calls(row, []).score == 1


@pytest.mark.parametrize("truth", [None, 4, "It is sunny", "[oops", {"name": "add", "args": {}}])
def test_tool_calls_refuses_other_ground_truths(truth):
    with pytest.raises(DatasetError, match="tool names"):
        tool_calls(called(ADD, truth=truth))


def played(*rewards, done=True):
    steps = [{"reward": reward, "terminated": done and turn == len(rewards)} for turn, reward in enumerate(rewards, 1)]
    return EvaluationRow(messages=[Message(role="assistant", control_plane_step=step) for step in steps])


@pytest.mark.parametrize(
    ("row", "total", "win"),
    [
        pytest.param(played(0, 0, 0.6), 0.6, 0, id="a lost Wordle game"),
        (played(None, 1), 1, 1),
        (played(0.6, 0.6), 1.2, 0),
        (played(-3, 1), -2, 1),
        (played(1, None), 1, 0),
        (played(1, done=False), 1, 0),
        (played(None, done=False), 0, 0),
    ],
)
def test_return_and_win(row, total, win):
    assert (score_of(environment_return(row)), score_of(environment_win(row))) == (total, win)


@pytest.mark.parametrize("scorer", [environment_return, environment_win])
def test_no_reward_is_not_a_reward_of_zero(scorer):
    assert not scorer(played(None, None)).is_score_valid
    for row in (answered("a"), played(float("nan"))):
        with pytest.raises(FailedPreconditionError, match="environment"):
            scorer(row)


def test_weights_add_up_and_parts_become_metrics():
    row = answered("4", 4)
    inner = weighted(short=(1, True), long=(1, 0))
    result = weighted(correct=(0.7, numeric(row)), form=(0.2, think_answer(row)), style=(0.1, inner))
    assert result.score == 0.8
    scores = {name: metric.score for name, metric in result.metrics.items()}
    assert scores == {"correct": 1, "form": 0, "style": 1, "style.short": 1, "style.long": 0}
    assert weighted(penalty=(-0.5, 3)).score == -1.5


@pytest.mark.parametrize("part", [None, float("nan"), EvaluateResult(score=1, is_score_valid=False, reason="Unsure")])
def test_an_unscored_part_leaves_the_whole_unscored(part):
    result = weighted(good=(1, 1.0), bad=(0, part))
    assert not result.is_score_valid
    assert result.reason.startswith("bad is unscored")
    assert [metric.is_score_valid for metric in result.metrics.values()] == [True, False]


def test_a_parts_data_is_kept():
    judged = EvaluateResult(
        score=1, reason="Good", metrics={"judge": MetricResult(score=1, reason="Good", data={"a": 1})}
    )
    assert weighted(tone=(1, judged)).metrics == {"tone": judged.metrics["judge"]}


def test_weighted_names_mistakes():
    async def part():
        return 1

    for parts, cause in [
        ({}, "needs parts"),
        ({"a": 1.0}, "pair"),
        ({"a": (1, "x")}, "pair"),
        ({"a": (1, part())}, "await"),
    ]:
        with pytest.raises(ConfigurationError, match=cause):
            weighted(**parts)
