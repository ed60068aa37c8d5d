"""Training with real vLLM, with the oldest TRL, in two processes, and on a real model."""

import json
import os
import subprocess
import sys
from pathlib import Path
from statistics import fmean

import pytest
from datasets import Dataset
from huggingface_hub import snapshot_download
from huggingface_hub.constants import HF_HOME
from peft import LoraConfig

from eval_protocol.dataset_logger import logger_for
from eval_protocol.pytest.integrations.openenv_trl_vllm import create_openenv_vllm_rollout_func
from tests.support.guides import commands
from tests.support.loopback import loopback_only
from tests.support.served import SMOL
from tests.support.side_envs import ROOT, side_python
from tests.support.vllm_server import ENVIRONMENT
from tests.training.test_ep_train import EVAL_FILE
from tests.training.tiny import episodes, fresh_logprobs, grpo, sampled_only, write_word_model

pytestmark = pytest.mark.real

EP = str(Path(sys.executable).with_name("ep"))
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
OFFLINE = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1"}


def run(command, **variables):
    environment = os.environ | {"PYTHONPATH": str(ROOT)} | variables
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, f"{done.stdout[-4000:]}\n{done.stderr[-6000:]}"
    return done.stdout


def learn_in(environment, folder, variables, **settings):
    server = {"env_command": [sys.executable, "-m", "tests.training.colour_server", "{port}"]}
    script = [side_python(environment), "-m", "tests.training.learn", folder, json.dumps(server), json.dumps(settings)]
    run(loopback_only(script), **variables | OFFLINE)
    result = json.loads((folder / "result.json").read_text())
    assert result["rewards"][0] < 0.3
    assert fmean(result["rewards"][-5:]) > 0.9
    return result["log"]


def test_the_tiny_model_learns_with_colocated_vllm(tmp_path):
    colocated = {"use_vllm": True, "vllm_mode": "colocate", "vllm_max_model_length": 128, "temperature": 0.9}
    log = learn_in("vllm", tmp_path, ENVIRONMENT | {"TORCH_COMPILE_DISABLE": "1"}, **colocated)
    # vLLM runs in bfloat16. Zeros, or logprobs that are out of step with their tokens, would be over 1 apart.
    assert max(entry.get("sampling/sampling_logp_difference/mean", 0) for entry in log) < 0.05
    assert "sampling/sampling_logp_difference/mean" in log[0]


def test_the_tiny_model_learns_on_the_oldest_trl(tmp_path):
    learn_in("trl-oldest", tmp_path, {})


def test_rewards_and_tokens_are_right_on_the_oldest_trl():
    """There, TRL counts a missing reward as 0."""
    files = [f"tests/training/test_{name}.py" for name in ("rewards", "tokens", "ep_train", "samples")]
    # Its advantages differ from the plain computation's by a missing reward, and it lacks a setting and the SDK.
    left_out = "not (same_prompts or plain_computation or changes1 or openai_sdk)"
    run([side_python("trl-oldest"), "-m", "pytest", "-q", "-x", "-k", left_out, *files])


def test_two_processes_train_on_episodes_of_unequal_length(tmp_path):
    write_word_model(tmp_path / "model", initializer_range=0.1)
    run(loopback_only([*TORCHRUN, "-m", "tests.training.two_processes", tmp_path]), **OFFLINE)
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2))
    store = logger_for().store
    for kind in ("own", "server"):
        assert first[kind]["experiment"] == second[kind]["experiment"]
        assert first[kind]["weights"] == second[kind]["weights"]
        rows = list(store.iter_rows(first[kind]["experiment"]))
        assert [row.get_steps() for row in rows] == ([1] * 4 + [2] * 4 + [5] * 4) * 2
        assert len({row.execution_metadata.training.group_id for row in rows}) == 6
    straddling = list(store.iter_rows(first["own"]["experiment"]))[4:8]
    assert [row.execution_metadata.training.advantage for row in straddling] == pytest.approx([-1, 0, 1, 0], abs=1e-3)
    assert first["server"]["calls"] == second["server"]["calls"] == [6, 6, 4, 4, 4] * 2
    assert first["server"]["gap"] < 1e-3
    assert max(first["gradient_gaps"].values()) < 1e-4
    assert (first["server"]["groups"], second["server"]["groups"]) == ([["0"] * 4, ["1"] * 4] * 2, [["2"] * 4] * 2)


