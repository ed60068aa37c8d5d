"""`ep train` with a mix, validation, a curriculum, an adapter to start from, and SFT."""

import json
import os
import signal
import socket
import subprocess
from pathlib import Path

import pytest
from click.testing import CliRunner
from safetensors.torch import load_file

from eval_protocol.cli import main
from eval_protocol.dataset_logger import logger_for
from tests.support.loopback import loopback_only
from tests.support.side_envs import ROOT
from tests.training.test_real import EP, OFFLINE, TORCHRUN, run

EVALS = Path(__file__).with_name("mixed_evals.py")
STEERED = f"--eval-every 2 --keep-best --dynamic-sampling 1 --next-rows {EVALS}::widening --set save_steps=3"


@pytest.fixture
def command(word_model, tmp_path):
    def arguments(evals, options, output="out", model=word_model):
        targets = [f"{EVALS}::{name}" for name in evals.split()]
        common = ["--model", str(model), "--output", str(tmp_path / output), "--set", "learning_rate=5e-3"]
        return ["train", *targets, *common, *options.split()]

    return arguments


def ep(arguments):
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


def report_of(arguments):
    result = ep([*arguments, "--json"])
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def same_adapter(*folders):
    first, second = (load_file(folder / "adapter_model.safetensors") for folder in folders)
    return all(first[name].allclose(second[name], atol=1e-6) for name in first)


def played(report):
    """Each eval's rows, step by step. A step that was played again after a kill counts as it was played last."""
    steps = {}
    for one in (report, *report["mixed_with"]):
        for experiment in one["training_experiments"]:
            found = {}
            for row in logger_for().store.iter_rows(experiment):
                training = row.execution_metadata.training
                found.setdefault((one["eval"], training.step), []).append(
                    (row.input_metadata.row_id, training.replaced)
                )
            steps |= found
    return steps


@pytest.mark.real
def test_it_learns_a_mix_and_gives_each_eval_its_verdict(command):
    options = "--steps 70 --holdout 16 --num-runs 24 --set per_device_train_batch_size=32 --set learning_rate=2e-3"
    result = ep(command("colours=2 opposites=3", options))
    assert result.exit_code == 0, result.output
    assert result.stdout.count("Better: ") == 2
    scores = {}
    for experiment in reversed(logger_for().store.list_experiments()):
        scores.setdefault(experiment.name, []).append(experiment.summary.score)
    for before, _, after in (scores["colours"], scores["opposites"]):
        assert before < 0.3 < 0.9 < after


@pytest.mark.real
def test_a_killed_run_resumes_with_its_best_checkpoint_its_mix_and_its_curriculum(command, tmp_path):
    def arguments(output, more=""):
        return command("best_at_step_two=3 colours", f"--steps 7 --holdout 2 --validation 2 {STEERED} {more}", output)

    whole = report_of(arguments("whole"))
    environment = os.environ | OFFLINE | {"KILL_AT_STEP": "6", "PYTHONPATH": str(ROOT)}
    killed = subprocess.run([EP, *arguments("parts")], env=environment, capture_output=True, text=True, timeout=900)
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    (half := tmp_path / "parts" / "checkpoint-5").mkdir()
    (half / "trainer_state.json").write_text('{"best_global')
    resumed = report_of(arguments("parts", "--resume"))
    assert (whole["best_step"], resumed["best_step"], resumed["steps"]) == (2, 2, 7)
    assert played(resumed) == played(whole)
    assert any(replaced for rows in played(whole).values() for _, replaced in rows)
    for name in ("curve", "validation"):
        assert (resumed[name], resumed["mixed_with"][0][name]) == (whole[name], whole["mixed_with"][0][name])
    assert same_adapter(tmp_path / "parts", tmp_path / "whole" / "checkpoint-2")
    assert same_adapter(tmp_path / "parts" / "checkpoint-7", tmp_path / "whole" / "checkpoint-7")
    assert not same_adapter(tmp_path / "parts", tmp_path / "parts" / "checkpoint-7")
    assert "that of step 2, which did best" in ep(arguments("parts", "--resume")).stdout
    assert same_adapter(tmp_path / "parts", tmp_path / "whole")
    forgetful = command("best_at_step_two colours", "--holdout 2 --resume", "parts")
    changed = "--dynamic-sampling, --eval-every or --validation, --keep-best, --next-rows, the weight of best_at"
    assert changed in ep(forgetful).stderr


