"""Calling the eval function. Whatever it does, each row ends with a score or with the reason why it has none."""

import asyncio
import math
import time
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from pydantic import ValidationError

from eval_protocol._engine._before_scoring import Unscored
from eval_protocol._engine._caller import Caller, Overdue
from eval_protocol._engine._failures import error_status
from eval_protocol._engine._jobs import keep_identity
from eval_protocol._engine._tasks import being_cancelled
from eval_protocol._spec import Evaluation, required_parameters, row_parameter
from eval_protocol.exceptions import ConfigurationError, EvalProtocolError
from eval_protocol.models import EvalMetadata, EvaluateResult, EvaluationRow, MetricResult, Status

# pytest.skip(), xfail() and exit() speak for the whole test. They go by name, since the runner does not import pytest.
PYTEST_OUTCOMES = {"Skipped", "XFailed", "Exit"}


class _BadResultError(EvalProtocolError):
    pass


class Scorer:
    """An eval function with its arguments. Missing fixtures are refused here, before any model is called."""

    def __init__(self, evaluation: Evaluation, arguments: Mapping[str, Any]) -> None:
        self._evaluation = evaluation
        self._arguments = dict(arguments)
        given = {row_parameter(evaluation.mode), *arguments}
        if missing := [name for name in required_parameters(evaluation.function) if name not in given]:
            raise ConfigurationError(
                f"{evaluation.name} needs the fixture {', '.join(map(repr, missing))}, which only pytest provides. "
                f"Pass fixtures={{{missing[0]!r}: ...}} from Python, or give the parameter a default."
            )

    async def score(self, rows: Sequence[EvaluationRow], caller: Caller) -> list[EvaluationRow]:
        """One call of the function, on finished rollouts: a single one if it is pointwise. The order is kept."""
        evaluation = self._evaluation
        pointwise = evaluation.mode == "pointwise"
        given, before = list(rows), [Unscored(row) for row in rows]
        data = {"row": rows[0]} if pointwise else {"rows": given}
        started = time.perf_counter()
        try:
            value = await caller.call(
                partial(evaluation.function, **data, **self._arguments), evaluation.scorer_timeout
            )
            scored = [_with_result(rows[0], value)] if pointwise else _with_results(rows, given, value)
        except Overdue:
            message = f"The scorer took longer than scorer_timeout, {evaluation.scorer_timeout:g} s"
            scored = [self.unscored(row, Status.deadline_exceeded_error(message)) for row in rows]
        except BaseException as error:
            if _stops_the_run(error):
                raise
            prefix = "" if isinstance(error, _BadResultError) else "The scorer failed: "
            scored = [self.unscored(row, error_status(error, prefix)) for row in rows]
        for row, unscored in zip(scored, before, strict=True):
            unscored.note_changes(row)
            row.execution_metadata.eval_duration_seconds = time.perf_counter() - started
            self._settle(row)
        return scored

    def unscored(self, row: EvaluationRow, status: Status) -> EvaluationRow:
        """Mark a row that the function did not, or must not, score."""
        self._metadata(row).status = status
        row.evaluation_result = EvaluateResult(score=0.0, is_score_valid=False, error=status.message)
        return row

    def _settle(self, row: EvaluationRow) -> None:
        metadata, result = self._metadata(row), row.evaluation_result
        if metadata.status is not None and metadata.status.is_error():
            return
        if not isinstance(result, EvaluateResult):
            self.unscored(row, Status.error("The scorer did not set row.evaluation_result to an EvaluateResult"))
        elif result.is_score_valid and not (hasattr(result.score, "__float__") and math.isfinite(result.score)):
            self.unscored(row, Status.error(f"The scorer gave the score {result.score!r}"))
        elif misfit := _mend_metrics(result):
            self.unscored(row, Status.error(f"The scorer's metric {misfit!r} is not a MetricResult(score=, reason=)"))
        elif metadata.status is None or metadata.status.is_running():
            metadata.status = Status.eval_finished() if result.is_score_valid else Status.score_invalid()

    def _metadata(self, row: EvaluationRow) -> EvalMetadata:
        if row.eval_metadata is None:
            evaluation = self._evaluation
            row.eval_metadata = EvalMetadata(
                name=evaluation.name, num_runs=evaluation.num_runs, aggregation_method=evaluation.aggregation_method
            )
        return row.eval_metadata


def _mend_metrics(result: EvaluateResult) -> str | None:
    """Assignments are not validated, so a metric may be a dict. Gives the name of one that cannot be read."""
    result.metrics = result.metrics or {}
    for name, metric in result.metrics.items():
        try:
            result.metrics[name] = MetricResult.model_validate(metric)
        except ValidationError:
            return name
    return None


def _stops_the_run(error: BaseException) -> bool:
    if isinstance(error, asyncio.CancelledError):
        return being_cancelled()
    return isinstance(error, ConfigurationError | KeyboardInterrupt | GeneratorExit) or (
        type(error).__name__ in PYTEST_OUTCOMES
    )


def _with_result(row: EvaluationRow, value: Any) -> EvaluationRow:
    if isinstance(value, EvaluationRow):
        return keep_identity(value, row)
    if isinstance(value, EvaluateResult):
        row.evaluation_result = value
    elif hasattr(value, "__float__") and not isinstance(value, str):
        row.evaluation_result = EvaluateResult(score=float(value))
    else:
        kind = "None" if value is None else f"a {type(value).__name__}"
        raise _BadResultError(f"The scorer returned {kind}. Return a number, a bool, an EvaluateResult or the row.")
    return row


def _with_results(rows: Sequence[EvaluationRow], given: list[EvaluationRow], values: Any) -> list[EvaluationRow]:
    values = values.tolist() if hasattr(values, "tolist") else values
    if not isinstance(values, list | tuple) or not values:
        raise _BadResultError("The scorer must return a non-empty list, with a row or a score for each row.")
    returned = {value.execution_metadata.rollout_id: value for value in values if isinstance(value, EvaluationRow)}
    ids = [row.execution_metadata.rollout_id for row in rows]
    if returned.keys() & set(ids):
        # Ranking scorers sort their rows, so the ids decide which is which.
        left_out = EvaluateResult(score=0.0, is_score_valid=False, reason="The scorer did not return this row")
        values = [returned.get(rollout_id) or left_out.model_copy() for rollout_id in ids]
    elif list(map(id, given)) != list(map(id, rows)):
        raise _BadResultError("The scorer changed its list of rows, so its scores cannot be matched. Return the rows.")
    if len(values) != len(rows):
        raise _BadResultError(f"The scorer returned {len(values)} results for {len(rows)} rows.")
    return [_with_result(row, value) for row, value in zip(rows, values, strict=True)]
