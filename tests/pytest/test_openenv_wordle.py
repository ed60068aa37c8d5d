"""Evals on TextArena's Wordle, served by examples/wordle."""

import re
import sys
from pathlib import Path

import pytest

from eval_protocol import OpenEnvRolloutProcessor, run_evaluation, scorers
from eval_protocol.tokens import row_to_samples
from tests.environments import solvers
from tests.environments.support import load_example, replies, steps
from tests.support.openenv_server import serve_command
from tests.support.side_envs import ROOT

pytestmark = pytest.mark.real

EXAMPLE = load_example("wordle/test_wordle.py")
DATASET = Path(__file__).parent / "data/wordle.jsonl"


@pytest.fixture(scope="module")
def wordle():
    with serve_command([sys.executable, ROOT / "examples/wordle/server.py", "{port}"]) as url:
        yield url


def play(url, params, **overrides):
    settings = {"rollout_processor": OpenEnvRolloutProcessor(env_base_url=url), "input_dataset": [DATASET], **overrides}
    (result,) = run_evaluation(EXAMPLE["test_wordle"], completion_params=[params], **settings)
    return result


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_solver_wins_every_game_and_repeats_play_the_same_word(wordle, model_server):
    model_server.script = solvers.wordle
    result = play(wordle, model_server.params(), num_runs=2)

    assert (result.summary.scored, result.summary.score, result.summary.metrics["won"].mean) == (8, 1, 1)
    winning = {(row.input_metadata.row_id, row.get_answer()) for row in result.rows()}
    assert len(winning) == len({word for _, word in winning}) == 4
    assert ("named", "[sheep]") in winning


def test_a_lost_game_with_reward_is_not_a_win(wordle, model_server):
    model_server.script = replies("[crane]", "[moist]", "[build]", "[jumpy]", "[vexed]", "[sleet]")
    (row,) = play(wordle, model_server.params(), filtered_row_ids=["named"]).rows()

    assert (row.get_total_reward(), row.get_terminated(), row.is_truncated()) == (0.6, True, False)
    assert row.evaluation_result.metrics["won"].score == scorers.environment_win(row).score == 0
    assert "The secret word was: **sheep**" in row.execution_metadata.extra["last_observation"]["text"]


def assert_smollm2_played(url, params):
    free = play(url, params, max_dataset_rows=2)
    assert (free.summary.scored, free.summary.errors) == (2, 0)

    constrained = OpenEnvRolloutProcessor(env_base_url=url, action_format=EXAMPLE["GUESS"], constrain=True)
    rows = list(play(url, params, rollout_processor=constrained).rows())
    guesses = [message.text for row in rows for message in row.get_assistant_messages()]
    assert len(guesses) >= 8
    assert [guess for guess in guesses if not re.fullmatch(r"\[[a-z]{5}\]", guess)] == []
    assert [step["action"]["message"] for row in rows for step in steps(row)] == guesses
    for row in rows:
        assert row.get_terminated()
        assert (
            sum(sum(sample.loss_mask) for sample in row_to_samples(row))
            == row.execution_metadata.usage.completion_tokens
        )


def test_smollm2_plays_in_process(wordle):
    assert_smollm2_played(
        wordle, {"model": "hf/HuggingFaceTB/SmolLM2-135M-Instruct", "temperature": 0.8, "max_tokens": 12}
    )


def test_smollm2_plays_on_vllm(wordle, vllm_server):
    assert_smollm2_played(wordle, vllm_server.params(temperature=0.8, max_tokens=12))
