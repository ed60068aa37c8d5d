"""Calling the eval function. Whatever it does, each row ends with a score or with the reason why it has none."""

import asyncio
import inspect
import linecache
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from eval_protocol._engine._caller import Caller, Overdue
from eval_protocol._engine._failures import describe, error_status
from eval_protocol._engine._jobs import UnreadableRowError
from eval_protocol._engine._loops import outside_the_loop
from eval_protocol._engine._returned import BadResultError, mark_unscored, with_result, with_results
from eval_protocol._engine._tasks import being_cancelled
from eval_protocol._spec import Evaluation, required_parameters, row_parameter
from eval_protocol._user_code import is_user_code
from eval_protocol.exceptions import ConfigurationError
from eval_protocol.models import EvalMetadata, EvaluateResult, EvaluationRow, Status, Unscored, mend, remark

# pytest.skip(), xfail() and exit() speak for the whole test. They go by name, since the runner does not import pytest.
PYTEST_OUTCOMES = {"Skipped", "XFailed", "Exit"}
_FAILED_ASSERTS = (
    "Failed asserts left {count} row{s} out of the score. To count a failed assert as 0, set score_asserts=True."
)
_ERRORS_IN_THE_MEAN = (
    "The score includes {count} result{s} with an error. If the scorer failed, and not the model, return "
    "is_score_valid=False."
)


class Scorer:
    """An eval function with its arguments. Missing fixtures are refused here, before any model is called."""

    def __init__(self, evaluation: Evaluation, arguments: Mapping[str, Any]) -> None:
        self._evaluation = evaluation
        self._arguments = dict(arguments)
        self._is_async = inspect.iscoroutinefunction(evaluation.function)
        self.first_error: BaseException | None = None
        """With its frames, for a debugger."""
        given = {row_parameter(evaluation.mode), *arguments}
        if missing := [name for name in required_parameters(evaluation.function) if name not in given]:
            raise ConfigurationError(
                f"{evaluation.name} needs the fixture {', '.join(map(repr, missing))}, which only pytest provides. "
                f"Pass fixtures={{{missing[0]!r}: ...}} from Python, or give the parameter a default."
            )

    async def score(self, rows: Sequence[EvaluationRow], caller: Caller) -> list[EvaluationRow]:
        """One call of the function, on finished rollouts: a single one if it is pointwise. The order is kept."""
        evaluation = self._evaluation
        before = [Unscored(row) for row in rows]
        started = time.perf_counter()
        try:
            scored: list[EvaluationRow] = await caller.call(partial(self._call, rows), evaluation.scorer_timeout)
        except Overdue:
            message = f"The scorer took longer than scorer_timeout, {evaluation.scorer_timeout:g} s"
            scored = [self.unscored(row, Status.deadline_exceeded_error(message)) for row in rows]
        except BaseException as error:
            if _stops_the_run(error):
                raise
            scored = [self._failed(row, error) for row in rows]
        for row, unscored in zip(scored, before, strict=True):
            self._settle(row)
            unscored.note_changes(row)
            row.execution_metadata.eval_duration_seconds = time.perf_counter() - started
        return scored

    async def _call(self, rows: Sequence[EvaluationRow]) -> list[EvaluationRow]:
        """On the caller's thread, so that what is returned is copied before the function can run again."""
        evaluation, given, earlier = self._evaluation, list(rows), rows[0].evaluation_result if rows else None
        data = {"row": rows[0]} if evaluation.mode == "pointwise" else {"rows": given}
        call = partial(evaluation.function, **data, **self._arguments)
        value = call() if self._is_async else outside_the_loop(call)
        if inspect.isawaitable(value):
            value = await value
        if evaluation.mode != "pointwise":
            return with_results(rows, given, value)
        if value is None and evaluation.score_asserts:
            value = True if rows[0].evaluation_result is earlier else rows[0]
        return [with_result(rows[0], value)]

    def _failed(self, row: EvaluationRow, error: BaseException) -> EvaluationRow:
        if isinstance(error, BadResultError | UnreadableRowError):
            return self.unscored(row, error_status(error))
        self.first_error = self.first_error or error
        is_assert = _is_failed_assert(error, self._evaluation.function)
        if is_assert and self._evaluation.score_asserts and not mend(row):
            row.evaluation_result = EvaluateResult(score=0.0, reason=describe(error))
            return row
        self.unscored(row, error_status(error, "The scorer failed: "))
        if is_assert and self._evaluation.mode == "pointwise":
            remark(row, _FAILED_ASSERTS)
        return row

    def unscored(self, row: EvaluationRow, status: Status) -> EvaluationRow:
        """Mark a row that the function did not, or must not, score."""
        mend(row)
        self._metadata(row)
        return mark_unscored(row, status)

    def _settle(self, row: EvaluationRow) -> None:
        metadata, result = self._metadata(row), row.evaluation_result
        if metadata.status is not None and metadata.status.is_error():
            return
        if not isinstance(result, EvaluateResult):
            self.unscored(row, Status.error("The scorer did not set row.evaluation_result to an EvaluateResult"))
            return
        if result.error and result.is_score_valid:
            remark(row, _ERRORS_IN_THE_MEAN)
        if metadata.status is None or metadata.status.is_running():
            metadata.status = Status.eval_finished() if result.is_score_valid else Status.score_invalid()

    def _metadata(self, row: EvaluationRow) -> EvalMetadata:
        if row.eval_metadata is None:
            evaluation = self._evaluation
            row.eval_metadata = EvalMetadata(
                name=evaluation.name, num_runs=evaluation.num_runs, aggregation_method=evaluation.aggregation_method
            )
        return row.eval_metadata


def _is_failed_assert(error: BaseException, function: Callable[..., Any]) -> bool:
    """An `assert` statement inside a library checks that library, and says nothing about the answer."""
    if not isinstance(error, AssertionError):
        return type(error).__name__ == "Failed" and type(error).__module__ in ("builtins", "_pytest.outcomes")
    *_, (frame, line) = traceback.walk_tb(error.__traceback__)
    file = frame.f_code.co_filename
    if is_user_code(file) or frame.f_globals.get("__name__") == function.__module__:
        return True
    return not linecache.getline(file, line).lstrip().startswith("assert ")


def _stops_the_run(error: BaseException) -> bool:
    if isinstance(error, asyncio.CancelledError):
        return being_cancelled()
    return isinstance(error, ConfigurationError | KeyboardInterrupt | GeneratorExit) or (
        type(error).__name__ in PYTEST_OUTCOMES
    )
