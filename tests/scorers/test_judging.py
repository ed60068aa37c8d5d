"""What the judges are shown, the ones that compare, and their calls in a run."""

import itertools
import re

import pytest

from eval_protocol import Message, run_evaluation, scorers
from eval_protocol._reports import render_results
from eval_protocol.exceptions import ConfigurationError, DatasetError
from eval_protocol.models import Status
from eval_protocol.runner import Settings
from tests.scorers.rows import answered, score_of
from tests.support.evals import make_eval, run_one, sums
from tests.support.judges import by_length, shown
from tests.support.model_server import completion, failure, last_text

RUBRIC = "Longer is better."
PIXEL = "data:image/png;base64,AAAA"


def metrics(result):
    return {name: metric.score if metric.is_score_valid else None for name, metric in result.metrics.items()}


async def test_context_is_shown_and_a_blind_judge_never_sees_the_ground_truth(model_server):
    model_server.script = by_length
    row, model = answered("Lima", "SECRET"), model_server.params()
    for blind in (False, True):
        model_server.requests.clear()
        options = {"context": ["The atlas"], "blind": blind}
        await scorers.judge(row, RUBRIC, model, **options)
        await scorers.judge(row, RUBRIC, model, episode=True, **options)
        await scorers.pairwise(row, "Quito", RUBRIC, model, **options)
        await scorers.ranking([row, answered("Quito", "SECRET")], RUBRIC, model, **options)
        seen = [("The atlas" in str(request), "SECRET" in str(request)) for request in model_server.requests]
        assert seen == [(True, not blind)] * 6


async def test_a_judges_model_may_be_a_name(model_server, monkeypatch):
    monkeypatch.setenv("EP_LLM_BASE_URL", model_server.url)
    model_server.script = by_length
    assert score_of(await scorers.judge(answered("Lima"), RUBRIC, "openai/judge")) == 1
    with pytest.raises(ConfigurationError, match="one model"):
        await scorers.judge(answered("Lima"), RUBRIC, [model_server.params()])


async def test_an_episode_is_shown_whole(model_server):
    model_server.script = by_length
    row = answered("<think>private</think>")
    row.tools = [{"type": "function", "function": {"name": "look", "description": "Takes a photo"}}]
    call = {"id": "1", "function": {"name": "look", "arguments": '{"at": "door"}'}}
    photo = [{"text": "Open"}, {"image_url": {"url": PIXEL}}]
    row.messages[1:1] = [
        Message(role="assistant", tool_calls=[call]),
        Message(role="tool", tool_call_id="1", content=photo),
    ]
    claude = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "BBBB"}}
    row.messages.append(Message(role="user", content=[{"text": "Game over"}, claude]))

    result = await scorers.judge(row, RUBRIC, model_server.params(), episode=True)

    (request,) = model_server.requests
    before, image, between, second, _ = request["messages"][-1]["content"]
    assert "Takes a photo" in before["text"]
    assert before["text"].endswith('[result of look({"at": "door"})]\nOpen')
    assert [part["image_url"]["url"] for part in (image, second)] == [PIXEL, "data:image/png;base64,BBBB"]
    assert "Game over" in between["text"]
    assert "private" not in str(request)
    assert PIXEL not in result.to_json()


async def test_each_criterion_is_a_metric(model_server):
    replies = {"Kind": "VERDICT: PASS", "Short": "VERDICT: FAIL", "Odd": "Hmm"}
    model_server.script = lambda request: replies[re.search(r"Rubric:\n(\w+)", request["messages"][0]["content"])[1]]
    rubric, model = {"tone": "Kind", "length": "Short"}, model_server.params()
    result = await scorers.judge(answered("Lima"), rubric, model, weights={"tone": 3})
    assert (score_of(result), metrics(result)) == (0.75, {"tone": 1, "length": 0})
    result = await scorers.judge(answered("Lima"), rubric | {"other": "Odd"}, model)
    assert (result.is_score_valid, metrics(result)) == (False, {"tone": 1, "length": 0, "other": None})
    assert metrics(await scorers.judge(answered(""), rubric, model)) == {"tone": 0, "length": 0}
    for bad, weights in [({}, None), ({"tone": ""}, None), (rubric, {"typo": 1}), (rubric, {"tone": -1})]:
        with pytest.raises(ConfigurationError, match="rubric"):
            await scorers.judge(answered("Lima"), bad, model, weights=weights)


async def test_a_criterion_that_fails_loses_no_other_call(model_server):
    model_server.script = lambda request: failure(400) if "Short" in str(request) else "VERDICT: PASS"
    row = answered("Lima")
    with pytest.raises(Exception, match="400"):
        await scorers.judge(row, {"length": "Short", "tone": "Kind"}, model_server.params())
    assert len(row.get_calls()) == 1


