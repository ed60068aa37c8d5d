"""Keeping rows away from training, so that a gain on them means something."""

import inspect
from collections.abc import Sequence

from eval_protocol.environments import reset_arguments, takes_argument
from eval_protocol.exceptions import ConfigurationError
from eval_protocol.models import EvaluationRow, digest
from eval_protocol.rollouts import (
    AgentRolloutProcessor,
    EnvironmentRolloutProcessor,
    OpenEnvRolloutProcessor,
    RolloutProcessor,
    SingleTurnRolloutProcessor,
)


def hold_out(
    rows: Sequence[EvaluationRow], amount: float, processor: RolloutProcessor
) -> tuple[list[EvaluationRow], list[EvaluationRow]]:
    """The rows to train on, and those held out: a share of the questions below 1, or else that many.

    The choice follows a hash, and not the dataset's order. Rows that ask the same go to the same side.
    """
    keys = [digest(_task(row, processor)) for row in rows]
    questions = sorted(set(keys))
    count = round(amount * len(questions)) if amount < 1 else int(amount)
    if not 2 <= count < len(questions):
        raise ConfigurationError(
            f"--holdout {amount:g} keeps {count} of {len(questions)} different questions back. At least 2 are needed "
            "to measure a gain, and at least 1 to train on. Rows that differ only in their id may count as one."
        )
    held = set(questions[:count])
    return (
        [row for row, key in zip(rows, keys, strict=True) if key not in held],
        [row for row, key in zip(rows, keys, strict=True) if key in held],
    )


def _task(row: EvaluationRow, processor: RolloutProcessor) -> object:
    """What the model is set to do. The id cannot stand for that, since equal rows are given different ones."""
    prompt = _prompt(row)
    if isinstance(processor, SingleTurnRolloutProcessor | AgentRolloutProcessor):
        return prompt
    if isinstance(processor, OpenEnvRolloutProcessor):
        return [prompt, reset_arguments(row), processor._source.task(row)]
    if isinstance(processor, EnvironmentRolloutProcessor) and _may_take_seed(processor._factory):
        return [prompt, reset_arguments(row)]
    # The user's own code makes the task, from any part of the row.
    content = [prompt, row.input_metadata.dataset_info, row.ground_truth]
    return content if any(content) else row.input_metadata.row_id


def _may_take_seed(factory: object) -> bool:
    if not callable(reset := getattr(factory, "reset", None)):
        return True
    return takes_argument(inspect.signature(reset).parameters, "seed")


def _prompt(row: EvaluationRow) -> list[object]:
    messages = list(row.messages)
    while messages and messages[-1].role == "assistant":
        messages.pop()
    return [message.model_dump(include={"role", "content"}) for message in messages]
