"""`ep train`, from the command line to an adapter that `hf/` loads."""

import json
import sys

import pytest
import torch
from click.testing import CliRunner
from safetensors.torch import load_file

from eval_protocol import EvaluationRow, InputMetadata, Message
from eval_protocol.cli import main
from eval_protocol.dataset_logger import logger_for
from eval_protocol.rollouts import (
    AgentRolloutProcessor,
    EnvironmentRolloutProcessor,
    OpenEnvRolloutProcessor,
    SingleTurnRolloutProcessor,
)
from eval_protocol.training._rows import describe_split, split_together
from tests.training.tiny import Colours, stored

EVAL_FILE = """
import uuid

from eval_protocol import evaluation_test
from eval_protocol.rollouts import EnvironmentRolloutProcessor
from tests.training.tiny import Colours, numbered_rows

shared = dict(
    input_rows=[numbered_rows(60)],
    completion_params=[{"model": "openai/gpt-4o", "api_key": "sk-not-for-training", "max_tokens": 1}],
    rollout_processor=EnvironmentRolloutProcessor(Colours),
    passed_threshold=0.99,
)

@evaluation_test(**shared)
def test_colours(row):
    return row.get_total_reward()

@evaluation_test(**shared, mode="groupwise")
def test_ranked(rows):
    assert len(rows) > 1
    return [row.get_total_reward() - rows[0].get_total_reward() for row in rows]

class OneQuestion:
    def reset(self, seed, **_):
        return "red"

    def step(self, reply):
        return "", reply == "stop", True

class NewSecret(OneQuestion):
    def reset(self, seed, **_):
        self.secret = uuid.uuid4().hex
        return "red"

    def step(self, reply):
        return self.secret, 0, True

@evaluation_test(**shared | {"rollout_processor": EnvironmentRolloutProcessor(OneQuestion)})
def test_one_question(row):
    return row.get_total_reward()

@evaluation_test(**shared | {"rollout_processor": EnvironmentRolloutProcessor(NewSecret)})
def test_new_secret(row):
    return row.get_total_reward()

@evaluation_test(**shared)
def test_broken(row):
    raise KeyError("verdict")

@evaluation_test(
    input_messages=[[[{"role": "user", "content": "up " * n}] for n in range(1, 5)]],
    completion_params=[{"model": "openai/gpt-4o", "max_completion_tokens": 2}],
)
def test_short(row):
    return 1
"""


@pytest.fixture
def ep_train(word_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "colour_evals.py").write_text(EVAL_FILE)

    def run(arguments, test="test_colours", model=word_model):
        command = ["train", f"colour_evals.py::{test}", "--model", model, "--set", "learning_rate=5e-3"]
        return CliRunner().invoke(main, [*command, *arguments.split()], catch_exceptions=False)

    return run


@pytest.mark.real
def test_it_trains_and_shows_a_gain_on_rows_that_it_never_trained_on(ep_train, tmp_path, db_path):
    # The evaluations sample without a seed, and one run of 20 rows would be too noisy to put bounds on.
    result = ep_train(
        "--steps 20 --holdout 20 --num-runs 10 --set per_device_train_batch_size=32 --set loss_type=dr_grpo"
        " --set seed=1"
    )
    assert result.exit_code == 0, result.output
    assert "Better: " in result.stdout
    assert "Step 20/20: reward" in result.stderr
    adapter, store = tmp_path / "adapters" / "test_colours", logger_for().store
    assert f"hf/{adapter}" in result.stdout
    after, training, before = store.list_experiments()
    assert (after.model, training.kind, before.status) == (f"hf/{adapter}", "training", "finished")
    assert before.summary.score < 0.3 < 0.7 < after.summary.score
    held, trained, again = (
        {row.row_id for row in store.iter_scores(e.experiment_id)} for e in (before, training, after)
    )
    assert (len(held), len(trained), held & trained, again) == (20, 40, set(), held)
    assert "sk-not-for-training" not in (adapter / "ep_train.json").read_text()


