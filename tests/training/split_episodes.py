"""Episodes of one to four samples, and their gradient worked out from the stored rows alone, a turn at a time."""

import statistics

import torch
from transformers import AutoModelForCausalLM, TrainerCallback
from trl import GRPOConfig

from eval_protocol import Message
from eval_protocol.rollouts import RolloutProcessor
from eval_protocol.training import EpisodeGRPOTrainer, prepare_training
from eval_protocol.training._batches import gather
from tests.training.tiny import colour_eval, numbered_rows, settings

LOSS_TYPES = ["grpo", "bnpo", "dr_grpo", "dapo", "cispo", "sapo", "luspo", "vespo"]


def says(text):
    return Message(role="user", content=text)


def place_of(row):
    return 4 * int(row.input_metadata.row_id) + row.execution_metadata.run_index


class Delegating(RolloutProcessor):
    """Two turns of its own, and between them as many sub-agents as `helpers(row)` says."""

    def __init__(self, helpers):
        self.helpers = helpers

    async def rollout(self, row, config):
        policy = config.policy_factory(row, config.completion_params)
        row.messages = [says("red")]
        row.messages.append((await policy.complete(row.messages)).message)
        for number in range(self.helpers(row)):
            helper = config.policy_factory(row, config.completion_params | {"max_tokens": 1 + number})
            await helper.complete([says("blue " * (1 + 2 * number))])
        row.messages.append(says("up down"))
        row.messages.append((await policy.complete(row.messages)).message)
        return row


def episode_trainer(model, folder, arguments, *, step_by_step=False, **changes):
    config = GRPOConfig(**settings(folder, **changes))
    return EpisodeGRPOTrainer(model, args=config, step_by_step=step_by_step, **arguments)


class Gradient(TrainerCallback):
    def on_pre_optimizer_step(self, *args, model, **kwargs):
        self.value = torch.cat([weight.grad.flatten() for weight in model.parameters()])


def gradient_and_reference(model, folder, helpers, **changes):
    """Of one step over three groups. One episode has no score, and no two others have the same advantage."""
    rows, batches, gradient = [], [], Gradient()
    function = colour_eval(
        lambda row: (place_of(row) ** 3 % 17) / (place_of(row) != 6),
        input_rows=[numbered_rows(3)],
        completion_params=[{"max_tokens": 4}],
        rollout_processor=Delegating(helpers),
    )
    setup = prepare_training(function, after_step=rows.extend)
    exact = {"max_grad_norm": 0, "temperature": 0.8, "shuffle_dataset": False, "epsilon_high": 1.5}
    trainer = episode_trainer(model, folder, setup.trainer_kwargs, **exact | changes)
    trainer.add_callback(gradient)
    compute_loss = trainer.compute_loss

    def watched(model, inputs, **kwargs):
        batches.extend(gather(inputs["advantages"].tolist()))
        return compute_loss(model, inputs, **kwargs)

    trainer.compute_loss = watched
    trainer.train()
    return gradient.value, reference(model, rows, batches, trainer.args) if rows else None, trainer


def reference(folder, rows, batches, args):
    """On the first pass over a batch every ratio is 1, so the loss types differ only in what they divide by."""
    model = AutoModelForCausalLM.from_pretrained(folder)
    scored = [row for row in rows if row.get_score() is not None]
    lengths = [sum(len(turn.completion_ids) for turn in row.get_turn_tokens()) for row in scored]
    advantages = []
    for row in scored:
        group = [other.get_score() for other in scored if other.input_metadata.row_id == row.input_metadata.row_id]
        advantages.append((row.get_score() - statistics.mean(group)) / (statistics.stdev(group) + 1e-4))

    def holds(batch, advantage):
        return any(abs(advantage - seen) < 1e-5 for seen in batch)

    for row, length, advantage in zip(scored, lengths, advantages, strict=True):
        (own,) = (batch for batch in batches if holds(batch, advantage))
        beside = sum(count for count, other in zip(lengths, advantages, strict=True) if holds(own, other))
        divisor = {
            "grpo": length * len(rows),
            "sapo": length * len(rows),
            "bnpo": beside * len(batches),
            "dr_grpo": args.max_completion_length * len(rows),
            "luspo": len(rows),
        }.get(args.loss_type, sum(lengths))
        for turn in row.get_turn_tokens():
            logits = model(torch.tensor([turn.prompt_ids + turn.completion_ids])).logits[0]
            logprobs = (logits[len(turn.prompt_ids) - 1 : -1] / args.temperature).log_softmax(-1)
            (-advantage / divisor * logprobs[range(len(logprobs)), turn.completion_ids].sum()).backward()
    return torch.cat([weight.grad.flatten() for weight in model.parameters()])


def relative_gap(gradient, expected):
    return float((gradient - expected).norm() / expected.norm())


def largest_logprob_gap(trainer):
    """Trains, and compares the logprobs from sampling with those that the loss is computed from."""
    gaps, compute_loss, forward = [], trainer.compute_loss, trainer._get_per_token_logps_and_entropies

    def watched(model, inputs, **kwargs):
        def compared(*args, **kwargs):
            results = forward(*args, **kwargs)
            counted = inputs["completion_mask"] * inputs["tool_mask"]
            gaps.append(((results[0] - inputs["sampling_per_token_logps"]) * counted).abs().max().item())
            return results

        trainer._get_per_token_logps_and_entropies = compared
        loss = compute_loss(model, inputs, **kwargs)
        del trainer._get_per_token_logps_and_entropies
        return loss

    trainer.compute_loss = watched
    trainer.train()
    return max(gaps)