@pytest.mark.parametrize(
    ("ours", "other", "score", "outcome"),
    [
        ("long one", "short", 1, "win"),
        ("short", answered("long one"), 0, "loss"),
        ("four", "five", 0.5, "tie"),
        ("", "short", 0, "loss"),
        ("short", answered(""), 1, "win"),
    ],
)
async def test_pairwise(model_server, ours, other, score, outcome):
    model_server.script = by_length
    result = await scorers.pairwise(answered(ours), other, RUBRIC, model_server.params())
    assert score_of(result) == score
    assert metrics(result) == {"win": 0, "tie": 0, "loss": 0, "order_decided": 0, outcome: 1}


async def test_pairwise_gives_no_score_that_it_does_not_have(model_server):
    model, failed = model_server.params(), answered("")
    replies = iter(["VERDICT: FIRST", "Both have merit"])
    model_server.script = lambda _: next(replies)
    assert not (await scorers.pairwise(answered("a"), "b", RUBRIC, model)).is_score_valid
    failed.rollout_status = Status.error("down")
    assert not (await scorers.pairwise(answered("a"), failed, RUBRIC, model)).is_score_valid
    with pytest.raises(DatasetError, match="compare with"):
        await scorers.pairwise(answered("a"), None, RUBRIC, model)
    replies = iter(["VERDICT: FIRST", "VERDICT: SECOND"])
    assert score_of(await scorers.pairwise(answered("same"), "same", RUBRIC, model)) == 0.5


@pytest.mark.parametrize("mode", ["pointwise", "question"])
def test_a_judge_that_always_prefers_the_first_gives_ties_and_a_warning(model_server, mode):
    count, model = itertools.count(), model_server.params("judge")
    verdict = "VERDICT: FIRST" if mode == "pointwise" else "RANKING: 1 > 2 > 3"
    model_server.script = lambda request: verdict if request["model"] == "judge" else f"Answer {next(count)}"

    async def against_another(row):
        return await scorers.pairwise(row, "Another", RUBRIC, model)

    async def against_each_other(rows):
        return await scorers.ranking(rows, RUBRIC, model)

    function = against_another if mode == "pointwise" else against_each_other
    result = run_one(function, sums(2), model_server, mode=mode, num_runs=3)
    assert [row.get_score() for row in result.rows()] == [0.5] * 6
    assert result.summary.metrics["order_decided"].mean == 1
    printed = " ".join(render_results([result], width=200, colour=False).split())
    assert "Warning: the judge's preference changed with the order of the answers in 6 of 6 pairs" in printed


async def test_a_ranking_does_not_depend_on_the_order_of_the_rows(model_server):
    model_server.script = by_length
    expected = {"": 0, "a": 0.2, "bb": 0.6, "cc": 0.6, "dddd": 1}
    for answers in (["bb", "", "dddd", "cc", "a", "bb"], ["a", "bb", "bb", "cc", "dddd", ""]):
        results = await scorers.ranking([answered(answer) for answer in answers], RUBRIC, model_server.params())
        assert list(map(score_of, results)) == [expected[answer] for answer in answers]
    assert len(model_server.requests) == 4
    assert len(set(map(last_text, model_server.requests))) == 2


async def test_a_ranking_sees_where_conversations_part(model_server):
    model_server.script = by_length
    rows = [answered("Done"), answered("Done")]
    rows[1].messages[1:1] = [Message(role="assistant", content="Which?"), Message(role="user", content="That")]
    for episode in (False, True):
        results = await scorers.ranking(rows, RUBRIC, model_server.params(), episode=episode)
        assert list(map(score_of, results)) == [0, 1]
        assert last_text(model_server.requests[-1]).count("Question 99?") == 1


@pytest.mark.parametrize(
    ("reply", "is_clear"),
    [
        ("**Ranking:** Answer 2 > Answer 1 = Answer 3.", True),
        ('{"ranking": "3>2>1"}', True),
        ("RANKING: 1 > 2", False),
        ("RANKING: 1 > 2 > 2", False),
        ("RANKING: 1 > 2 > 3 or 3 > 2 > 1", False),
        (completion("RANKING: 1 > 2 > 3", finish_reason="length"), False),
        (None, False),
    ],
)
async def test_only_a_whole_ranking_is_a_score(model_server, reply, is_clear):
    model_server.script = lambda request: reply or f"It says {last_text(request)}"
    rows = [answered(answer) for answer in ("a", "b", "RANKING: 1 > 2 > 3\n")]
    results = await scorers.ranking(rows, RUBRIC, model_server.params())
    assert [result.is_score_valid for result in results] == [is_clear] * 3