def test_a_resumed_run_ends_where_an_unbroken_one_does(ep_train, tmp_path):
    whole = json.loads(ep_train("--steps 4 --output whole --json").stdout)
    first = json.loads(ep_train("--steps 2 --output parts --json").stdout)
    (tmp_path / "parts" / "checkpoint-3").mkdir()
    resumed = ep_train("--steps 4 --output parts --resume --json")
    report = json.loads(resumed.stdout)
    assert "Resuming from step 2." in resumed.stderr
    assert (report["steps"], report["curve"], report["before"]) == (4, whole["curve"], first["before"])
    rows = logger_for().store.iter_rows(report["training_experiments"][1])
    assert {row.execution_metadata.training.step for row in rows} == {3, 4}
    ends = [load_file(tmp_path / name / "adapter_model.safetensors") for name in ("whole", "parts")]
    assert all(ends[0][name].allclose(ends[1][name], atol=1e-6) and ends[0][name].any() for name in ends[0])

    (tmp_path / "parts" / "adapter_model.safetensors").unlink()
    assert "Step 4 has been reached already" in ep_train("--steps 4 --output parts --resume").stderr
    assert "holds an earlier run" in ep_train("--output parts").stderr
    assert "Changed: the held-out rows" in ep_train("--output parts --resume --holdout 5").stderr
    assert "Changed: --lora lora_alpha." in ep_train("--output parts --resume --lora lora_alpha=4").stderr
    checkpoint = tmp_path / "parts" / "checkpoint-4"
    for name in ("checkpoint-1", "gone"):
        checkpoint = checkpoint.rename(checkpoint.with_name(name))
        assert "no checkpoint of its last step" in ep_train("--steps 6 --output parts --resume").stderr
    assert "is an adapter" in ep_train("--lora r=4", model="parts").stderr


def test_a_groupwise_eval_ranks_the_base_model_against_the_adapter(ep_train):
    report = json.loads(ep_train("--steps 1 --json", test="test_ranked").stdout)
    assert (report["before"]["summary"]["score"], report["comparison"]["questions"]) == (0, 12)


def test_a_single_turn_evals_token_limit_is_the_trainers_by_any_name(ep_train, tmp_path):
    assert ep_train("--steps 1 --holdout 2 --output out", test="test_short").exit_code == 0
    assert torch.load(tmp_path / "out" / "training_args.bin", weights_only=False).max_completion_length == 2


def test_an_eval_that_does_not_work_stops_it_before_training(ep_train):
    result = ep_train("", test="test_broken")
    assert (result.exit_code, "KeyError" in result.stderr, "Step" in result.stderr) == (1, True, False)


def test_a_start_that_failed_can_simply_be_repeated(ep_train):
    assert "GRPOTrainer cannot start" in ep_train('--holdout 2 --lora target_modules=["nowhere"]').stderr
    assert ep_train("--holdout 2 --set num_train_epochs=0.01 --set shuffle_dataset=False").exit_code == 0
    assert [row.row_id for row in logger_for().store.iter_scores(stored()[0].experiment_id)][::8] == ["0", "1"]


def test_without_trl_it_says_what_to_install(ep_train, monkeypatch):
    monkeypatch.setitem(sys.modules, "trl", None)
    assert "pip install trl peft" in ep_train("").stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--set learning_rat=1", "Did you mean learning_rate?"),
        ("--set num_generations=5", "GRPOConfig refuses these settings"),
        ("--set beta", "expected key=value"),
        ("--set output_dir=x", "with --output"),
        ("--lora rank=4", "LoraConfig has no such setting"),
        ("--holdout 0", "At least 2 are needed"),
        ("--holdout 59", "A step takes 2 prompts, and only 1 rows"),
        ("--resume", "nothing to resume"),
        ("--case 3", "has 1 test cases"),
    ],
)
def test_bad_arguments_are_refused_before_any_work(ep_train, arguments, message):
    result = ep_train(arguments)
    assert result.exit_code != 0
    assert message in result.stderr
    assert logger_for().store.list_experiments() == []


def hold_out(rows, amount, processor):
    (split,) = split_together([(rows, processor)], amount, "--holdout")
    return [[rows[place] for place in side] for side in split]


class ReadsTheRow:
    def reset(self, row): ...


