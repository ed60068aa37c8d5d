"""The rollout functions for OpenEnv, with a real server and a real GRPOTrainer."""

from statistics import fmean

import pytest
from datasets import Dataset

from eval_protocol.exceptions import ConfigurationError
from eval_protocol.pytest.integrations.openenv_trl import create_openenv_rollout_func
from eval_protocol.pytest.integrations.openenv_trl_vllm import create_openenv_vllm_rollout_func
from eval_protocol.rollouts import OpenEnvRolloutProcessor
from tests.support.openenv_server import serve
from tests.training.colour_server import colour_app
from tests.training.learn import learn
from tests.training.tiny import Colours, episodes, first_batch, grpo, rewards, stored

EVAL_FILE = """
from eval_protocol import evaluation_test, create_rows_from_indices
from eval_protocol.rollouts import OpenEnvRolloutProcessor

@evaluation_test(
    input_rows=[create_rows_from_indices(1)],
    completion_params=[{{"model": "openai/gpt-4o", "temperature": 0, "max_tokens": 1, "system_prompt": "up"}}],
    rollout_processor=OpenEnvRolloutProcessor(env_base_url={url!r}, action_parser=lambda text: {{"message": text}}),
)
def test_colours(row):
    return 10 + row.get_total_reward()
"""
SUBCLASS_FILE = """
from eval_protocol import OpenEnvRolloutProcessor, evaluation_test, create_rows_from_indices

class WithBonus(OpenEnvRolloutProcessor):
    def __init__(self, bonus):
        super().__init__(env_base_url={url!r}, action_parser=lambda text: {{"message": text}})
        self.bonus = bonus

    async def rollout(self, row, config):
        row.ground_truth = self.bonus
        return await super().rollout(row, config)

@evaluation_test(
    input_rows=[create_rows_from_indices(1)],
    completion_params=[{{"max_tokens": 1}}],
    rollout_processor=WithBonus(7),
    steps=1,
)
def test_colours(row):
    return row.ground_truth
"""


@pytest.fixture
def play(word_model, tmp_path):
    """Trains one step with a rollout function, and returns what reached the reward function."""

    def run(rollout_func, prompts=("up", "down"), columns=None, **changes):
        seen = []

        def reward(eval_score, step_rewards, **kwargs):
            seen.extend(zip(eval_score, step_rewards, strict=True))
            return eval_score

        dataset = Dataset.from_dict({"prompt": list(prompts), **(columns or {})})
        arguments = {"train_dataset": dataset, "rollout_func": rollout_func, "reward_funcs": reward}
        grpo(word_model, tmp_path, arguments, **changes).train()
        return seen

    return run


def message(text):
    return {"message": text}


@pytest.mark.real
def test_a_tiny_model_learns_two_turns_from_chance(colour_url, tmp_path):
    curve = rewards(learn(tmp_path, {"env_base_url": colour_url}))
    assert curve[0] < 0.3
    assert fmean(curve[-5:]) > 0.9


def test_a_group_shares_its_task_and_tasks_vary_with_the_prompt_and_the_step(play):
    seeds = []
    with serve(colour_app(seeds=seeds)) as url:
        chat = [[{"role": "user", "content": word}] for word in ("up", "down")]
        play(create_openenv_rollout_func(None, None, message, max_steps=1, env_base_url=url), chat, max_steps=2)
    assert sorted(map(seeds.count, set(seeds))) == [4, 4, 4, 4 + 3], "one episode is replayed, to check the seed"
    assert {(row.messages[0].text, row.get_steps()) for row in stored()[1]} == {("up", 1), ("down", 1)}


def test_a_reset_column_is_honoured_or_refused_by_name(play):
    seeds, resets = [], [{"seed": 7, "turns": 1}, {"turns": 3}]
    with serve(colour_app(seeds=seeds)) as url:
        rollout_func = create_openenv_rollout_func(env_base_url=url, completion_params={"max_tokens": 1})
        play(rollout_func, columns={"reset": resets})
        assert {(row.get_question(), row.get_steps()) for row in stored()[1]} == {("up", 1), ("down", 3)}
        assert (7 in seeds, len(set(seeds))) == (True, 2)
        with pytest.raises(ConfigurationError, match=r"reset column differs.*prepare_training"):
            play(rollout_func, prompts=("up", "up"), columns={"reset": resets})


def test_more_episodes_than_the_server_has_sessions_all_finish(play):
    app = colour_app(sessions=2)
    with serve(app) as url:
        seen = play(
            create_openenv_rollout_func(None, None, message, env_base_url=url, completion_params={"max_tokens": 1})
        )
    assert [(score, len(steps)) for score, steps in seen] == [(sum(steps), 2) for _, steps in seen]
    assert (len(seen), app.state.sessions.most) == (8, 2)