@pytest.mark.real
def test_a_steered_mix_runs_in_two_processes(command):
    """Groups of four in shares of six straddle the processes, and a replacement may leave one with nothing to play."""
    sizes = "--set per_device_train_batch_size=6 --set num_generations=4 --holdout 2 --validation 3 --max-cost 1"
    arguments = command("best_at_step_two colours", f"--steps 4 {STEERED} {sizes} --json")
    report = json.loads(run(loopback_only([*TORCHRUN, "--no-python", EP, *arguments]), **OFFLINE))
    assert ([point["step"] for point in report["validation"]], report["best_step"]) == ([0, 2, 4], 2)
    groups = {}
    for one in (report, *report["mixed_with"]):
        for row in logger_for().store.iter_rows(*one["training_experiments"]):
            groups.setdefault(row.execution_metadata.training.group_id, []).append(row)
    assert len(groups) > 12 == sum(not rows[0].execution_metadata.training.replaced for rows in groups.values())
    for rows in groups.values():
        assert (len(rows), len({row.input_metadata.row_id for row in rows})) == (4, 1)
        scores = [row.get_score() for row in rows]
        for row, score in zip(rows, scores, strict=True):
            training = row.execution_metadata.training
            if training.replaced:
                assert (len(set(scores)), training.advantage) == (1, None)
            elif abs(score - sum(scores) / 4) > 1e-3:
                assert (training.advantage > 0) == (score > sum(scores) / 4)


@pytest.mark.real
def test_rounds_of_sft_learn_from_the_models_own_best_rollouts_and_resume(command):
    options = "--holdout 16 --num-runs 4 --eval-every 1 --keep-best --set num_train_epochs=4 --sft-rounds"
    first = report_of(command("opposites", f"{options} 1"))
    report = report_of(command("opposites", f"{options} 3 --resume"))
    assert report["curve"][0] == first["curve"][0]
    assert report["curve"][0]["reward"] < 0.3 < report["curve"][1]["reward"]
    assert report["before"]["summary"]["score"] < 0.3 < 0.7 < report["after"]["summary"]["score"]
    assert report["best_step"] == max((point["reward"], point["step"]) for point in report["validation"])[1]


def test_grpo_goes_on_from_an_adapter_that_sft_made(command, tmp_path, monkeypatch):
    monkeypatch.setenv("EP_MAX_DATASET_ROWS", "6")
    first = report_of(command("best_at_step_two", "--holdout 2 --sft-rounds 1 --min-score 0 --lora r=2", "sft"))
    assert (first["steps"], first["curve"][0]["episodes"]) == (1, 32)
    options = "--holdout 2 --steps 1 --set beta=0.1 --set learning_rate=1e-4"
    second = report_of(command("best_at_step_two", options, model=tmp_path / "sft"))
    assert second["before"]["experiment"]["model"] == f"hf/{tmp_path / 'sft'}"
    start, end = (load_file(tmp_path / name / "adapter_model.safetensors") for name in ("sft", "out"))
    assert all(weights.abs().max() > 1e-3 for weights in start.values())
    assert 0 < max((start[name] - end[name]).abs().max() for name in start) < 2e-4


@pytest.fixture
def closed_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


@pytest.mark.parametrize(
    ("evals", "options", "message"),
    [
        ("colours", '--lora target_modules=["nowhere"]', "GRPOTrainer cannot start"),
        ("colours", "--set loss_type=nothing", "nothing"),
        ("colours", '--set chat_template_kwargs={"think":1}', "does not use think"),
        ("colours", "--set use_vllm=true --set vllm_mode=server SERVER", "cannot be reached"),
        pytest.param("colours", "--vllm-base-url http://127.0.0.1:PORT", "vllm serve", marks=pytest.mark.real),
        ("colours", "--keep-best", "--keep-best needs --eval-every"),
        ("colours", "--next-rows widening", "FILE::FUNCTION"),
        ("colours", "--sft-rounds 1 --dynamic-sampling 2", "is for GRPO"),
        ("colours", "--sft-rounds 1 --set packing=true", "as they are"),
        ("colours", "--sft-rounds 1 --lora target_modules=nowhere", "SFTTrainer cannot start"),
        ("colours=0 opposites", "", "weight of colours is 0"),
        ("colours colours=2", "", "given twice"),
    ],
)
def test_what_would_stop_training_does_so_before_any_evaluation(command, closed_port, evals, options, message):
    server = "--set vllm_server_base_url=http://127.0.0.1:PORT --set vllm_server_timeout=0"
    result = ep(command(evals, options.replace("SERVER", server).replace("PORT", str(closed_port))))
    assert (result.exit_code != 0, message in result.stderr) == (True, True), result.output
    assert logger_for().store.list_experiments() == []
