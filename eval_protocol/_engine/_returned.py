"""What an eval function returns, as results that are checked and that no later call can change."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from pydantic import ValidationError

from eval_protocol._engine._jobs import keep_identity
from eval_protocol._secrets import scrub
from eval_protocol.exceptions import EvalProtocolError
from eval_protocol.models import EvaluateResult, EvaluationRow, MetricResult, Status, misfit, own_copy, remark

# The statistics add up squares.
_LARGEST_SCORE = 1e150
_RESULT_FIELDS = {"is_score_valid", "reason", "metrics", "error"}


class BadResultError(EvalProtocolError):
    pass


def with_result(row: EvaluationRow, value: Any) -> EvaluationRow:
    if isinstance(value, EvaluationRow):
        row = keep_identity(value, row)
        value = row.evaluation_result
        if value is None:
            return row
    else:
        keep_identity(row, row)
    if isinstance(value, Mapping):
        value = _from_named_scores(row, value)
    elif _is_number(value):
        value = EvaluateResult(score=float(value))
    elif not isinstance(value, EvaluateResult):
        kind = "None" if value is None else f"a {type(value).__name__}"
        asserts = " If it only asserts, set score_asserts=True." * (value is None)
        raise BadResultError(
            f"The scorer returned {kind}. Return a number, a bool, an EvaluateResult, named scores or the row.{asserts}"
        )
    row.evaluation_result = _checked(value)
    return row


def with_results(rows: Sequence[EvaluationRow], given: list[EvaluationRow], values: Any) -> list[EvaluationRow]:
    values = values.tolist() if hasattr(values, "tolist") else values
    if not isinstance(values, list | tuple) or not values:
        raise BadResultError("The scorer must return a non-empty list, with a row or a score for each row.")
    returned = {value.execution_metadata.rollout_id: value for value in values if isinstance(value, EvaluationRow)}
    ids = [row.execution_metadata.rollout_id for row in rows]
    if returned.keys() & set(ids):
        # Ranking scorers sort their rows, so the ids decide which is which.
        left_out = EvaluateResult(score=0.0, is_score_valid=False, reason="The scorer did not return this row")
        values = [returned.get(rollout_id, left_out) for rollout_id in ids]
    elif list(map(id, given)) != list(map(id, rows)):
        raise BadResultError("The scorer changed its list of rows, so its scores cannot be matched. Return the rows.")
    if len(values) != len(rows):
        raise BadResultError(f"The scorer returned {len(values)} results for {len(rows)} rows.")
    return [_with_own_fault(row, value) for row, value in zip(rows, values, strict=True)]


def _with_own_fault(row: EvaluationRow, value: Any) -> EvaluationRow:
    """One bad value costs its row, and not its group."""
    try:
        return with_result(row, value)
    except EvalProtocolError as error:
        return mark_unscored(row, Status.error(str(error)))


def mark_unscored(row: EvaluationRow, status: Status) -> EvaluationRow:
    if row.eval_metadata is not None:
        row.eval_metadata.status = status
    row.evaluation_result = EvaluateResult(score=0.0, is_score_valid=False, error=status.message)
    return row


def _is_number(value: Any) -> bool:
    return hasattr(value, "__float__") and not isinstance(value, str)


def _checked(given: EvaluateResult) -> EvaluateResult:
    """A copy, since a scorer may fill in one object again and again. Its assignments were not validated."""
    result: EvaluateResult = own_copy(given)
    result.is_score_valid = bool(result.is_score_valid)
    score = float(result.score) if _is_number(result.score) else math.nan
    if result.is_score_valid and not abs(score) <= _LARGEST_SCORE:
        limit = f", and the largest that can be averaged is {_LARGEST_SCORE:g}" * math.isfinite(score)
        raise BadResultError(f"The scorer gave the score {result.score!r}{limit}")
    result.score = score if _is_number(result.score) else 0.0
    if not isinstance(metrics := result.metrics or {}, Mapping):
        raise BadResultError(f"The scorer's metrics are a {type(metrics).__name__}, and not a dict by name")
    result.metrics = {str(name): _checked_metric(name, metric) for name, metric in metrics.items()}
    if result.error or not result.is_score_valid:  # These tend to quote an exception.
        result.error, result.reason = (
            None if text is None else scrub(str(text)) for text in (result.error, result.reason)
        )
    return result


def _checked_metric(name: object, given: Any) -> MetricResult:
    if isinstance(given, MetricResult) and _is_number(given.score):
        metric = given
    else:
        try:
            metric = MetricResult.model_validate(vars(given) if isinstance(given, MetricResult) else given)
        except ValidationError:
            raise BadResultError(f"The scorer's metric {name!r} is not a MetricResult(score=, reason=)") from None
    metric.score, metric.is_score_valid = float(metric.score), bool(metric.is_score_valid)
    if _LARGEST_SCORE < abs(metric.score) < math.inf:
        metric.is_score_valid = False
    return metric


def _from_named_scores(row: EvaluationRow, named: Mapping[Any, Any]) -> EvaluateResult:
    """Each is a metric. The one called "score" is the row's, and without it their mean is."""
    try:
        result = EvaluateResult(score=0, **{name: value for name, value in named.items() if name in _RESULT_FIELDS})
    except ValidationError as error:
        raise BadResultError(misfit("The scorer's dict", error)) from None
    parts = {str(name): _as_metric(name, value) for name, value in named.items() if name not in _RESULT_FIELDS}
    if not parts:
        raise BadResultError('The scorer returned a dict with no score in it. Return one such as {"correct": 1.0}.')
    counted = {"score": parts.pop("score")} if "score" in parts else parts
    if len(counted) > 1:
        if odd := [name for name, part in counted.items() if part.is_score_valid and not 0 <= part.score <= 1]:
            raise BadResultError(
                f"The scorer's {odd[0]!r} is not from 0 to 1, so a mean of its named scores would say little. "
                'Add the row\'s own score to the dict, as "score".'
            )
        remark(
            row, f'A row\'s score is the mean of {", ".join(sorted(counted))}. To choose it, add "score" to the dict.'
        )
    result.metrics |= parts
    result.score = fmean(part.score for part in counted.values())
    if causes := [f"{name} is unscored: {part.reason}" for name, part in counted.items() if not part.is_score_valid]:
        result.is_score_valid, result.reason = False, "; ".join(causes)
    elif result.reason is None:
        result.reason = "; ".join(part.reason for part in counted.values() if part.reason) or None
    return result


def _as_metric(name: object, value: Any) -> MetricResult:
    if isinstance(value, EvaluateResult):
        value = _checked(value)
        return MetricResult(
            score=value.score, is_score_valid=value.is_score_valid, reason=str(value.reason or value.error or "")
        )
    if value is None:
        return MetricResult(score=0, is_score_valid=False, reason="it is None")
    if _is_number(value):
        return MetricResult(score=float(value), reason="")
    if isinstance(value, MetricResult):
        return _checked_metric(name, own_copy(value))
    raise BadResultError(f"The scorer's {name!r} is a {type(value).__name__}. A named score is a number or a result.")
