"""The eval as the reward: failures, groups, hooks and what is stored."""

import itertools
import math
import signal
import threading
import time

import pytest

from eval_protocol import EvaluateResult, Message, evaluation_test
from eval_protocol.exceptions import ConfigurationError, FailedPreconditionError
from eval_protocol.policies._local.sequence import Sequence
from eval_protocol.rollouts import (
    BackoffConfig,
    EnvironmentRolloutProcessor,
    ExceptionHandlerConfig,
    NoOpRolloutProcessor,
    OpenEnvRolloutProcessor,
)
from eval_protocol.runner import run_evaluation
from eval_protocol.tokens import group_advantages
from eval_protocol.training import prepare_training
from eval_protocol.training._trl import _trainer as _trl
from tests.training.tiny import (
    Colours,
    colour_eval,
    episodes,
    first_batch,
    numbered_rows,
    rewards,
    stored,
    total_reward,
)


def advantages(rows):
    return [row.execution_metadata.training.advantage for row in rows]


def weights_are_finite(trainer):
    return all(weight.isfinite().all() for weight in trainer.model.parameters())


def third_fails(row):
    if row.execution_metadata.run_index == 2:
        raise RuntimeError("no verdict")
    return 1


def test_a_scorer_failure_is_none_with_a_zero_mask(trainer_for):
    setup = prepare_training(colour_eval(third_fails))
    batch = first_batch(trainer_for(setup, per_device_train_batch_size=4))
    assert setup.reward_func(prompts=[], completions=[], **batch) == [1, 1, None, 1]
    assert [any(mask) for mask in batch["env_mask"]] == [True, True, False, True]


@pytest.mark.parametrize("as_for_an_old_trl", [False, True])
def test_a_scorer_failure_gives_nobody_an_advantage_and_is_counted(trainer_for, monkeypatch, as_for_an_old_trl):
    if as_for_an_old_trl:
        monkeypatch.setattr(_trl, "leaves_out_missing_rewards", lambda: False)
    trainer = trainer_for(prepare_training(colour_eval(third_fails)), per_device_train_batch_size=4)
    trainer.train()
    experiment, rows = stored()
    assert [row.get_score() for row in rows] == [1, 1, None, 1]
    assert (advantages(rows), rewards(trainer)) == ([0, 0, 0, 0], [1])
    assert (experiment.status, experiment.summary.scored, experiment.summary.errors) == ("finished", 3, 1)
    assert "no verdict" in next(iter(experiment.summary.causes))


def test_a_failed_episode_stays_out_of_its_group_whatever_other_reward_functions_say(trainer_for):
    attempts = itertools.count()

    class Flaky(Colours):
        def step(self, reply):
            if next(attempts) == 0:
                raise ConnectionError("the game is down")
            return "", 1.0, True

    setup = prepare_training(colour_eval(environment=Flaky))
    functions = [setup.reward_func, lambda step_rewards, **kwargs: [sum(steps) for steps in step_rewards]]
    trainer = trainer_for(setup, arguments={"reward_funcs": functions})
    trainer.train()
    rows = stored()[1]
    assert sorted(row.get_outcome() for row in rows) == ["error"] + ["scored"] * 7
    assert (advantages(rows), rewards(trainer)) == ([0] * 8, [2])


def test_a_retry_starts_clean(trainer_for):
    steps = itertools.count()

    class Flaky(Colours):
        def step(self, reply):
            if next(steps) == 9:
                raise ConnectionError("once")
            return super().step(reply)

    retries = ExceptionHandlerConfig(backoff_config=BackoffConfig(base_delay=0))
    batch = first_batch(trainer_for(prepare_training(colour_eval(environment=Flaky, exception_handler_config=retries))))
    assert [sum(mask) for mask in batch["env_mask"]] == [2] * 8


def failing_in(batches, share=1.0):
    calls = itertools.count()

    def scorer(row):
        batch, place = divmod(next(calls), 8)
        if batch in batches and place < share * 8:
            raise RuntimeError("the judge is down")
        return total_reward(row)

    return scorer


@pytest.mark.parametrize(
    ("scorer", "count"), [(failing_in({0}, 0.75), "6 of the last 8"), (failing_in({2, 3}), "16 of the last 24")]
)
def test_a_run_in_which_most_fail_stops_with_the_cause(trainer_for, scorer, count):
    with pytest.raises(FailedPreconditionError, match=f"{count} episodes have no score.*the judge is down"):
        trainer_for(prepare_training(colour_eval(scorer)), max_steps=5).train()
    experiment, _ = stored()
    assert experiment.status == "aborted"
    assert "the judge is down" in experiment.failures[0]


def test_a_batch_that_fails_entirely_is_played_again(trainer_for):
    trainer = trainer_for(prepare_training(colour_eval(failing_in({2}))), max_steps=3)
    trainer.train()
    last_step = [row for row in stored()[1] if row.execution_metadata.training.step == 3]
    assert [row.get_outcome() for row in last_step] == ["error"] * 8 + ["scored"] * 8
    assert [advantage is None for advantage in advantages(last_step)] == [True] * 8 + [False] * 8
    assert weights_are_finite(trainer)


