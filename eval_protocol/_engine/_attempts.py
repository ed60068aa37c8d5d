"""Getting one finished rollout out of a processor, whatever it raises. Every attempt starts from a fresh row."""

import asyncio
import dataclasses
import time
from collections.abc import Awaitable, Callable, Sequence

from eval_protocol._engine._failures import error_status
from eval_protocol._secrets import scrub
from eval_protocol.exceptions import ConfigurationError, EvalProtocolError, StoreError, exception_for_status_code
from eval_protocol.models import EvaluationRow, Status
from eval_protocol.rollouts import RolloutProcessor, RolloutProcessorConfig, with_retries


class Rollout:
    """One row's way through its attempts. `row` is always the latest state of it."""

    def __init__(self, row: EvaluationRow, fresh: Callable[[], EvaluationRow]) -> None:
        self.row = row
        self.fresh = fresh
        self.error: BaseException | None = None
        self.attempts = 0
        self.first_attempt: Awaitable[EvaluationRow] | None = None

    def fail(self, error: BaseException) -> None:
        self.error = error
        status = self.row.rollout_status
        if status.is_error():
            status.message = scrub(status.message)
        else:
            self.row.rollout_status = error_status(error)


def overrides_call(processor: RolloutProcessor) -> bool:
    return type(processor).__call__ is not RolloutProcessor.__call__


def start_together(rollouts: Sequence[Rollout], processor: RolloutProcessor, config: RolloutProcessorConfig) -> None:
    """Give a processor that overrides `__call__` a whole run at once, as it expects."""
    for rollout in rollouts:
        config.logger.log(rollout.row)
        rollout.attempts = 1
    tasks = list(processor([rollout.row for rollout in rollouts], config))
    if len(tasks) != len(rollouts):
        for task in tasks:
            task.cancel()
        raise ConfigurationError(f"{type(processor).__name__} returned {len(tasks)} tasks for {len(rollouts)} rows.")
    for rollout, task in zip(rollouts, tasks, strict=True):
        rollout.first_attempt = task


async def roll_out(rollout: Rollout, processor: RolloutProcessor, config: RolloutProcessorConfig) -> EvaluationRow:
    """The finished row, or the last attempt's with an error status. Only what would spoil every row is raised."""
    try:
        await with_retries(lambda: attempt(rollout, processor, config), config.exception_handler_config)
    except (ConfigurationError, StoreError):
        raise
    except (Exception, asyncio.CancelledError) as error:
        if being_cancelled():
            raise
        rollout.fail(error)
    return rollout.row


def being_cancelled() -> bool:
    """Tells our own cancellation from a CancelledError that leaked out of user code."""
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0


async def attempt(rollout: Rollout, processor: RolloutProcessor, config: RolloutProcessorConfig) -> None:
    if rollout.first_attempt is not None:
        pending, rollout.first_attempt = rollout.first_attempt, None
        result = await pending
    elif overrides_call(processor):
        retry_config = dataclasses.replace(config, kwargs={**config.kwargs, "start_server": rollout.attempts == 0})
        result = await processor([_begin(rollout, config)], retry_config)[0]
    else:
        async with config.semaphore:
            started = time.perf_counter()
            result = await processor.rollout(_begin(rollout, config), config)
            if isinstance(result, EvaluationRow) and result.execution_metadata.rollout_duration_seconds is None:
                result.execution_metadata.rollout_duration_seconds = time.perf_counter() - started
    if not isinstance(result, EvaluationRow):
        raise ConfigurationError(f"{type(processor).__name__} must return the row, not {type(result).__name__}.")
    row = rollout.row = keep_identity(result, rollout.row)
    if row.rollout_status.is_error():
        raise exception_for_status_code(row.rollout_status.code, row.rollout_status.message) or EvalProtocolError()
    if config.post_processor is not None:
        config.post_processor.process(row)
    if row.rollout_status.is_running():
        row.rollout_status = Status.rollout_finished()


def _begin(rollout: Rollout, config: RolloutProcessorConfig) -> EvaluationRow:
    if rollout.attempts:
        rollout.row = rollout.fresh()
    rollout.attempts += 1
    config.logger.log(rollout.row)
    return rollout.row


def keep_identity(returned: EvaluationRow, given: EvaluationRow) -> EvaluationRow:
    """User code may hand back a row that it built anew. It takes the place of the one that it was given."""
    if returned is not given:
        for name in ("invocation_id", "experiment_id", "rollout_id", "run_id", "row_index", "run_index", "training"):
            setattr(returned.execution_metadata, name, getattr(given.execution_metadata, name))
        for name in given.execution_metadata.model_fields_set - returned.execution_metadata.model_fields_set:
            setattr(returned.execution_metadata, name, getattr(given.execution_metadata, name))
        returned.input_metadata.row_id = given.input_metadata.row_id
        returned.input_metadata.completion_params = given.input_metadata.completion_params
        returned.eval_metadata = returned.eval_metadata or given.eval_metadata
        returned.pid = given.pid
        if returned.rollout_status.is_running():
            returned.rollout_status = given.rollout_status
    return returned
