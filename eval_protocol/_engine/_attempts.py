"""Getting one finished rollout out of a processor, whatever it raises. Every attempt starts from a fresh row."""

import asyncio
import dataclasses
import time
from collections.abc import Sequence
from functools import partial
from typing import Any

from eval_protocol._engine._jobs import Job, Lane, keep_identity
from eval_protocol._engine._stages import Stages
from eval_protocol._engine._tasks import being_cancelled
from eval_protocol._spec import Evaluation
from eval_protocol.exceptions import ConfigurationError, EvalProtocolError, StoreError, exception_for_status_code
from eval_protocol.models import POLICY, CompletionParams, EvaluationRow, Status, own_copy, remark
from eval_protocol.policies import Backends, CallScope, Ledger, Policy, RecordedPolicy, ledger_of
from eval_protocol.rollouts import RolloutProcessor, RolloutProcessorConfig, description_of, with_retries

_PLAYED_AGAIN = (
    "{count} row{s} failed after the model had replied, and started over. The earlier replies are among the row's "
    "discarded calls."
)


class Attempts:
    def __init__(self, evaluation: Evaluation, backends: Backends, stages: Stages) -> None:
        self._stages = stages
        self._evaluation = evaluation
        self._processor = evaluation.rollout_processor
        self._plays = description_of(self._processor).plays
        self._backends = backends
        self._semaphore = asyncio.Semaphore(evaluation.max_concurrent_rollouts)
        self._configs: dict[Lane, RolloutProcessorConfig] = {}
        self._ledgers: dict[str | None, Ledger] = {}
        self.takes_whole_runs = type(self._processor).__call__ is not RolloutProcessor.__call__

    async def until_done(self, job: Job) -> None:
        """It ends finished, or with the last attempt's error. Only what would spoil every row is raised."""
        try:
            await with_retries(partial(self.once, job), self._evaluation.exception_handler_config)
        except (ConfigurationError, StoreError):
            raise
        except (Exception, asyncio.CancelledError) as error:
            if being_cancelled():
                raise
            job.fail(error)

    async def once(self, job: Job) -> None:
        config, rollout_id = self.config(job.lane), job.row.execution_metadata.rollout_id
        try:
            result = await self._ask_processor(job, config)
            if not isinstance(result, EvaluationRow):
                name = type(self._processor).__name__
                raise ConfigurationError(f"{name} must return the row, not {type(result).__name__}.")
            job.row = keep_identity(result, job.row)
            if job.row.evaluation_result is not None:  # It may be handed back for other rows too.
                job.row.evaluation_result = own_copy(job.row.evaluation_result)
        except SystemExit as error:  # It would end the process, and with status 0 pass for success.
            raise RuntimeError(f"{type(self._processor).__name__} raised {error!r}") from error
        finally:
            if ledger := self._ledgers.pop(rollout_id, None):
                ledger.close(job.row)
        status = job.row.rollout_status
        if status.is_error():
            raise exception_for_status_code(status.code, status.message) or EvalProtocolError()
        if config.post_processor is not None:
            config.post_processor.process(job.row)
        if job.needs_rollout:
            job.row.rollout_status = Status.rollout_finished()

    def start_together(self, lane: Lane, jobs: Sequence[Job]) -> None:
        """Give a processor that overrides `__call__` a whole run at once, as it expects."""
        with CallScope([self._begin(job) for job in jobs]):
            tasks = list(self._processor([job.row for job in jobs], self.config(lane)))
        if len(tasks) != len(jobs):
            for task in tasks:
                task.cancel()
            name = type(self._processor).__name__
            raise ConfigurationError(f"{name} returned {len(tasks)} tasks for {len(jobs)} rows.")
        for job, task in zip(jobs, tasks, strict=True):
            job.first_attempt = task

    async def _ask_processor(self, job: Job, config: RolloutProcessorConfig) -> Any:
        if job.first_attempt is not None:
            pending, job.first_attempt = job.first_attempt, None
            return await pending
        if self.takes_whole_runs:
            config = dataclasses.replace(config, kwargs={**config.kwargs, "start_server": job.attempts == 0})
            with CallScope([self._begin(job)]):
                return await self._processor([job.row], config)[0]
        async with config.semaphore:
            started = time.perf_counter()
            with CallScope([self._begin(job)]):
                result = await self._processor.rollout(job.row, config)
            if isinstance(result, EvaluationRow) and result.execution_metadata.rollout_duration_seconds is None:
                result.execution_metadata.rollout_duration_seconds = time.perf_counter() - started
            return result

    def _begin(self, job: Job) -> Ledger:
        failed = job.row
        if job.attempts:
            job.row = job.fresh()
        if self._plays and job.row is not failed:
            job.replaces(failed)
            if job.attempts and any(call.role == POLICY for call in failed.execution_metadata.calls or ()):
                remark(job.row, _PLAYED_AGAIN)
        job.attempts += 1
        self._stages.began(job)
        # A second attempt means that the first was no good, and replaying it would fail in the same way.
        replies = job.lane.cache.replies_for(job.row, replay=job.attempts == 1) if job.lane.cache else None
        ledger = self._ledgers[job.row.execution_metadata.rollout_id] = Ledger(job.row, self._backends, replies=replies)
        return ledger

    def config(self, lane: Lane) -> RolloutProcessorConfig:
        if lane not in self._configs:
            evaluation = self._evaluation
            self._configs[lane] = RolloutProcessorConfig(
                # A processor that edits its parameters must not change the next run's.
                completion_params=own_copy(dict(lane.params)),
                mcp_config_path=evaluation.mcp_config_path or "",
                semaphore=self._semaphore,
                server_script_path=evaluation.server_script_path,
                steps=evaluation.steps,
                logger=lane.logger,
                kwargs=dict(evaluation.rollout_processor_kwargs or {}),
                exception_handler_config=evaluation.exception_handler_config,
                policy_factory=partial(self._policy, lane),
            )
        return self._configs[lane]

    def _policy(self, lane: Lane, row: EvaluationRow, params: CompletionParams, role: str = POLICY) -> Policy:
        # By its id first, since a processor may play rows in a task that it started for another.
        ledger = self._ledgers.get(row.execution_metadata.rollout_id) or ledger_of(row)
        own = lane.own_policies(row, params) if lane.own_policies and role == POLICY else None
        return RecordedPolicy(self._backends.of(params), ledger, role, own)