def test_a_scorer_that_sets_an_alarm_gives_the_same_score_as_in_an_evaluation(trainer_for, word_model):
    def alarmed(row):
        def ring(*_):
            raise TimeoutError

        previous = signal.signal(signal.SIGALRM, ring)
        signal.setitimer(signal.ITIMER_REAL, 0.005)
        try:
            time.sleep(5)
        except TimeoutError:
            return 0.75
        finally:
            signal.signal(signal.SIGALRM, previous)

    function = colour_eval(
        alarmed,
        input_rows=[numbered_rows(2)],
        completion_params=[{"model": f"hf/{word_model}", "max_tokens": 1}],
        scorer_timeout=30,
    )
    assert run_evaluation(function)[0].summary.score == 0.75
    assert first_batch(trainer_for(prepare_training(function)))["eval_score"] == [0.75] * 8


@pytest.mark.parametrize("mode", ["groupwise", "question"])
def test_a_scorer_of_groups_gets_the_generations_of_one_prompt(trainer_for, mode):
    groups = []

    async def rank(rows):
        groups.append([row.input_metadata.row_id for row in rows])
        for row in rows:
            row.evaluation_result = EvaluateResult(score=row.execution_metadata.run_index)
        return rows[::-1]

    function = colour_eval(rank, mode=mode, completion_params=[{"model": "a"}, {"model": "b"}])
    batch = first_batch(trainer_for(prepare_training(function), shuffle_dataset=False))
    assert groups == [["0"] * 4, ["1"] * 4]
    assert batch["eval_score"] == [0, 1, 2, 3] * 2


def test_rollouts_are_stored_with_step_group_and_the_advantage_that_was_trained_on(trainer_for):
    setup = prepare_training(colour_eval(lambda row: sum(row.get_turn_tokens()[0].completion_ids)))
    trainer = trainer_for(setup, max_steps=2, gradient_accumulation_steps=2, steps_per_generation=1)
    used, compute_loss = [], trainer.compute_loss
    trainer.compute_loss = lambda model, inputs, **kwargs: (
        used.extend(zip(inputs["completion_ids"][:, 0].tolist(), inputs["advantages"].tolist(), strict=True))
        or compute_loss(model, inputs, **kwargs)
    )
    trainer.train()
    experiment, rows = stored()
    training = [row.execution_metadata.training for row in rows]
    assert (experiment.experiment_id, experiment.status, experiment.total) == (setup.experiment_id, "finished", 32)
    assert [one.step for one in training] == [1] * 16 + [2] * 16
    groups = [list(members) for _, members in itertools.groupby(rows, lambda r: r.execution_metadata.training.group_id)]
    assert [(len(group), len({row.input_metadata.row_id for row in group})) for group in groups] == [(4, 1)] * 8
    assert sorted(zip([row.get_score() for row in rows], advantages(rows), strict=True)) == sorted(used)
    ours = group_advantages([row.get_score() for row in rows], [one.group_id for one in training])
    assert advantages(rows) == pytest.approx(ours, abs=1e-4)
    assert any(ours)


def test_the_trainers_own_evaluations_are_stored_apart(trainer_for):
    setup = prepare_training(colour_eval())
    arguments = {"eval_dataset": setup.dataset.select(range(4))}
    trainer_for(setup, arguments=arguments, eval_strategy="steps", eval_steps=1, num_generations_eval=2).train()
    (training, trained), (evaluation, evaluated) = stored(), stored("eval")
    assert (training.status, len(trained), evaluation.status, evaluation.num_runs) == ("finished", 8, "finished", 2)
    assert sorted(row.input_metadata.row_id for row in evaluated) == list("00112233")


def test_hooks_get_the_real_rows_on_the_trainers_thread(trainer_for):
    events = []

    def before_collection(rows):
        events.append(("before", len(rows), threading.current_thread()))
        for row in rows:
            row.input_metadata.dataset_info["reset"]["turns"] = 3

    async def after_rollout(row):
        events.append(("rollout", row.get_steps(), threading.current_thread()))
        row.evaluation_result.score += 10

    def after_step(rows):
        events.append(("step", sum(map(math.isfinite, advantages(rows))), threading.current_thread()))

    hooks = {"before_collection": before_collection, "after_rollout": after_rollout, "after_step": after_step}
    trainer = trainer_for(prepare_training(colour_eval(), **hooks), max_steps=2)
    trainer.train()
    here = threading.current_thread()
    assert events == [("before", 8, here), *[("rollout", 3, here)] * 8, ("step", 8, here)] * 2
    assert min(rewards(trainer)) >= 10


def test_the_processor_is_set_up_and_cleaned_up_once_a_run(trainer_for):
    calls = []

    class Counted(EnvironmentRolloutProcessor):
        def setup(self):
            calls.append("setup")

        async def acleanup(self):
            calls.append("acleanup")

        def cleanup(self):
            calls.append("cleanup")

    setup = prepare_training(colour_eval(rollout_processor=Counted(Colours)))
    trainer_for(setup, arguments={"callbacks": []}, max_steps=2).train()
    assert calls == ["setup", "acleanup", "cleanup"]


