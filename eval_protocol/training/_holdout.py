"""Keeping rows away from training, so that a gain on them means something."""

from collections.abc import Sequence

from eval_protocol.exceptions import ConfigurationError
from eval_protocol.models import EvaluationRow
from eval_protocol.models._row import digest


def hold_out(
    rows: Sequence[EvaluationRow], amount: float, *, prompt_is_task: bool
) -> tuple[list[EvaluationRow], list[EvaluationRow]]:
    """The rows to train on, and those held out: a share of the questions below 1, or else that many.

    The choice follows a hash, and not the dataset's order. Rows that ask the same go to the same side. That is those
    with one id, or, where no environment makes a task of its own from the id, those with the same prompt.
    """
    keys = [digest(_prompt(row) if prompt_is_task else row.input_metadata.row_id) for row in rows]
    questions = sorted(set(keys))
    count = round(amount * len(questions)) if amount < 1 else int(amount)
    if not 2 <= count < len(questions):
        raise ConfigurationError(
            f"--holdout {amount:g} keeps {count} of {len(questions)} different questions back. At least 2 are needed "
            "to measure a gain, and at least 1 to train on."
        )
    held = set(questions[:count])
    return (
        [row for row, key in zip(rows, keys, strict=True) if key not in held],
        [row for row, key in zip(rows, keys, strict=True) if key in held],
    )


def _prompt(row: EvaluationRow) -> list[object]:
    messages = list(row.messages)
    while messages and messages[-1].role == "assistant":
        messages.pop()
    return [message.model_dump(include={"role", "content"}) for message in messages]