def test_the_environment_can_come_from_a_factory_and_a_processor_class(play, colour_url):
    from openenv.core import GenericEnvClient

    played, steps = [], []

    class Noting(OpenEnvRolloutProcessor):
        async def rollout(self, row, config):
            played.append(self.max_episode_seconds)
            return await super().rollout(row, config)

    rollout_func = create_openenv_rollout_func(
        lambda: GenericEnvClient(base_url=colour_url),
        lambda observation, step, history: "red",
        message,
        completion_params={"max_tokens": 1, "temperature": 1.0},
        concurrency=2,
        processor_cls=Noting,
        processor_kwargs={"max_episode_seconds": 60},
        after_step=steps.append,
    )
    assert [len(step_rewards) for _, step_rewards in play(rollout_func)] == [2] * 8
    assert (played, len(steps[0])) == ([60] * 8, 8)


@pytest.mark.parametrize("prompt_builder", [None, lambda observation, step, history: "down"])
def test_env_path_supplies_the_environment_and_the_score(play, colour_url, tmp_path, prompt_builder):
    file = tmp_path / "colour_eval.py"
    file.write_text(EVAL_FILE.format(url=colour_url))
    seen = play(create_openenv_rollout_func(None, prompt_builder, None, env_path=file))
    assert [score for score, _ in seen] == [10 + sum(steps) for _, steps in seen]
    experiment, rows = stored()
    assert (experiment.name, rows[0].messages[0].text[:2]) == ("test_colours", "up")
    assert (rows[0].messages[2].text == "down") is bool(prompt_builder)


def test_env_path_needs_an_eval():
    with pytest.raises(ConfigurationError, match="no @evaluation_test function"):
        create_openenv_vllm_rollout_func(env_path="json")


def test_env_path_keeps_the_evals_subclass_and_steps_beside_other_settings(play, colour_url, tmp_path):
    file = tmp_path / "subclass_eval.py"
    file.write_text(SUBCLASS_FILE.format(url=colour_url))
    seen = play(create_openenv_rollout_func(env_path=file, request_timeout_s=60))
    assert {(score, len(steps)) for score, steps in seen} == {(7, 1)}
    with pytest.raises(ConfigurationError, match=r"does not take bonus.*processor_cls"):
        create_openenv_rollout_func(env_path=file, bonus=1)


def test_each_of_the_trainers_evaluations_plays_the_same_tasks(word_model, tmp_path):
    seeds = {"up": set(), "down": set()}

    def note(row):
        seeds[row.messages[0].text].add(row.execution_metadata.extra["reset"]["seed"])

    arguments = {
        "rollout_func": create_openenv_rollout_func(
            Colours, None, str, word_model, 1, completion_params={"max_tokens": 1}, after_rollout=note
        ),
        "reward_funcs": lambda eval_score, **kwargs: eval_score,
        "train_dataset": Dataset.from_dict({"prompt": ["up"] * 2}),
        "eval_dataset": Dataset.from_dict({"prompt": ["down"]}),
    }
    grpo(word_model, tmp_path, arguments, max_steps=2, eval_strategy="steps", per_device_eval_batch_size=4).train()
    assert (len(seeds["up"]), len(seeds["down"])) == (2, 1)


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ({"model": "gpt-4o-mini"}, "learns from its own policy's samples"),
        ({"completion_params": {"model": "fireworks_ai/x"}}, "learns from its own policy's samples"),
        ({"model": "hf/another/model"}, "not the model in training"),
        ({"completion_params": {"temperature": 0.2}}, "set temperature in GRPOConfig"),
    ],
)
def test_what_contradicts_the_trainer_is_refused(play, colour_url, arguments, reason):
    with pytest.raises(ConfigurationError, match=reason):
        play(create_openenv_rollout_func(None, None, message, env_base_url=colour_url, **arguments))


def test_it_can_be_called_by_hand_with_any_prompts(word_model, tmp_path, colour_url):
    rollout_func = create_openenv_rollout_func(None, None, message, f"hf/{word_model}", 1, env_base_url=colour_url)
    dataset = Dataset.from_dict({"prompt": ["", "up"]})
    trainer = grpo(word_model, tmp_path, {"train_dataset": dataset, "rollout_func": rollout_func, "reward_funcs": len})
    assert len(episodes(first_batch(trainer))) == 8
    batch = episodes(rollout_func(["left", "right", "up"], trainer))
    assert [trainer.processing_class.decode(one.prompt_ids).split("user ")[1].split()[0] for one in batch] == [
        *("left", "right", "up")
    ]
