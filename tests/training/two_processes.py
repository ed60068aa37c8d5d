"""Run by torchrun as `-m tests.training.two_processes FOLDER`, where FOLDER/model is a word model.

Each process has six episodes of groups of four, so the middle group straddles both, and the first process's episodes
are the shorter. Each writes what it saw to FOLDER/RANK.json.
"""

import json
import sys
from pathlib import Path

import pytest

from eval_protocol.training import prepare_training
from tests.training.server_mode import stand_in_for_the_server
from tests.training.split_episodes import LOSS_TYPES, gradient_and_reference, place_of, relative_gap
from tests.training.tiny import colour_eval, grpo, numbered_rows


def train(folder, mode, **changes):
    groups = []

    def pointwise(row):
        if (row.input_metadata.row_id, row.execution_metadata.run_index) == ("1", 3):
            raise RuntimeError("no verdict")
        return row.execution_metadata.run_index

    def groupwise(rows):
        groups.append([row.input_metadata.row_id for row in rows])
        return [row.execution_metadata.run_index for row in rows]

    rows = [numbered_rows(3, turns=turns)[number] for number, turns in enumerate((1, 2, 5))]
    setup = prepare_training(colour_eval(locals()[mode], mode=mode, input_rows=[rows]))
    sizes = {"per_device_train_batch_size": 6, "max_steps": 2, "shuffle_dataset": False}
    trainer = grpo(str(folder / "model"), folder / "output", setup.trainer_kwargs, **sizes | changes)
    calls = []
    if trainer.args.use_vllm:
        generate = trainer.vllm_generation.generate
        trainer.vllm_generation.generate = lambda prompts, *rest: calls.append(len(prompts)) or generate(prompts, *rest)
    trainer.train()
    return {
        "experiment": setup.experiment_id,
        "groups": groups,
        "calls": calls,
        "weights": trainer.model.lm_head.weight.sum().item(),
        "gap": trainer.state.log_history[0].get("sampling/sampling_logp_difference/max"),
    }


def gradient_gaps(folder):
    """The first process's episodes have one sample each, and the second's have two to four."""
    gaps = {}
    for loss_type in LOSS_TYPES:
        level = "sequence" if loss_type == "luspo" else "token"
        sizes = {"per_device_train_batch_size": 3, "gradient_accumulation_steps": 2, "importance_sampling_level": level}
        gradient, expected, _ = gradient_and_reference(
            str(folder / "model"),
            folder / "output",
            lambda row: 0 if place_of(row) < 6 else 1 + place_of(row) % 3,
            loss_type=loss_type,
            **sizes,
        )
        gaps[loss_type] = None if expected is None else relative_gap(gradient, expected)
    return gaps


if __name__ == "__main__":
    import torch.distributed

    folder = Path(sys.argv[1])
    results = {
        "gradient_gaps": gradient_gaps(folder),
        "own": train(folder, "pointwise"),
        "server": train(folder, "groupwise", **stand_in_for_the_server(pytest.MonkeyPatch())),
    }
    (folder / f"{torch.distributed.get_rank()}.json").write_text(json.dumps(results))
    torch.distributed.destroy_process_group()
