"""The reward function without the rollout function, as RLOOTrainer uses it."""

import pytest
from trl import RLOOConfig, RLOOTrainer

from eval_protocol import EvaluationRow, Message, evaluation_test
from eval_protocol.exceptions import ConfigurationError
from eval_protocol.training import prepare_training
from eval_protocol.training._trl import _reward_function
from tests.training.tiny import ANSWERS, colour_eval, rewards, settings, stored

ROWS = [
    EvaluationRow(messages=[Message(role="user", content=colour), Message(role="assistant")], ground_truth=answer)
    for colour, answer in ANSWERS.items()
]


def right_word(row):
    return row.get_answer() == row.ground_truth


def colour_question(scorer=right_word, **params):
    return evaluation_test(input_rows=[ROWS], completion_params=[{"system_prompt": "up", **params}])(scorer)


def reward_of(setup, replies):
    prompts = [setup.dataset[0]["prompt"]] * len(replies)
    return setup.reward_func(prompts=prompts, completions=[[{"role": "assistant", "content": r}] for r in replies])


def test_rloo_learns_from_an_eval_and_its_rollouts_are_stored(word_model, tmp_path):
    setup = prepare_training(colour_question())
    changes = {"max_steps": 15, "max_completion_length": 1, "num_generations": 16, "per_device_train_batch_size": 32}
    config = RLOOConfig(**settings(tmp_path, beta=0.0, learning_rate=1e-3, **changes))
    trainer = RLOOTrainer(word_model, setup.reward_func, config, setup.dataset)
    trainer.train()
    assert rewards(trainer)[0] < 0.5 < 0.8 < rewards(trainer)[-1]
    experiment, rows = stored()
    assert (experiment.status, len(rows), experiment.model) == ("finished", 15 * 32, f"hf/{word_model}")
    assert [message.role for message in rows[0].messages] == ["system", "user", "assistant"]
    assert [message["role"] for message in setup.dataset[0]["prompt"]] == ["system", "user"]
    for start in range(0, len(rows), 16):
        scores = [row.get_score() for row in rows[start : start + 16]]
        left_one_out = [score - (sum(scores) - score) / 15 for score in scores]
        used = [row.execution_metadata.training.advantage for row in rows[start : start + 16]]
        assert used == pytest.approx(left_one_out, abs=1e-5)
    assert rows[-1].is_truncated()


def test_the_scorer_sees_the_answer_without_the_thinking():
    assert reward_of(prepare_training(colour_question()), ["<think>right?</think>left", "right"]) == [1, 0]


@pytest.mark.parametrize(("trl_knows_none", "given"), [(True, None), (False, 3)])
def test_a_failure_is_none_or_else_its_groups_mean(monkeypatch, trl_knows_none, given):
    monkeypatch.setattr(_reward_function, "leaves_out_missing_rewards", lambda: trl_knows_none)
    setup = prepare_training(colour_question(lambda row: int(row.get_answer())))
    assert reward_of(setup, ["2", "4", "many"]) == [2, 4, given]
    assert [row.get_score() for row in stored()[1]] == [2, 4, None]


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (colour_eval(), "cannot play by itself"),
        (colour_question(stop="."), "stop in completion_params"),
        (colour_question(extra_body={"stop": ["."]}), "stop in completion_params"),
        (evaluation_test(input_rows=[[ROWS[0].model_copy(update={"tools": [{}]})]])(right_word), "has tools"),
    ],
)
def test_an_eval_that_needs_the_rollout_function_says_so(function, reason):
    with pytest.raises(ConfigurationError, match=f"{reason}.*rollout_func too"):
        reward_of(prepare_training(function), ["left"])


@pytest.mark.parametrize(
    ("params", "reason", "remedy"),
    [
        ({"max_tokens": 2}, "Set max_completion_length=2", {"max_completion_length": 2}),
        ({"chat_template_kwargs": {"a": 1}}, "Set chat_template_kwargs", {"chat_template_kwargs": {"a": 1}}),
        ({"bogus": 1}, "has bogus", None),
    ],
)
def test_a_parameter_that_the_trainer_does_not_follow_is_named(word_model, tmp_path, params, reason, remedy):
    def train(**changes):
        setup = prepare_training(colour_question(**params))
        config = RLOOConfig(**settings(tmp_path, beta=0.0, **{"max_completion_length": 3} | changes))
        RLOOTrainer(word_model, setup.reward_func, config, setup.dataset).train()

    with pytest.raises(ConfigurationError, match=reason):
        train()
    if remedy:
        train(**remedy)
        assert remedy.get("chat_template_kwargs") == stored()[0].completion_params.get("chat_template_kwargs")


def test_where_the_trainer_cannot_be_seen_template_settings_are_warned_of():
    with pytest.warns(UserWarning, match="Set chat_template_kwargs"):
        reward_of(prepare_training(colour_question(chat_template_kwargs={"a": 1})), ["left"])


def test_a_row_with_a_part_that_a_trainer_cannot_show_is_refused_by_name():
    heard = Message(role="user", content=[{"text": "What is this?"}, {"type": "input_audio", "input_audio": {}}])
    evaluation = evaluation_test(input_messages=[[[heard]]], completion_params=[{}])(right_word)
    with pytest.raises(ConfigurationError, match="input_audio"):
        prepare_training(evaluation)