def test_ep_train_runs_in_two_processes(tmp_path, word_model):
    (tmp_path / "evals.py").write_text(EVAL_FILE)
    command = [EP, "train", f"{tmp_path}/evals.py::test_colours", "--model", word_model, "--output", tmp_path / "out"]
    report = json.loads(run(loopback_only([*TORCHRUN, "--no-python", *command, "--steps=2", "--json"]), **OFFLINE))
    assert [point["episodes"] for point in report["curve"]] == [32, 32]
    assert len(logger_for().store.list_experiments()) == 3


def test_a_real_vllm_server_samples_from_each_steps_adapter(vllm_server, colour_url, tmp_path):
    rollout_func = create_openenv_vllm_rollout_func(
        None,
        lambda observation, step, history: observation.text,
        lambda text: {"message": text},
        vllm_base_url=vllm_server.url.removesuffix("/v1"),
        vllm_model=SMOL,
        completion_params={"max_tokens": 3, "system_prompt": "Hi."},
        env_base_url=colour_url,
    )
    gaps = []

    def gap(model, episode):
        fresh = fresh_logprobs(model, episode.prompt_ids, episode.completion_ids, 0.8)
        pairs = sampled_only(zip(fresh, episode.logprobs, strict=True), episode.env_mask)
        return max(abs(a - b) for a, b in pairs)

    def watched(prompts, trainer):
        batch = rollout_func(prompts, trainer)
        episode = episodes(batch)[0]
        with trainer.model.disable_adapter():
            from_base = gap(trainer.model, episode)
        gaps.append((gap(trainer.model, episode), from_base))
        return batch

    arguments = {
        "train_dataset": Dataset.from_dict({"prompt": ["Go."]}),
        "rollout_func": watched,
        "reward_funcs": lambda completion_ids, **kwargs: [float(ids[0] % 7) for ids in completion_ids],
        "peft_config": LoraConfig(r=8, lora_alpha=32, target_modules=["v_proj"], layers_to_transform=[28, 29]),
    }
    sizes = {"per_device_train_batch_size": 4, "max_steps": 3, "temperature": 0.8, "learning_rate": 1e-2}
    grpo(SMOL, tmp_path, arguments, model_init_kwargs={"dtype": "float32"}, **sizes).train()
    assert len(gaps) == 3
    assert max(with_adapter for with_adapter, _ in gaps) < 1e-2
    assert gaps[-1][1] > 0.05


def test_the_example_is_probed_and_trained(tmp_path):
    """The guide's commands, on fewer rows and steps."""
    snapshot_download(SMOL, allow_patterns=["*.json", "*.txt", "model.safetensors"], ignore_patterns=["*/*"])
    init, probe, train = commands("train-on-an-eval.md")[:3]
    script = f"cd {tmp_path} && {init} && {probe} --max-rows 2 && {train} --steps 2 --holdout 4 --json > report.json"
    scratch = {"HF_HOME": HF_HOME, "HOME": str(tmp_path), "PATH": f"{Path(EP).parent}:{os.environ['PATH']}"}
    assert "Mean reward" in run(loopback_only(["bash", "-c", script]), **OFFLINE | scratch, EP_MAX_DATASET_ROWS="12")
    report = json.loads((tmp_path / "report.json").read_text())
    assert (report["steps"], report["after"]["summary"]["scored"]) == (2, 4)
    assert 0 < fmean(point["reward"] for point in report["curve"]) < 1
