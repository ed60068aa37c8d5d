"""How much of a GRPO step's rollout time on SmolLM2-135M is ours, with the store on.

    python benchmarks/grpo_rollouts.py

A real GRPOTrainer plays 16 two-turn episodes a step on a real OpenEnv server, which runs in a process of its own.
Everything but sampling is counted against us, the environment's time included, so the share is an upper bound.
"""

import os
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT))
os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", GRADIO_ANALYTICS_ENABLED="False", TRL_EXPERIMENTAL_SILENCE="1")

MODEL, STEPS, EPISODES, TARGET = "HuggingFaceTB/SmolLM2-135M-Instruct", 4, 16, 0.10


def timed(function, seconds):
    def wrapper(*args):
        started = time.perf_counter()
        try:
            return function(*args)
        finally:
            seconds[-1] += time.perf_counter() - started

    return wrapper


def measure(folder, url):
    """Each step's seconds in the rollout function, and in the sampler."""
    from peft import LoraConfig
    from transformers import PrinterCallback

    from eval_protocol import OpenEnvRolloutProcessor
    from eval_protocol.policies._local.sampler import Sampler
    from eval_protocol.training import prepare_training
    from tests.training.tiny import colour_eval, grpo

    whole, sampling = [0.0], [0.0]
    Sampler.sample = timed(Sampler.sample, sampling)
    processor = OpenEnvRolloutProcessor(env_base_url=url, action_parser=lambda text: {"message": text})
    function = colour_eval(rollout_processor=processor, completion_params=[{"max_tokens": 8, "system_prompt": "Play."}])
    setup = prepare_training(function, after_step=lambda rows: (whole.append(0.0), sampling.append(0.0)))
    arguments = setup.trainer_kwargs | {
        "rollout_func": timed(setup.rollout_func, whole),
        "peft_config": LoraConfig(target_modules=["v_proj"], layers_to_transform=[29]),
    }
    sizes = {"max_steps": STEPS, "per_device_train_batch_size": EPISODES, "num_generations": 8}
    trainer = grpo(MODEL, folder, arguments, **sizes)
    trainer.remove_callback(PrinterCallback)
    trainer.train()
    return list(zip(whole[:STEPS], sampling, strict=False))


def main():
    from tests.support.openenv_server import serve_command

    server = [sys.executable, "-m", "tests.training.colour_server", "{port}"]
    with tempfile.TemporaryDirectory() as folder, serve_command(server, PYTHONPATH=str(ROOT)) as url:
        os.environ["EP_DB_PATH"] = f"{folder}/rollouts.db"
        steps = measure(folder, url)
    print(f"{EPISODES} episodes of two turns a step, on {os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}")
    for number, (whole, sampling) in enumerate(steps, 1):
        print(
            f"step {number}: {whole:.2f} s, of which {whole - sampling:.3f} s ({1 - sampling / whole:.1%}) not sampling"
        )
    # The first step also opens the store and compiles the chat template.
    share = median(1 - sampling / whole for whole, sampling in steps[1:])
    print(f"Outside generation, after the first step: {share:.1%}. The target is at most {TARGET:.0%}.")
    return share > TARGET


if __name__ == "__main__":
    sys.exit(main())
