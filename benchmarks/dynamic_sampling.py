"""Steps and rollouts to one score, with and without dynamic sampling: `python -m benchmarks.dynamic_sampling`.

A tiny random model learns to answer a colour. Three rows in four score the same whatever it says, as questions do that
are far too easy or too hard. The score is its exact chance of a right answer on the others, from the weights.
"""

import itertools
import math
import os
import tempfile
from pathlib import Path

os.environ |= {"HF_HUB_DISABLE_TELEMETRY": "1", "TRL_EXPERIMENTAL_SILENCE": "1", "DISABLE_EP_SQLITE_LOG": "1"}

import torch
from transformers import PrinterCallback, TrainerCallback

from eval_protocol.training import prepare_training
from tests.training.tiny import ANSWERS, colour_eval, fresh_logprobs, grpo, numbered_rows, write_word_model

SEEDS = (0, 1, 2)
GOAL = 0.9
REPLACEMENTS = 8
MOST_STEPS = 600


def mostly_decided(row):
    number = int(row.input_metadata.row_id)
    return number % 2 if number % 4 else row.get_total_reward()


def chance_of_winning(model, tokenizer):
    pairs = [
        (tokenizer.encode(f"user {colour} <end> assistant"), tokenizer.encode(ANSWERS[colour])) for colour in ANSWERS
    ]
    return sum(math.exp(*fresh_logprobs(model, prompt, answer, 1)) for prompt, answer in pairs) / len(pairs)


class StopAtGoal(TrainerCallback):
    def on_step_end(self, args, state, control, model, processing_class, **_):
        self.score = chance_of_winning(model, processing_class)
        control.should_training_stop |= self.score >= GOAL


def train(folder, seed, replacements):
    groups = {}

    def note(rows):
        for row in rows:
            groups.setdefault(row.execution_metadata.training.group_id, []).append(row.get_score())

    function = colour_eval(mostly_decided, input_rows=[numbered_rows(256, turns=1)])
    setup = prepare_training(function, dynamic_sampling=replacements, after_step=note)
    sizes = {"per_device_train_batch_size": 16, "num_generations": 8, "max_steps": MOST_STEPS}
    trainer = grpo(write_word_model(folder / "model", seed=seed), folder, setup.trainer_kwargs, seed=seed, **sizes)
    trainer.remove_callback(PrinterCallback)
    trainer.add_callback(goal := StopAtGoal())
    trainer.train()
    flat = sum(len(set(scores)) == 1 for scores in groups.values()) / len(groups)
    return f"{trainer.state.global_step} | {sum(map(len, groups.values())):,} | {flat:.0%} | {goal.score:.2f}"


if __name__ == "__main__":
    torch.set_num_threads(1)
    print("| Seed | dynamic_sampling | Steps | Rollouts | Groups without variance | Score |\n" + "|---" * 6 + "|")
    for seed, replacements in itertools.product(SEEDS, (0, REPLACEMENTS)):
        with tempfile.TemporaryDirectory() as scratch:
            print(f"| {seed} | {replacements} | {train(Path(scratch), seed, replacements)} |", flush=True)