@pytest.mark.parametrize(
    "processor", [SingleTurnRolloutProcessor(), AgentRolloutProcessor(), EnvironmentRolloutProcessor(ReadsTheRow)]
)
def test_rows_that_ask_the_same_stay_on_one_side_whatever_their_order(processor):
    rows = [
        EvaluationRow(messages=[Message(role="user", content=str(n % 10))], input_metadata=InputMetadata(row_id=str(n)))
        for n in range(30)
    ]
    train, held = ({row.messages[0].text for row in part} for part in hold_out(rows, 0.3, processor))
    assert (len(train), len(held), train & held) == (7, 3, set())
    assert {row.messages[0].text for row in hold_out(rows[::-1], 3, processor)[1]} == held


@pytest.mark.parametrize("processor", [EnvironmentRolloutProcessor(Colours), OpenEnvRolloutProcessor(Colours)])
def test_rows_with_one_seed_stay_on_one_side_and_those_without_each_have_their_own(processor):
    def rows(reset):
        metadata = [InputMetadata(row_id=str(n), dataset_info={"reset": reset(n)}) for n in range(30)]
        return [EvaluationRow(input_metadata=one) for one in metadata]

    parts = hold_out(rows(lambda n: {"seed": n % 10}), 3, processor)
    train, held = ({row.input_metadata.dataset_info["reset"]["seed"] for row in part} for part in parts)
    assert (len(train), len(held), train & held) == (7, 3, set())
    assert len(hold_out(rows(lambda n: {}), 3, processor)[1]) == 3


@pytest.mark.filterwarnings("ignore:The environment seems to ignore the seed")
def test_it_refuses_when_the_held_out_rows_are_the_training_task(ep_train, tmp_path):
    result = ep_train("--steps 1 --holdout 2", "test_one_question")
    assert (result.exit_code, "held-out rows are the task that would be trained on" in result.stderr) == (1, True)
    assert not list(tmp_path.rglob("adapter_*"))


def test_a_new_secret_for_each_episode_is_only_warned_of(ep_train):
    with pytest.warns(UserWarning, match="ignores the seed") as caught:
        assert ep_train("--steps 1 --holdout 2", "test_new_secret").exit_code == 0
    assert any("played again with the same seed" in str(warning.message) for warning in caught)


def ticket(number, **fields):
    metadata = InputMetadata(row_id=fields.pop("row_id", str(number)), dataset_info=fields.pop("info", None))
    return EvaluationRow(
        messages=[Message(role="user", content="Solve the ticket.")], input_metadata=metadata, **fields
    )


@pytest.mark.parametrize(
    ("processor", "fields"),
    [
        (SingleTurnRolloutProcessor(), lambda n: {"tools": [{"type": "function", "function": {"name": f"t{n}"}}]}),
        (AgentRolloutProcessor(), lambda n: {"ground_truth": n}),
        (AgentRolloutProcessor(lambda row: []), lambda n: {"info": {"customer": n}}),
    ],
)
def test_one_prompt_with_other_tools_or_truths_is_another_question(processor, fields):
    train, held = hold_out([ticket(n, **fields(n)) for n in range(40)], 2, processor)
    assert describe_split(len(train), held, processor) == "38 rows to train on, and 2 held out."


def test_an_id_is_never_on_both_sides_and_copies_under_other_ids_are_pointed_out():
    processor = AgentRolloutProcessor()
    train, held = hold_out([ticket(n, ground_truth=n, row_id=str(n % 5)) for n in range(40)], 2, processor)
    assert [len({row.input_metadata.row_id for row in side}) for side in (train, held)] == [3, 2]
    train, held = hold_out([ticket(n, ground_truth=n % 10) for n in range(40)], 2, processor)
    assert "only 2 different tasks under 8 ids" in describe_split(len(train), held, processor)


def test_it_trains_in_the_evals_type_and_gives_advice_when_memory_runs_out(ep_train, tmp_path, monkeypatch):
    import torch
    from trl import GRPOTrainer

    def fail(*args, **kwargs):
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr(GRPOTrainer, "training_step", fail)
    (tmp_path / "colour_evals.py").write_text(EVAL_FILE.replace('"max_tokens": 1', '"max_tokens": 1, "dtype": "bf16"'))
    result = ep_train("--steps 1 --holdout 2")
    assert "Training on cpu in bfloat16." in result.stderr
    assert (result.exit_code, "halve per_device_train_batch_size" in result.stderr) == (1, True)
