"""A mix of evals, dynamic sampling, a curriculum, validation and a budget, with a plain GRPOTrainer."""

import itertools
from collections import Counter
from statistics import fmean

import pytest
from safetensors.torch import load_file

from eval_protocol import EvaluateResult, EvaluationRow, InputMetadata, Message, MetricResult, evaluation_test
from eval_protocol.dataset_logger import logger_for
from eval_protocol.exceptions import ConfigurationError, FailedPreconditionError, ResourceExhaustedError
from eval_protocol.policies import create_policy
from eval_protocol.rollouts import EnvironmentRolloutProcessor, SingleTurnRolloutProcessor
from eval_protocol.runner import run_evaluation
from eval_protocol.training import prepare_training, sft_dataset
from eval_protocol.training._rows import interleave, split_together
from tests.training.tiny import Colours, colour_eval, numbered_rows, stored


def asked(texts):
    return [
        EvaluationRow(messages=[Message(role="user", content=text)], input_metadata=InputMetadata(row_id=str(number)))
        for number, text in enumerate(texts)
    ]


def single_turn(scorer, count=8, **changes):
    rows = asked("up " * (number + 1) for number in range(count))
    return evaluation_test(input_rows=[rows], completion_params=[{"model": "any", "max_tokens": 1}], **changes)(scorer)


def place(row):
    return row.execution_metadata.run_index


def ten_times(row):
    return 10 * place(row)


def varies_on_every_fourth(row):
    return place(row) * (int(row.input_metadata.row_id) % 4 == 0)


def runs():
    logger_for().flush()
    store = logger_for().store
    return [(run, list(store.iter_rows(run.experiment_id))) for run in store.list_experiments()]


def groups_of(rows):
    return [list(group) for _, group in itertools.groupby(rows, lambda row: row.execution_metadata.training.group_id)]


def logged(trainer, key):
    return {entry["step"]: entry[key] for entry in trainer.state.log_history if key in entry}


