"""The tiny learning run, as a script for other environments: `python -m tests.training.learn FOLDER SOURCE SETTINGS`.

SOURCE, the keywords that name the OpenEnv server, and SETTINGS are JSON. The log goes to FOLDER/result.json.
"""

import json
import sys
from pathlib import Path

from tests.training.tiny import grpo, rewards, write_word_model


def learn(folder, source, **changes):
    from datasets import Dataset

    from eval_protocol.pytest.integrations.openenv_trl import create_openenv_rollout_func
    from eval_protocol.pytest.integrations.openenv_trl_vllm import create_openenv_vllm_rollout_func

    create = create_openenv_vllm_rollout_func if changes.get("use_vllm") else create_openenv_rollout_func
    arguments = {
        "train_dataset": Dataset.from_dict({"prompt": ["up", "down", "up up", "down down"]}),
        "rollout_func": create(
            None,
            lambda observation, step, history: observation.text,
            lambda text: {"message": text},
            completion_params={"max_tokens": 1},
            **source,
        ),
        "reward_funcs": lambda step_rewards, **kwargs: [sum(steps) for steps in step_rewards],
    }
    defaults = {"per_device_train_batch_size": 32, "num_generations": 8, "max_steps": 45}
    trainer = grpo(write_word_model(folder / "model"), folder / "output", arguments, **defaults | changes)
    trainer.train()
    return trainer


def keep_vllm_weights_loadable():
    """On some processors vLLM packs its weights for oneDNN, and then cannot take new ones. This is its fallback."""
    import torch
    from vllm.model_executor.layers import utils

    def use_torch(layer, remove_weight):
        layer.cpu_linear = torch.nn.functional.linear

    utils.dispatch_cpu_unquantized_gemm = use_torch


if __name__ == "__main__":
    folder, changes = Path(sys.argv[1]), json.loads(sys.argv[3])
    if changes.get("use_vllm"):
        keep_vllm_weights_loadable()
    trainer = learn(folder, json.loads(sys.argv[2]), **changes)
    (folder / "result.json").write_text(json.dumps({"rewards": rewards(trainer), "log": trainer.state.log_history}))