async def test_a_ranking_needs_several_answers_to_one_question(model_server):
    model = model_server.params()
    assert not (await scorers.ranking([answered("a")], RUBRIC, model))[0].is_score_valid
    assert list(map(score_of, await scorers.ranking([answered("a"), answered("a")], RUBRIC, model))) == [0.5, 0.5]
    with pytest.raises(ConfigurationError, match='mode="question"'):
        await scorers.ranking(sums(2), RUBRIC, model)
    assert model_server.requests == []


async def test_faithfulness_is_the_share_of_supported_claims(model_server):
    model_server.script = by_length
    model, row = (
        model_server.params(),
        answered("It is red. It is old. It is big", "SECRET", context=["It is big", "It is red"]),
    )
    result = await scorers.faithfulness(row, model)
    assert (score_of(result), result.reason) == (2 / 3, "The context supports 2 of 3 claims.\nUnsupported: It is old")
    assert ["context" in shown(request) for request in model_server.requests] == [False, True]
    assert "SECRET" not in str(model_server.requests)
    with pytest.raises(DatasetError, match="no context"):
        await scorers.faithfulness(answered("It is red"), model)
    looked_up = answered("It is red")
    looked_up.messages.insert(1, Message(role="tool", content="It is red", tool_call_id="1"))
    assert score_of(await scorers.faithfulness(looked_up, model)) == 1


@pytest.mark.parametrize(
    ("replies", "no_claims", "score"),
    [
        (
            [
                "1. **Claim:** a\n2. **Claim:** b",
                "**Claim 1**: so.\nVerdict: Supported\n\nClaim 2 - VERDICT: UNSUPPORTED",
            ],
            None,
            0.5,
        ),
        (["CLAIM: a\nCLAIM: b", "CLAIM 1: VERDICT: SUPPORTED"], None, None),
        (["CLAIM: a", "CLAIM 1: VERDICT: NOT SUPPORTED"], None, None),
        (["It is fine"], 1, None),
        (["NO CLAIMS"], None, None),
        (["NO CLAIMS"], 0, 0),
    ],
)
async def test_faithfulness_needs_a_verdict_on_every_claim(model_server, replies, no_claims, score):
    left = iter(replies)
    model_server.script = lambda _: next(left)
    result = await scorers.faithfulness(answered("a b"), model_server.params(), context="a", no_claims=no_claims)
    assert (result.score if result.is_score_valid else None) == score


def test_every_judges_calls_are_counted_and_cached(model_server):
    count, model = itertools.count(1), model_server.params("judge")
    model_server.script = lambda request: by_length(request) if request["model"] == "judge" else "x" * next(count)

    async def judged(rows):
        return [
            scorers.weighted(
                rank=(1, rank),
                criteria=(1, await scorers.judge(row, {"a": "A", "b": "B"}, model)),
                pair=(1, await scorers.pairwise(row, "xx", RUBRIC, model)),
                faithful=(1, await scorers.faithfulness(row, model, context="xx")),
            )
            for row, rank in zip(rows, await scorers.ranking(rows, RUBRIC, model), strict=True)
        ]

    function = make_eval(judged, sums(2), model_server, mode="question", num_runs=2)
    (first,), (again,) = (run_evaluation(function, settings=Settings(cache=True)) for _ in range(2))
    assert len(model_server.requests) == 4 + 28
    assert (first.summary.usage_by_role["judge"].calls, first.summary.scored) == (28, 4)
    assert [row.get_score() for row in again.rows()] == [row.get_score() for row in first.rows()]
    assert [call.cached for row in again.rows() for call in row.get_calls()] == [True] * 32


@pytest.mark.parametrize(
    ("answer", "truth", "score"),
    [
        ("The Eiffel Tower!", "eiffel tower", 1),
        ("a tall iron tower", ["Louvre", "iron tower"], 0.8),
        ("tower tower tower", "tower", 0.5),
        ("Let me recall. The answer is **U.S. Navy**", "US navy", 1),
        ("<think>Paris</think>", "Paris", 0),
        ("-3.5", "35", 0),
        ("$1,200.", 1200.0, 1),
        ("北京市", "北京", 0.8),
        ("A", "a", 1),
    ],
)
def test_token_f1(answer, truth, score):
    assert score_of(scorers.token_f1(answered(answer, truth))) == score


def test_token_f1_gives_precision_and_recall():
    assert metrics(scorers.token_f1(answered("red fox", "red"))) == {"precision": 0.5, "recall": 1}
    with pytest.raises(DatasetError, match="no words"):
        scorers.token_f1(answered("x", "?!"))