@pytest.mark.parametrize("loss_type", ["grpo", "dapo", "dr_grpo"])
def test_each_loss_moves_the_weights(trainer_for, loss_type):
    setup = prepare_training(colour_eval(lambda row: row.execution_metadata.run_index))
    trainer = trainer_for(setup, loss_type=loss_type)
    before = trainer.model.lm_head.weight.clone()
    trainer.train()
    assert weights_are_finite(trainer)
    assert not trainer.model.lm_head.weight.equal(before)


def test_fixtures_kwargs_and_the_case_reach_the_scorer(trainer_for):
    function = colour_eval(lambda row, base, bonus: base + bonus, evaluation_test_kwargs=[{"bonus": 1}, {"bonus": 2}])
    with pytest.raises(ConfigurationError, match=r"2 test cases.*case=N"):
        prepare_training(function, fixtures={"base": 10})
    with pytest.raises(ConfigurationError, match="needs the fixture 'base'"):
        prepare_training(function, case=1)
    setup = prepare_training(function, case=1, fixtures={"base": 10})
    assert {episode.eval_score for episode in episodes(first_batch(trainer_for(setup)))} == {12}


@pytest.mark.parametrize(
    ("function", "arguments", "reason"),
    [
        (colour_eval(lambda rows: rows, mode="all"), {}, 'mode="all"'),
        (colour_eval(rollout_processor=NoOpRolloutProcessor()), {}, "NoOpRolloutProcessor does not get its replies"),
        (
            colour_eval(rollout_processor=OpenEnvRolloutProcessor(Colours, policy_factory=dict)),
            {},
            "without a policy_factory of its own",
        ),
        (colour_eval(), {"max_unscored": 1}, "max_unscored is 1"),
        (total_reward, {}, "not decorated"),
    ],
)
def test_what_cannot_be_trained_on_is_refused_at_once(function, arguments, reason):
    with pytest.raises(ConfigurationError, match=reason):
        prepare_training(function, **arguments)


@pytest.mark.parametrize(
    ("params", "changes", "reason"),
    [
        ({"best_of": 4}, {}, "completion_params has best_of"),
        ({}, {"generation_kwargs": {"num_beams": 2}}, "generation_kwargs has num_beams"),
        ({"chat_template_kwargs": {"role": 1}}, {"chat_template_kwargs": {"role": 2}}, "set role in chat_template"),
    ],
)
def test_a_setting_that_cannot_be_honoured_is_named(trainer_for, params, changes, reason):
    with pytest.raises(ConfigurationError, match=reason):
        first_batch(trainer_for(prepare_training(colour_eval(completion_params=[params])), **changes))


def test_a_trainer_that_would_ignore_the_mask_or_the_groups_is_refused(trainer_for):
    trainer = trainer_for(prepare_training(colour_eval()))
    trainer.tools = [total_reward]
    with pytest.raises(ConfigurationError, match="ignores a rollout function's mask"):
        first_batch(trainer)
    trainer.tools, trainer._get_train_sampler = [], lambda *dataset: range(8)
    with pytest.raises(ConfigurationError, match="4 times in a row"):
        trainer.train()


def test_prompts_must_be_the_evals_own(trainer_for):
    function = evaluation_test(input_messages=[[[Message(role="user", content=word)] for word in ("red", "blue")]])
    setup = prepare_training(function(total_reward))
    edited = setup.dataset.map(lambda row: {"prompt": [row["prompt"][0] | {"content": "up"}]})
    for dataset, reason in ((edited, "was changed"), (prepare_training(colour_eval()).dataset, "not from the dataset")):
        with pytest.raises(ConfigurationError, match=reason):
            first_batch(trainer_for(setup, arguments={"train_dataset": dataset}))


def test_an_old_trl_is_refused_by_name(monkeypatch):
    monkeypatch.setattr(_trl.importlib.metadata, "version", lambda name: "0.25.1")
    with pytest.raises(ConfigurationError, match=r"TRL 0\.25\.1 .*trl>=0\.29\.1"):
        prepare_training(colour_eval())


def test_a_second_evals_reward_function_does_not_pass_on_the_firsts_scores(trainer_for):
    first, second = prepare_training(colour_eval()), prepare_training(colour_eval(lambda row: 1))
    with pytest.raises(ConfigurationError, match=r"scorers\.weighted"):
        trainer_for(first, arguments={"reward_funcs": [first.reward_func, second.reward_func]}).train()


def test_an_error_in_sampling_one_turn_fails_only_its_episode(trainer_for, monkeypatch):
    accept, calls = Sequence.accept, itertools.count()

    def fail_once(sequence, *token):
        if next(calls) == 3:
            sequence.error = FailedPreconditionError("The constraint could not be kept.")
        else:
            accept(sequence, *token)

    monkeypatch.setattr(Sequence, "accept", fail_once)
    assert first_batch(trainer_for(prepare_training(colour_eval())))["eval_score"].count(None) == 1
