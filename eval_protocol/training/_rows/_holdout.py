"""Keeping rows away from training, so that a gain on them means something."""

from collections.abc import Sequence
from typing import NamedTuple

from eval_protocol.exceptions import ConfigurationError
from eval_protocol.models import EvaluationRow, digest
from eval_protocol.rollouts import RolloutProcessor, description_of, inseparable

VALIDATION_SHARE = 0.1


class Split(NamedTuple):
    """Places among an eval's rows."""

    train: list[int]
    held: list[int]


def split_together(
    evals: Sequence[tuple[Sequence[EvaluationRow], RolloutProcessor]], amount: float, setting: str
) -> list[Split]:
    """Each eval's split. What one of them holds out, no other trains on."""
    splits = [_split(rows, amount, processor, setting) for rows, processor in evals]
    for (rows, processor), split in zip(evals, splits, strict=True):
        by_prompt = description_of(processor).single_turn and not any(row.tools for row in rows)
        held = {_question(rows[place], by_prompt) for place in split.held}
        for (others, _), other in zip(evals, splits, strict=True):
            if other is not split:
                other.train[:] = [place for place in other.train if _question(others[place], by_prompt) not in held]
            if not other.train:
                raise ConfigurationError(f"{setting} {amount:g} holds out, in one eval, every question of another.")
    return splits


def _split(rows: Sequence[EvaluationRow], amount: float, processor: RolloutProcessor, setting: str) -> Split:
    """Holds out a share of the different tasks below 1, or else that many.

    The choice follows a hash, and not the dataset's order. Rows with one id or one task go to the same side.
    """
    groups = inseparable(rows, description_of(processor))
    count = round(amount * len(groups)) if amount < 1 else int(amount)
    if not 2 <= count < len(groups):
        raise ConfigurationError(
            f"{setting} {amount:g} keeps {count} of {len(groups)} different questions back. At least 2 are needed "
            "to measure a gain, and at least 1 to train on. Rows that differ only in their id may count as one."
        )
    held = {place for group in groups[:count] for place in group}
    return Split([place for place in range(len(rows)) if place not in held], sorted(held))


def _question(row: EvaluationRow, by_prompt: bool) -> str:
    """What two evals can have in common, whatever their processors and system prompts."""
    asked = [message.model_dump(include={"content"}) for message in row.messages if message.role == "user"]
    if by_prompt:
        return digest(asked)
    info = row.input_metadata.dataset_info or {}
    # A loader notes each row's position.
    own = sorted(repr(item) for item in info.items() if not str(item[0]).startswith("data_loader_"))
    return digest([asked, repr(row.ground_truth), own] if asked or own else row.input_metadata.row_id)


def describe_split(
    train_rows: int, held_out: Sequence[EvaluationRow], processor: RolloutProcessor, validation: int = 0
) -> str:
    between = f" {validation:,} to validate on," if validation else ""
    sentence = f"{train_rows:,} rows to train on,{between} and {len(held_out):,} held out."
    tasks = len(inseparable(held_out, description_of(processor)))
    questions = len({row.input_metadata.row_id for row in held_out})
    if tasks == questions:
        return sentence
    return (
        f"{sentence} Those set only {tasks:,} different tasks under {questions:,} ids, and the comparison counts ids, "
        "so its interval is too narrow. Give rows that ask the same one id."
    )