def test_each_eval_of_a_mix_plays_and_scores_its_own_rows_and_has_its_own_curve(trainer_for):
    setup = prepare_training({colour_eval(place, input_rows=[numbered_rows(2)]): 3, single_turn(ten_times, 4): 1})
    assert Counter(setup.dataset["eval"]) == {"place": 12, "ten_times": 4}
    trainer = trainer_for(setup, per_device_train_batch_size=16, max_steps=2, shuffle_dataset=False)
    trainer.train()
    found = {run.name: (run, rows) for run, rows in runs()}
    assert len({run.invocation_id for run, _ in found.values()}) == 1
    for name, count, turns, scale in (("place", 24, 2, 1), ("ten_times", 8, 1, 10)):
        run, rows = found[name]
        assert (run.kind, run.status, len(rows)) == ("training", "finished", count)
        assert logged(trainer, f"evals/{name}/reward") == {1: 1.5 * scale, 2: 1.5 * scale}
        assert logged(trainer, f"evals/{name}/turns") == {1: turns, 2: turns}
        advantages = [row.execution_metadata.training.advantage for row in rows]
        assert advantages == pytest.approx([-1.162, -0.387, 0.387, 1.162] * (count // 4), abs=1e-3)


def test_a_mix_has_every_row_and_its_weights_in_every_stretch():
    places = interleave([100, 3], [1, 4])
    assert set(places) == set(range(103))
    assert {sum(place < 100 for place in places[start : start + 5]) for start in range(0, 500, 5)} == {1}
    with pytest.raises(ConfigurationError, match="more weight"):
        interleave([100_000, 3], [1, 1000])


def test_what_one_eval_holds_out_no_other_trains_on():
    texts = [f"question {number}" for number in range(40)]
    evals = [(asked(texts[:20]), SingleTurnRolloutProcessor()), (asked(texts[::-1]), SingleTurnRolloutProcessor())]
    splits = split_together(evals, 0.25, "--holdout")
    train, held = (
        {rows[place].messages[0].text for (rows, _), split in zip(evals, splits, strict=True) for place in split[side]}
        for side in (0, 1)
    )
    assert (train & held, len(train | held)) == (set(), 40)
    assert splits[1].held == split_together(evals[1:], 0.25, "--holdout")[0].held


def test_a_small_eval_that_always_fails_stops_the_mix_by_name(trainer_for):
    def broken(row):
        raise KeyError("verdict")

    setup = prepare_training({colour_eval(place): 3, single_turn(broken): 1})
    with pytest.raises(FailedPreconditionError, match="Training on broken stopped, since 12 of the last 12"):
        trainer_for(setup, per_device_train_batch_size=16, max_steps=9, shuffle_dataset=False).train()


def test_groups_without_variance_are_replaced_and_stay_in_the_store(trainer_for):
    seen = []

    def other_reward(prompts, row_id, rollout_id, **_):
        seen.extend(zip(rollout_id, row_id, (prompt[0]["content"] for prompt in prompts), strict=True))
        return [0.0] * len(prompts)

    setup = prepare_training(single_turn(varies_on_every_fourth, 16), dynamic_sampling=20)
    kept = setup.dataset.filter(lambda record: record["row_id"] not in ("0", "1"))
    arguments = {"train_dataset": kept, "reward_funcs": [setup.reward_func, other_reward]}
    trainer = trainer_for(setup, arguments=arguments, max_steps=2, shuffle_dataset=False)
    used, compute_loss = [], trainer.compute_loss
    trainer.compute_loss = lambda model, inputs, **kwargs: (
        used.extend(inputs["prompt_mask"].sum(1).tolist()) or compute_loss(model, inputs, **kwargs)
    )
    trainer.train()
    rows = stored()[1]
    trained = [row for row in rows if not row.execution_metadata.training.replaced]
    replaced = [row.execution_metadata.training for row in rows if row not in trained]
    assert {row.input_metadata.row_id for row in trained} <= {"4", "8", "12"}
    assert not {row.input_metadata.row_id for row in rows} & {"0", "1"}
    assert (len(trained), {(one.advantage, one.tokens_in_loss) for one in replaced}) == (16, {(None, 0)})
    assert all((row.execution_metadata.training.advantage > 0) == (place(row) > 1) for row in trained)
    assert sorted(used) == sorted(len(row.get_turn_tokens()[0].prompt_ids) for row in trained)
    own = [(row.execution_metadata.rollout_id, row.input_metadata.row_id, row.messages[0].text) for row in trained]
    assert sorted(seen) == sorted(own)
    first = [row for row in rows if row.execution_metadata.training.step == 1]
    assert logged(trainer, "evals/varies_on_every_fourth/reward")[1] == fmean(row.get_score() for row in first) < 1.5
    assert logged(trainer, "frac_reward_zero_std") == {1: 0, 2: 0}


def test_replacing_ends_at_its_bound_and_keeps_a_groups_eval(trainer_for):
    def flat(row):
        return 1

    setup = prepare_training([colour_eval(place), single_turn(flat)], dynamic_sampling=3)
    trainer_for(setup, shuffle_dataset=False).train()
    found = {run.name: groups_of(rows) for run, rows in runs()}
    assert [group[0].execution_metadata.training.replaced for group in found["flat"]] == [True, True, True, False]
    assert (len({group[0].input_metadata.row_id for group in found["flat"]}), len(found["place"])) == (4, 1)


def test_a_curriculum_chooses_the_rows_and_is_brought_back_with_a_checkpoint(trainer_for, tmp_path):
    calls = []

    async def unseen_in_order(progress):
        progress.state["calls"] = progress.state.get("calls", 0) + 1
        calls.append((progress.step, progress.state["calls"], [one.rewards[:] for one in progress.candidates[:3]]))
        return [one for one in progress.candidates if not one.rewards][: progress.count]

    for steps, checkpoint in ((2, None), (2, str(tmp_path / "output" / "checkpoint-1"))):
        setup = prepare_training(single_turn(place), next_rows=unseen_in_order)
        trainer_for(setup, max_steps=steps, save_strategy="steps", save_steps=1).train(checkpoint)
    assert calls == [(1, 1, [[], [], []]), *[(2, 2, [[1.5], [1.5], []])] * 2]
    resumed, whole = ([group[0].input_metadata.row_id for group in groups_of(rows)] for _, rows in runs())
    assert (sorted(whole[:2]), sorted(whole[2:]), resumed) == (["0", "1"], ["2", "3"], whole[2:])


@pytest.mark.parametrize(
    ("hook", "message"),
    [
        (lambda progress: [], "Return one or more"),
        (lambda progress: ["0"], r"returned \['0'\]"),
        (lambda progress: progress.state.update(seen={1: 2}) or progress.candidates, "could not bring back"),
    ],
)
def test_a_curriculum_that_could_not_be_followed_is_refused(trainer_for, hook, message):
    with pytest.raises(ConfigurationError, match=message):
        trainer_for(prepare_training(single_turn(place), next_rows=hook)).train()


def test_validation_rows_are_never_trained_on_and_the_best_step_is_kept(trainer_for, tmp_path):
    def peaks_at_two(row):
        return place(row) - abs(row.execution_metadata.training.step - 2)

    function = single_turn(peaks_at_two, 10, num_runs=3)
    setup = prepare_training(function, eval_every=2, validation=3, keep_best=True, dynamic_sampling=1)
    trainer = trainer_for(setup, max_steps=5, logging_steps=10, save_strategy="steps", save_steps=1, save_total_limit=2)
    trainer.train()
    assert logged(trainer, "validation/reward") == {0: -1, 2: 1, 4: -1, 5: -2}
    found = {run.case_id == "validation": (run, rows) for run, rows in runs()}
    assert found[True][0].fingerprint == {"_validates": setup.experiment_id}
    validated, trained = ({row.input_metadata.row_id for row in found[side][1]} for side in (True, False))
    assert (len(found[True][1]), len(validated), validated & trained, len(setup.dataset)) == (36, 3, set(), 7)
    best, last = (load_file(tmp_path / f"output/checkpoint-{n}/model.safetensors")["lm_head.weight"] for n in (2, 5))
    assert trainer.model.lm_head.weight.equal(best)
    assert not best.equal(last)


def test_a_validation_that_mostly_failed_cannot_be_the_best(trainer_for):
    def fails_at_the_end(row):
        if row.execution_metadata.training.step == 2 and len(seen) > 21:
            raise RuntimeError("the judge is down")
        seen.append(row)
        return len(seen)

    seen = []
    setup = prepare_training(single_turn(fails_at_the_end), eval_every=1, validation=3, keep_best=True)
    trainer = trainer_for(setup, max_steps=2)
    with pytest.warns(UserWarning, match="step 2 has no validation reward"):
        trainer.train()
    assert (trainer.state.best_global_step, list(logged(trainer, "validation/reward"))) == (1, [0, 1])


def test_the_log_has_the_rewards_parts_and_the_models_mistakes(trainer_for):
    def never_valid(text):
        raise ValueError("Say left or right.")

    processor = EnvironmentRolloutProcessor(Colours, action_parser=never_valid, invalid_action_reward=0)

    def in_parts(row):
        parts = {"place": MetricResult(score=place(row), reason=""), "unknown": MetricResult(score=9, reason="")}
        parts["unknown"].is_score_valid = False
        return EvaluateResult(score=1, metrics=parts)

    trainer = trainer_for(prepare_training(colour_eval(in_parts, rollout_processor=processor, steps=2)))
    trainer.train()
    figures = {key.split("/", 2)[2]: value for key, value in trainer.state.log_history[0].items() if "evals/" in key}
    means = {"reward": 1, "parts/place": 1.5, "turns": 2, "invalid_actions": 2, "tool_errors": 0, "unscored": 0}
    assert {name: figures[name] for name in means} == means
    assert "parts/unknown" not in figures
    assert {row.execution_metadata.training.invalid_actions for row in stored()[1]} == {2}


def test_training_stops_when_the_judge_has_spent_the_budget(trainer_for, model_server):
    judge = model_server.params("judge")

    async def judged(row):
        prices = {"input_cost_per_token": 0, "output_cost_per_token": 1}
        await create_policy(judge | prices).complete([Message(role="user", content="Well?")])
        return place(row)

    setup = prepare_training(single_turn(judged), max_cost=20, max_concurrent_evaluations=1)
    trainer = trainer_for(setup, max_steps=9)
    with pytest.raises(ResourceExhaustedError, match="the budget is"):
        trainer.train()
    assert (trainer.state.global_step, len(model_server.requests), stored()[0].status) == (1, 10, "aborted")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"function": {single_turn(place): 0}}, "weight of place is 0"),
        ({"function": [single_turn(place), colour_eval(place)]}, "2 evals are called place"),
        ({"keep_best": True}, "keep_best needs eval_every"),
        ({"dynamic_sampling": True}, "how often"),
        ({"eval_every": 1}, "validation 0.1 keeps 1 of 8"),
    ],
)
def test_settings_that_cannot_work_are_refused(arguments, message):
    with pytest.raises(ConfigurationError, match=message):
        prepare_training(**{"function": single_turn(place)} | arguments)


