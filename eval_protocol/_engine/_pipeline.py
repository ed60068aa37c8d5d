"""Taking jobs through rollout and scoring, with a bounded number in flight. No row is ever left as running."""

import asyncio
from collections.abc import Iterator, Sequence

from eval_protocol._engine._attempts import Attempts
from eval_protocol._engine._caller import Caller
from eval_protocol._engine._failures import is_from_user_code
from eval_protocol._engine._jobs import Job, Lane
from eval_protocol._engine._scoring import Scorer
from eval_protocol._engine._stages import Stages
from eval_protocol._engine._tasks import all_or_none, cancel
from eval_protocol._spec import Evaluation
from eval_protocol.models import EvaluationRow, Inputs, Status, mend, undo_scoring
from eval_protocol.policies import Backends, CallScope, Ledger, Replies
from eval_protocol.rollouts import description_of

_OUT_OF_BUDGET = "The run was stopped by --ep-max-cost"


class RunStoppedError(Exception):
    """A lane's breaker tripped."""


class Pipeline:
    """`stream` plays and scores. Whoever must act between the two, as training does, calls `play` and `score`.

    Make it on the caller's loop.
    """

    def __init__(self, evaluation: Evaluation, scorer: Scorer, backends: Backends, stages: Stages, lanes: int) -> None:
        self.caller = Caller()
        self.attempts = Attempts(evaluation, backends, stages)
        self._stages = stages
        self._evaluation = evaluation
        self._scorer = scorer
        self._backends = backends
        self._meter = backends.meter
        self._plays = description_of(evaluation.rollout_processor).plays
        self._lanes = lanes
        self._scoring_slots = asyncio.Semaphore(evaluation.max_concurrent_evaluations)
        self._open: dict[Job, None] = {}
        self._stopping = False

    async def stream(self, groups: Iterator[list[Job]], count: int) -> None:
        """Work through `count` groups, each of which is one call of the scorer."""
        evaluation = self._evaluation
        workers = min(count, evaluation.max_concurrent_rollouts + evaluation.max_concurrent_evaluations)
        if self.attempts.takes_whole_runs:
            listed = list(groups)
            runs: dict[tuple[Lane, int | None], list[Job]] = {}
            for job in (job for group in listed for job in group if job.needs_rollout):
                runs.setdefault((job.lane, job.row.execution_metadata.run_index), []).append(job)
                self._open[job] = None
            for (lane, _), jobs in runs.items():
                self.attempts.start_together(lane, jobs)
            groups, workers = iter(listed), count
        await all_or_none([self._work(groups) for _ in range(workers)])

    async def _work(self, groups: Iterator[list[Job]]) -> None:
        for group in groups:
            if self._meter.stopped and all(job.needs_rollout and not job.first_attempt for job in group):
                await asyncio.sleep(0)  # It is left for a resume. Rows that are played already are still counted.
                continue
            self._open.update(dict.fromkeys(group))
            pending = [self.play(job) for job in group if job.needs_rollout or job.first_attempt]
            if len(pending) == 1:
                await pending[0]
            elif pending:
                await all_or_none(pending)
            if pending or any(job.needs_score for job in group):
                await self.score(group)
            else:
                await asyncio.sleep(0)  # A long stretch of kept rows must not hold up the requests in flight.
            if self._stopping:
                return
            for job in group:
                self._close(job)

    async def play(self, job: Job) -> None:
        self._open[job] = None
        inputs = Inputs(job.fresh() if job.first_attempt else job.row) if self._plays else None
        await self.attempts.until_done(job)
        job.restore_ids()
        row, breaker = job.row, job.lane.breaker
        if inputs:
            inputs.note_on(row)
        if job.error and job.lane.first_error is None and is_from_user_code(job.error):
            job.lane.first_error = job.error
        if self._meter.holds(row):
            row.rollout_status = Status.aborted(_OUT_OF_BUDGET)
            self._log_ended(job)
            return
        if self._plays:
            self._meter.charge_own_client(row)
        if not row.rollout_status.is_error():
            self._stages.played(job)
        if breaker and (reason := breaker.trips(row.execution_metadata.row_index or 0, job.error)):
            raise RunStoppedError(f"Stopped because {reason}: {row.rollout_status.message}")

    async def score(self, group: Sequence[Job]) -> None:
        """A failed rollout is not shown to the scorer."""
        ready = [job for job in group if not job.row.rollout_status.is_error()]
        if any(self._meter.holds(job.row) for job in group):
            # A score of the rest would be another score than that of the whole group.
            for job in ready:
                if job.needs_score:
                    _set_eval_status(job.row, Status.aborted(_OUT_OF_BUDGET))
        elif len(ready) < self._lanes:
            # The function tells several models apart by their place in the list, so it needs a row of each.
            for job in ready:
                self._scorer.unscored(job.row, Status.error("Another rollout of its group failed"))
        else:
            for job in ready:
                if not (job.attempts or job.needs_score):  # It was resumed, and its group is scored again.
                    _set_eval_status(undo_scoring(job.row), Status.eval_running())
            async with self._scoring_slots:
                await self.call_scorer(ready)
            if any(self._meter.holds(job.row) for job in ready):
                for job in ready:
                    _set_eval_status(undo_scoring(job.row), Status.aborted(_OUT_OF_BUDGET))
        for job in group:
            self._log_ended(job)

    async def call_scorer(self, jobs: Sequence[Job]) -> None:
        ledgers = [Ledger(job.row, self._backends, scoring=True, replies=_scoring_replies(job)) for job in jobs]
        try:
            with CallScope(ledgers):
                rows = await self._scorer.score([job.row for job in jobs], self.caller)
            for job, row in zip(jobs, rows, strict=True):
                job.row = row
                job.restore_ids()
                job.lane.first_error = job.lane.first_error or self._scorer.first_error
        finally:
            for job, ledger in zip(jobs, ledgers, strict=True):
                ledger.close(job.row)

    def _log_ended(self, job: Job) -> None:
        if job.row.rollout_status.is_error():
            job.row.evaluation_result = None
            _set_eval_status(job.row, Status.error(job.row.rollout_status.message))
        self._stages.ended(job)

    def _close(self, job: Job) -> None:
        del self._open[job]
        job.lane.count(job.row, job.stored)

    async def abort(self) -> None:
        self._stopping = True
        jobs = list(self._open)
        await cancel([asyncio.ensure_future(job.first_attempt) for job in jobs if job.first_attempt])
        for job in jobs:
            mend(job.row)
            job.restore_ids()
            if not job.attempts and job.needs_score:
                continue  # It was only queued, and is in the store either as it was before or not at all.
            if job.needs_rollout:
                job.row.rollout_status = Status.aborted("The run was stopped")
            elif job.needs_score:
                _set_eval_status(job.row, Status.aborted("The run was stopped before this row was scored"))
            self._log_ended(job)
            self._close(job)


def _scoring_replies(job: Job) -> Replies | None:
    if job.lane.cache is None:
        return None
    # A judge's reply may be what the scorer failed on.
    failed_before = any(call.scoring for call in job.row.execution_metadata.calls or ())
    return job.lane.cache.replies_for(job.row, replay=not failed_before)


def _set_eval_status(row: EvaluationRow, status: Status) -> None:
    if row.eval_metadata is not None:
        row.eval_metadata.status = status
