"""An eval gives the same rows through pytest, `run_evaluation`, Ray and a GRPOTrainer.

`play` compares whole rows, but for the fields that ways.py lists. Each test then checks that they are the right rows.
"""

from itertools import groupby

import pytest

from tests.parity import evals, ways
from tests.parity.evals import EPISODES, REPEATS, ROWS
from tests.training.tiny import sampled_only


def outcomes(played):
    return [played.row(number).get_outcome() for number in range(ROWS)]


def roles(row):
    return [call.role for call in row.get_calls()]


def assert_trained_on_the_policy_alone(played, way):
    if way is not ways.through_a_trainer:
        return
    for row in played.rows:
        episode = played.trained_on[row.execution_metadata.rollout_id]
        calls = [call for call in row.get_calls() if call.role == "policy" and not call.discarded]
        sampled = [token for call in calls for token in call.tokens.completion_ids]
        assert episode.eval_score == row.get_score()
        assert sampled_only(episode.completion_ids, episode.env_mask) == ([] if row.get_score() is None else sampled)


def assert_set_up_and_cleaned_up_once(played):
    """In each process that played, which on Ray is each worker."""
    events = [event for event in played.stage.events() if event["what"] != "here"]
    assert len(played.stage.events("rollout")) == EPISODES
    for pid in {event["pid"] for event in events}:
        own = [event for event in events if event["pid"] == pid]
        assert [event["what"] for event in own if event["what"] != "rollout"] == ["setup", "acleanup", "cleanup"]
        assert [what for what, _ in groupby(event["what"] for event in own)][1:-2] in ([], ["rollout"])
        assert len({event["loop"] for event in own if event["what"] in ("rollout", "acleanup")}) == 1


@pytest.mark.parametrize(("build", "turns"), [(evals.sync_scorer, 1), (evals.async_scorer, 2)])
def test_scorers(play, way, build, turns):
    played = play(build)

    assert outcomes(played) == ["scored"] * ROWS
    assert len({row.get_score() for row in played.rows}) > 1, "With one reply to all, a mix-up would not show."
    assert [event["on_main"] for event in played.stage.events("score")] == [True] * EPISODES
    for row in played.rows:
        assert roles(row) == ["policy"] * turns
        assert [call.tokens for call in row.get_calls()] == row.get_turn_tokens()
    assert_trained_on_the_policy_alone(played, way)


def test_an_environment_and_a_scorer_share_a_semaphore(play):
    played = play(evals.shared_semaphore)

    assert outcomes(played) == ["scored"] * ROWS
    assert played.stage.events("environment waits")
    assert played.stage.events("scorer waits")


@pytest.mark.parametrize("build", [evals.set_up_with_sync_scorer, evals.set_up_with_async_scorer])
def test_set_up_and_clean_up(play, build):
    played = play(build, ray_workers=2)

    assert outcomes(played) == ["scored"] * ROWS
    assert_set_up_and_cleaned_up_once(played)


def test_retries_and_failed_rollouts(play, way):
    played = play(evals.failing_rollouts, ray_workers=2)

    assert outcomes(played) == ["scored", "scored", "error", "error"]
    assert [len(played.stage.events(f"attempt at {number}")) / REPEATS for number in range(ROWS)] == [1, 2, 3, 1]
    assert len(played.stage.events("score")) == 2 * REPEATS
    assert "the line dropped" in played.row(2).get_unscored_cause()
    assert "no such colour" in played.row(3).get_unscored_cause()
    assert len(played.row(1).get_assistant_messages()) == 2
    assert [call.discarded for call in played.row(1).get_calls()] == [True, True, False, False]
    assert_trained_on_the_policy_alone(played, way)


def test_a_failing_scorer(play, way):
    played = play(evals.failing_scorer)

    assert outcomes(played) == ["scored", "error", "error", "invalid"]
    for number, cause in enumerate(["nothing to divide by", "nan", "unsure"], 1):
        assert cause in played.row(number).get_unscored_cause()
    assert_trained_on_the_policy_alone(played, way)


@pytest.mark.parametrize("build", [evals.slow_sync_scorer, evals.slow_async_scorer])
def test_a_slow_scorer(play, way, build):
    played = play(build)

    assert [row for row in played.rows if row.get_score() is None] == [played.row(1)]
    assert "scorer_timeout" in played.row(1).get_unscored_cause()
    assert_trained_on_the_policy_alone(played, way)


def test_a_judge(play, way):
    played = play(evals.judged)

    assert [played.row(number).get_score() for number in range(ROWS)] == [1, 0, 0, 0]
    for row in played.rows:
        assert roles(row) == ["policy", "judge"]
        assert row.execution_metadata.usage == row.get_calls()[0].usage
    assert played.experiment.summary.usage_by_role["judge"].total_tokens == 105 * EPISODES
    assert_trained_on_the_policy_alone(played, way)


def test_a_custom_processor(play, way):
    played = play(evals.custom_processor)

    assert outcomes(played) == ["scored"] * ROWS
    for row in played.rows:
        first, second = row.get_calls()
        assert (first.role, second.role, second.parent) == ("policy", "policy", 0)
        assert [*second.messages, second.reply] == row.messages
        assert row.execution_metadata.usage.total_tokens == first.usage.total_tokens + second.usage.total_tokens
    assert_trained_on_the_policy_alone(played, way)


@pytest.mark.parametrize("build", [evals.simulated_user, evals.outside_agent])
def test_a_simulated_user(play, way, build):
    played = play(build)

    assert outcomes(played) == ["scored"] * ROWS
    for row in played.rows:
        first, user, second = row.get_calls()
        assert roles(row) == ["policy", "user", "policy"]
        assert user.reply.text == row.messages[2].text == "red blue red"
        assert row.execution_metadata.usage.total_tokens == first.usage.total_tokens + second.usage.total_tokens
    assert played.experiment.summary.usage_by_role["user"].total_tokens == 33 * EPISODES
    assert_trained_on_the_policy_alone(played, way)


def test_an_empty_subclass_is_its_base(play):
    base, subclass = play(evals.base_class), play(evals.empty_subclass)

    def threads(played):
        return {(event["what"], event["on_main"]) for event in played.stage.events()}

    ways.assert_same(subclass, base)
    assert threads(subclass) == threads(base) == {("score", True), ("acleanup", False)}


@pytest.mark.parametrize(
    ("build", "stopped_by"),
    [
        (evals.refused_while_playing, "The licence has run out."),
        (evals.refused_while_scoring, "The licence has run out."),
        (evals.interrupted_while_playing, "KeyboardInterrupt"),
        (evals.interrupted_while_scoring, "KeyboardInterrupt"),
    ],
)
def test_an_abort_leaves_no_row_running(play, build, stopped_by):
    played = play(build)

    assert stopped_by in repr(played.error)
    assert played.experiment.status == "aborted"
    assert [row.get_outcome() for row in played.rows] == ["aborted"] * EPISODES
    assert_set_up_and_cleaned_up_once(played)


def test_a_sandbox(play, way):
    played = play(evals.in_a_sandbox)

    assert outcomes(played) == ["scored"] * ROWS
    assert all(row.get_final_state() == f"{row.get_question()}:{row.get_answer()}" for row in played.rows)
    assert_trained_on_the_policy_alone(played, way)
