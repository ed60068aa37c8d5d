"""Keeping rows away from training, so that a gain on them means something."""

from collections.abc import Sequence

from eval_protocol.exceptions import ConfigurationError
from eval_protocol.models import EvaluationRow
from eval_protocol.rollouts import RolloutProcessor, description_of, inseparable


def hold_out(
    rows: Sequence[EvaluationRow], amount: float, processor: RolloutProcessor
) -> tuple[list[EvaluationRow], list[EvaluationRow]]:
    """The rows to train on, and those held out: a share of the different tasks below 1, or else that many.

    The choice follows a hash, and not the dataset's order. Rows with one id or one task go to the same side.
    """
    groups = inseparable(rows, description_of(processor))
    count = round(amount * len(groups)) if amount < 1 else int(amount)
    if not 2 <= count < len(groups):
        raise ConfigurationError(
            f"--holdout {amount:g} keeps {count} of {len(groups)} different questions back. At least 2 are needed "
            "to measure a gain, and at least 1 to train on. Rows that differ only in their id may count as one."
        )
    held = {place for group in groups[:count] for place in group}
    return [row for place, row in enumerate(rows) if place not in held], [rows[place] for place in sorted(held)]


def describe_split(train_rows: int, held_out: Sequence[EvaluationRow], processor: RolloutProcessor) -> str:
    sentence = f"{train_rows:,} rows to train on, and {len(held_out):,} held out."
    tasks = len(inseparable(held_out, description_of(processor)))
    questions = len({row.input_metadata.row_id for row in held_out})
    if tasks == questions:
        return sentence
    return (
        f"{sentence} Those set only {tasks:,} different tasks under {questions:,} ids, and the comparison counts ids, "
        "so its interval is too narrow. Give rows that ask the same one id."
    )
