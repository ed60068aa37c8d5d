"""A model's own best rollouts, as data for supervised training."""

from collections.abc import Iterable
from statistics import mean
from typing import Any

from eval_protocol._optional import require
from eval_protocol.exceptions import ConfigurationError, FailedPreconditionError
from eval_protocol.models import POLICY, EvaluationRow
from eval_protocol.tokens import Sample, turns_to_samples

_NOT_IN_THE_LOSS = -100


def sft_dataset(rows: Iterable[EvaluationRow], *, min_score: float | None = None) -> Any:
    """Each question's best rollout as `input_ids` and `labels`, for `SFTTrainer` with `max_length=None`.

    It is kept if it scores at least `min_score`, or without one above the mean of `rows`. The labels are the very ids
    that the policy sampled, in all its calls, so the rows must be from an hf/ or vllm/ model.
    """
    datasets = require("datasets", purpose="sft_dataset", install="trl peft")
    if not (records := sft_records(best_rollouts(rows, min_score))):
        bar = "above the mean" if min_score is None else f"at least {min_score:g}"
        raise FailedPreconditionError(f"No rollout scored {bar}, so there is nothing to train on.")
    return datasets.Dataset.from_list(records)


def best_rollouts(rows: Iterable[EvaluationRow], min_score: float | None) -> list[EvaluationRow]:
    scores: list[float] = []
    best: dict[str | None, tuple[float, EvaluationRow]] = {}
    for row in rows:
        if (score := row.get_score()) is not None:
            scores.append(score)
            if score > best.setdefault(row.input_metadata.row_id, (score, row))[0]:
                best[row.input_metadata.row_id] = score, row
    # `mean` is exact, so that equal scores are never above it.
    average = mean(scores or [0])
    return [row for score, row in best.values() if (score > average if min_score is None else score >= min_score)]


def sft_records(rows: Iterable[EvaluationRow]) -> list[dict[str, list[int]]]:
    return [
        {
            "input_ids": sample.prompt_ids + sample.completion_ids,
            "labels": [_NOT_IN_THE_LOSS] * len(sample.prompt_ids)
            + [
                token if counts else _NOT_IN_THE_LOSS
                for token, counts in zip(sample.completion_ids, sample.loss_mask, strict=True)
            ],
        }
        for row in rows
        for sample in _samples(row)
    ]


def _samples(row: EvaluationRow) -> list[Sample]:
    calls = [call for call in row.get_calls() if call.role == POLICY and not (call.discarded or call.scoring)]
    parts = (part for call in calls for m in call.messages if isinstance(m.content, list) for part in m.content)
    if any(part["type"] == "image_url" for part in parts):
        raise ConfigurationError("A rollout has images, and SFT is given only its token ids. Train on it with GRPO.")
    if not calls or not all(call.tokens and not call.token_error for call in calls):
        reason = next((call.token_error for call in calls if call.token_error), "Use an hf/ or vllm/ model.")
        raise ConfigurationError(f"Rollout {row.execution_metadata.rollout_id} lacks exact token ids. {reason}")
    return turns_to_samples([call.tokens for call in calls if call.tokens])