def test_the_reward_function_alone_cannot_be_steered(trainer_for):
    setup = prepare_training(single_turn(place), dynamic_sampling=1)
    with pytest.raises(ConfigurationError, match="dynamic_sampling needs our rollout function"):
        trainer_for(setup, arguments={"rollout_func": None}).train()


def test_sft_gets_the_sampled_tokens_of_every_call_of_each_questions_best_rollout(word_model, tmp_path):
    from trl import SFTConfig, SFTTrainer

    class WithHelper(EnvironmentRolloutProcessor):
        async def rollout(self, row, config):
            await config.policy_factory(row, config.completion_params).complete([Message(role="user", content="up")])
            return await super().rollout(row, config)

    function = colour_eval(
        lambda row: (place(row) == 1) * (row.input_metadata.row_id != "0"),
        input_rows=[numbered_rows(2)],
        completion_params=[{"model": f"hf/{word_model}", "max_tokens": 2}],
        rollout_processor=WithHelper(Colours),
        num_runs=3,
    )
    (result,) = run_evaluation(function)
    calls = list(result.rows())[4].get_calls()
    config = SFTConfig(str(tmp_path), max_length=None, use_cpu=True, bf16=False, report_to=[])
    trainer = SFTTrainer(word_model, config, train_dataset=sft_dataset(result.rows()))
    batch = trainer.data_collator(list(trainer.train_dataset))
    in_loss = [
        (ids[:at], ids[at])
        for ids, labels in zip(batch["input_ids"].tolist(), batch["labels"].tolist(), strict=True)
        for at, label in enumerate(labels)
        if label != -100
    ]
    turns = [call.tokens for call in calls]
    sampled = [
        (t.prompt_ids + t.completion_ids[:at], token) for t in turns for at, token in enumerate(t.completion_ids)
    ]
    assert (len(calls), in_loss) == (3, sampled)
    assert len(sft_dataset(result.rows(), min_score=0)) > len(trainer.train_dataset)
    with pytest.raises(FailedPreconditionError, match="at least 2"):
        sft_dataset(result.rows(), min_score=2)
