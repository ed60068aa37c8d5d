"""Sampling through the vLLM that TRL manages. The real engine is in test_real.py."""

import pytest

from eval_protocol import Message, evaluation_test
from eval_protocol.actions import Constraint
from eval_protocol.exceptions import ConfigurationError, FailedPreconditionError
from eval_protocol.rollouts import SingleTurnRolloutProcessor
from eval_protocol.training import prepare_training
from tests.training.server_mode import LocalClient, stand_in_for_the_server
from tests.training.tiny import colour_eval, first_batch, numbered_rows, stored

QUESTIONS = [[[Message(role="user", content=word)] for word in ("red", "blue")]]


@pytest.fixture
def server_mode(monkeypatch):
    return stand_in_for_the_server(monkeypatch)


def test_trl_finds_our_logprobs_equal_to_its_own(trainer_for, server_mode):
    setup = prepare_training(colour_eval(completion_params=[{}], input_rows=[numbered_rows(2, turns=9)]))
    trainer = trainer_for(setup, temperature=0.7, max_completion_length=30, **server_mode)
    trainer.train()
    assert trainer.state.log_history[0]["sampling/sampling_logp_difference/max"] < 1e-3
    vllm = trainer.vllm_generation
    assert (len(vllm.vllm_client.calls[0].prompts), vllm.max_completion_length) == (8, 30)


def test_a_turn_is_cut_to_its_own_room_when_the_call_had_more(trainer_for, server_mode, script_replies):
    script_replies(lambda prompt: "up " * 20 if prompt.count("user") > 2 else "up " * prompt.count("down"))
    rows = numbered_rows(2)
    for row, opening in zip(rows, ("down", "down down down down"), strict=True):
        row.messages = [Message(role="user", content=opening)]
    setup = prepare_training(colour_eval(completion_params=[{}], input_rows=[rows]))
    batch = first_batch(trainer_for(setup, max_completion_length=12, **server_mode))
    assert set(map(len, batch["completion_ids"])) == set(map(len, batch["logprobs"])) == {12}
    assert {row.execution_metadata.finish_reason for row in stored()[1]} == {"length"}


def test_a_constraint_needs_the_importance_correction_off(trainer_for, byte_model, server_mode):
    processor = SingleTurnRolloutProcessor(constraint=Constraint(regex="yes|no"))
    function = evaluation_test(input_messages=QUESTIONS, rollout_processor=processor)(lambda row: 1)
    with pytest.raises(ConfigurationError, match="vllm_importance_sampling_correction=False"):
        first_batch(trainer_for(prepare_training(function), byte_model, **server_mode))
    setup = prepare_training(function)
    trainer = trainer_for(setup, byte_model, vllm_importance_sampling_correction=False, **server_mode)
    first_batch(trainer)
    assert {row.get_answer() for row in stored()[1]} <= {"yes", "no"}
    assert "structured_outputs" not in trainer.vllm_generation.generation_kwargs


def test_a_stop_string_ends_the_turn(trainer_for, server_mode, script_replies):
    script_replies(lambda prompt: "left up down")
    function = evaluation_test(input_messages=QUESTIONS)(lambda row: 1)
    with pytest.warns(UserWarning, match="importance correction is biased"):
        first_batch(trainer_for(prepare_training(function), generation_kwargs={"stop": "up"}, top_k=9, **server_mode))
    assert {(row.get_answer(), row.is_truncated()) for row in stored()[1]} == {("left ", False)}


def test_a_missing_logprob_fails_the_episode(trainer_for, server_mode, monkeypatch):
    generate = LocalClient.generate
    monkeypatch.setattr(LocalClient, "generate", lambda *a, **k: generate(*a, **k) | {"logprobs": [[[None]]] * 8})
    with pytest.raises(FailedPreconditionError, match="logprob that is not a finite number"):
        first_batch(trainer_for(prepare_training(colour_eval()), **server_mode))


def test_only_one_place_to_sample_can_be_named(trainer_for, server_mode):
    with pytest.raises(ConfigurationError, match="Keep one"):
        first_batch(trainer_for(prepare_training(colour_eval(), vllm_base_url="http://127.0.0.1:1"), **server_mode))
