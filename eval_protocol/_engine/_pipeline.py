"""Taking groups of jobs through rollout and scoring, on the rollout loop, with a bounded number in flight."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from eval_protocol._engine._attempts import overrides_call, roll_out, start_together
from eval_protocol._engine._before_scoring import undo_scoring
from eval_protocol._engine._caller import Caller
from eval_protocol._engine._scoring import Scorer
from eval_protocol._engine._track import Track
from eval_protocol._spec import Evaluation
from eval_protocol.models import EvaluationRow, Status
from eval_protocol.rollouts import RolloutProcessorConfig

if TYPE_CHECKING:
    from eval_protocol.runner import Breaker, Job

_SECONDS_TO_CLOSE = 10


class RunStoppedError(Exception):
    """The breaker tripped."""


class Pipeline:
    def __init__(
        self,
        evaluation: Evaluation,
        scorer: Scorer,
        caller: Caller,
        configs: Mapping[Track, RolloutProcessorConfig],
        breakers: Mapping[Track, Breaker],
    ) -> None:
        self._evaluation = evaluation
        self._scorer = scorer
        self._caller = caller
        self._configs = configs
        self._breakers = breakers
        self._scoring_slots = asyncio.Semaphore(evaluation.max_concurrent_evaluations)
        self._open: dict[Job, None] = {}
        self._stopping = False

    async def run(self, groups: Iterator[list[Job]], count: int) -> None:
        """Work through `count` groups. However that ends, no row is left as running."""
        evaluation = self._evaluation
        workers = min(count, evaluation.max_concurrent_rollouts + evaluation.max_concurrent_evaluations)
        try:
            if overrides_call(evaluation.rollout_processor):
                groups, workers = self._start_all(list(groups)), count
            await all_or_none([self._work(groups) for _ in range(workers)])
        finally:
            self._stopping = True
            await self._abort_open_jobs()

    def _start_all(self, groups: list[list[Job]]) -> Iterator[list[Job]]:
        runs: dict[tuple[Track, int | None], list[Job]] = {}
        for job in (job for group in groups for job in group if job.needs_rollout):
            runs.setdefault((job.track, job.row.execution_metadata.run_index), []).append(job)
            self._open[job] = None
        for (track, _), jobs in runs.items():
            start_together(jobs, self._evaluation.rollout_processor, self._configs[track])
        return iter(groups)

    async def _work(self, groups: Iterator[list[Job]]) -> None:
        for group in groups:
            self._open.update(dict.fromkeys(group))
            pending = [self._roll_out(job) for job in group if job.needs_rollout or job.first_attempt]
            if len(pending) == 1:
                await pending[0]
            elif pending:
                await all_or_none(pending)
            if pending or any(_waits(job.row) for job in group):
                await self._score(group)
            else:
                await asyncio.sleep(0)  # A long stretch of kept rows must not hold up the requests in flight.
            if self._stopping:
                return
            for job in group:
                self._close(job)

    async def _roll_out(self, job: Job) -> None:
        row = await roll_out(job, self._evaluation.rollout_processor, self._configs[job.track])
        if not row.rollout_status.is_error():
            job.track.logger.log(row)
        if reason := self._breakers[job.track].trips(row.execution_metadata.row_index or 0, job.error):
            raise RunStoppedError(f"Stopped because {reason}: {row.rollout_status.message}")

    async def _score(self, group: Sequence[Job]) -> None:
        ready = [job for job in group if not job.row.rollout_status.is_error()]
        if self._evaluation.mode == "groupwise" and len(ready) < len(self._configs):
            # The function tells the models apart by their place in the list, so it never gets part of a group.
            for job in ready:
                self._scorer.unscored(job.row, Status.error("Another rollout of its group failed"))
        elif ready:
            for job in ready:
                if not (
                    job.attempts or _waits(job.row)
                ):  # A resumed row with a score, in a group that is scored again.
                    _set_eval_status(undo_scoring(job.row), Status.eval_running())
            async with self._scoring_slots:
                rows = await self._scorer.score([job.row for job in ready], self._caller)
            for job, row in zip(ready, rows, strict=True):
                job.row = row
        for job in group:
            _log_ended(job)

    def _close(self, job: Job) -> None:
        del self._open[job]
        job.track.count(job.row)

    async def _abort_open_jobs(self) -> None:
        jobs = list(self._open)
        await cancel([asyncio.ensure_future(job.first_attempt) for job in jobs if job.first_attempt])
        for job in jobs:
            row = job.row
            if not job.attempts and _waits(row):
                continue  # It was only queued, and is in the store either as it was before or not at all.
            if row.rollout_status.is_running():
                row.rollout_status = Status.aborted("The run was stopped")
            elif _waits(row):
                _set_eval_status(row, Status.aborted("The run was stopped before this row was scored"))
            _log_ended(job)
            self._close(job)


def _waits(row: EvaluationRow) -> bool:
    metadata = row.eval_metadata
    return metadata is None or metadata.status is None or metadata.status.is_running()


def _set_eval_status(row: EvaluationRow, status: Status) -> None:
    if row.eval_metadata is not None:
        row.eval_metadata.status = status


def _log_ended(job: Job) -> None:
    if job.row.rollout_status.is_error():
        job.row.evaluation_result = None
        _set_eval_status(job.row, Status.error(job.row.rollout_status.message))
    job.track.logger.log(job.row)


async def all_or_none(work: Iterable[Awaitable[None]]) -> None:
    """Like a TaskGroup, but it raises the first error as it is, and does not wait for ever on a task that hangs on."""
    tasks = [asyncio.ensure_future(item) for item in work]
    try:
        if tasks:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_EXCEPTION)
            for task in done:
                task.result()
    finally:
        await cancel(tasks)


async def cancel(tasks: Sequence[asyncio.Future[Any]]) -> None:
    if running := [task for task in tasks if task.cancel()]:
        await asyncio.wait(running, timeout=_SECONDS_TO_CLOSE)
    for task in tasks:
        if task.done() and not task.cancelled():
            task.exception()  # Marks it as seen: only the first error is reported.
