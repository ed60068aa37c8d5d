"""Keeping rows away from training, so that a gain on them means something."""

from collections.abc import Sequence

from eval_protocol.exceptions import ConfigurationError
from eval_protocol.models import EvaluationRow, digest
from eval_protocol.rollouts import RolloutProcessor, description_of


def hold_out(
    rows: Sequence[EvaluationRow], amount: float, processor: RolloutProcessor
) -> tuple[list[EvaluationRow], list[EvaluationRow]]:
    """The rows to train on, and those held out: a share of the questions below 1, or else that many.

    The choice follows a hash, and not the dataset's order. Rows that ask the same go to the same side.
    """
    task_of = description_of(processor).task
    keys = [digest(task_of(row)) for row in rows]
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
