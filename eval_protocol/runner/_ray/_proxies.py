"""The processor and the scorer that the driver's pipeline uses in place of the user's."""

import builtins
import dataclasses
import inspect
import pickle
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import AsyncExitStack
from functools import partial
from typing import Any

from eval_protocol import exceptions
from eval_protocol._engine import Caller, Scorer, Track, on_rollout_loop
from eval_protocol._spec import Evaluation, Settings
from eval_protocol.dataset_logger import DatasetLogger
from eval_protocol.exceptions import ConfigurationError, EvalProtocolError, UnavailableError
from eval_protocol.models import CompletionParams, EvaluationRow, Status
from eval_protocol.policies import Meter
from eval_protocol.rollouts import (
    BackoffConfig,
    ExceptionHandlerConfig,
    NoOpRolloutProcessor,
    ProcessorDescription,
    RolloutProcessor,
    RolloutProcessorConfig,
    description_of,
)
from eval_protocol.runner._ray._cluster import Cluster
from eval_protocol.runner._ray._mail import Failure, Kind, LostError, Update
from eval_protocol.runner._ray._pool import Pool
from eval_protocol.runner._ray._shipment import Surroundings, by_value, dumps, pack, work_for_ray

_PLACEMENT_SECONDS = 60.0
_LOSSES_BEFORE_ALONE = 2
_QUICK_SCORE_SECONDS = 0.1
_FEWEST_QUEUED, _MOST_QUEUED = 2, 32


def move_to_ray(
    evaluation: Evaluation,
    members: Sequence[CompletionParams],
    arguments: Mapping[str, Any],
    settings: Settings,
    tracks: Sequence[Track],
    meter: Meter,
    cleanups: AsyncExitStack,
) -> tuple[Evaluation, Scorer]:
    """The eval and the scorer to give to the pipeline. What cannot be honoured is refused before Ray starts."""
    if settings.cache:
        raise ConfigurationError("--ep-cache cannot be used with --ep-ray: the cache is a file on this machine.")
    rolls_out = not settings.rescore and description_of(evaluation.rollout_processor).plays
    scores = evaluation.mode == "pointwise"
    if not (rolls_out or scores):
        raise ConfigurationError(
            f'--ep-ray has nothing to run: {evaluation.name} makes no rollouts here, and mode="{evaluation.mode}" '
            "scores on the driver. Run it without --ep-ray."
        )
    work = work_for_ray(evaluation, members if rolls_out else (), arguments if scores else None)
    packed = pack(work, cleanups.enter_context(by_value(evaluation.function)))
    surroundings = Surroundings.here(members, same_machine=settings.ray == "local")
    cluster = Cluster(settings.ray or "", settings.ray_resources or {})
    if cluster.has_working_dir():
        surroundings = surroundings.without_folder()
    useful = min(sum(track.experiment.total or 0 for track in tracks), _most_in_flight(evaluation, rolls_out, scores))
    size = settings.ray_workers or max(1, min(cluster.room(), useful))
    pool = Pool(cluster, size, settings.ray_timeout or _PLACEMENT_SECONDS, surroundings, packed, meter)
    cleanups.push_async_callback(lambda: on_rollout_loop(pool.close()))
    for track in tracks:
        track.notes.append(lambda: _summary(pool))
    scorer = _RemoteScorer(evaluation, arguments, pool) if scores else Scorer(evaluation, arguments)
    if settings.rescore:
        return dataclasses.replace(evaluation, rollout_processor=NoOpRolloutProcessor()), scorer
    return _with_remote_rollouts(evaluation, pool, tracks) if rolls_out else evaluation, scorer


def _most_in_flight(evaluation: Evaluation, rolls_out: bool, scores: bool) -> int:
    return max(rolls_out * evaluation.max_concurrent_rollouts, scores * evaluation.max_concurrent_evaluations)


def _summary(pool: Pool) -> str:
    lost = f" Workers lost: {pool.lost}. What they held was run again." if pool.lost else ""
    return f"Ray: {min(pool.started, pool.size)} of {pool.size} workers started.{lost}"


def _with_remote_rollouts(evaluation: Evaluation, pool: Pool, tracks: Sequence[Track]) -> Evaluation:
    # The worker, which has the real exception, says whether it deserves a retry. Counting and waiting stay here.
    backoff = (evaluation.exception_handler_config or ExceptionHandlerConfig()).backoff_config
    retries = ExceptionHandlerConfig({Exception}, dataclasses.replace(backoff, giveup_func=BackoffConfig.giveup_func))
    processor = _RemoteProcessor(pool, tracks)
    return dataclasses.replace(evaluation, rollout_processor=processor, exception_handler_config=retries)


async def _ask(
    pool: Pool, kind: Kind, member: int, row: EvaluationRow, on_loss: Callable[[bytes], None] = lambda _: None
) -> None:
    """`row` becomes the worker's, also when that failed or was interrupted.

    A lost worker is no fault of its rows, and uses none of their tries. Unless one of them is what kills workers.
    So a row that has lost two goes alone, and takes no other with it.
    """
    fresh = dumps(row)
    for losses in range(_LOSSES_BEFORE_ALONE + 1):
        try:
            alone = losses == _LOSSES_BEFORE_ALONE
            reply = await pool.ask(kind, member, fresh, alone=alone, recalled=partial(_become, row))
        except LostError:
            on_loss(fresh)
            continue
        if reply.row is not None:
            _become(row, reply.row)
        if reply.refusal is not None:
            pool.meter.hold([row], reply.refusal)
        if reply.failure is not None:
            raise _exception(reply.failure)
        return
    raise UnavailableError(
        f"Its {'rollout' if kind == 'rollout' else 'scorer'} was running on {_LOSSES_BEFORE_ALONE + 1} Ray workers "
        "when they died, the last time alone. It may crash the process, or run out of memory.",
        permanent=True,
    )


class _RemoteProcessor(RolloutProcessor):
    def __init__(self, pool: Pool, tracks: Sequence[Track]) -> None:
        self._pool = pool
        self._members = {track.experiment.experiment_id: member for member, track in enumerate(tracks)}
        self._logger: DatasetLogger = tracks[0].logger
        self._running: dict[str | None, EvaluationRow] = {}
        pool.on_update = self._log_update

    def describe_rollouts(self) -> ProcessorDescription:
        return ProcessorDescription(runs_user_coroutines=False)

    async def rollout(self, row: EvaluationRow, config: RolloutProcessorConfig) -> EvaluationRow:
        """`row` follows the worker's, so that a failed or interrupted episode is stored as far as it got."""
        execution = row.execution_metadata
        member = self._members[execution.experiment_id or ""]
        self._running[execution.rollout_id] = row
        try:
            await _ask(self._pool, "rollout", member, row, lambda fresh: self._logger.log(_become(row, fresh)))
        finally:
            del self._running[execution.rollout_id]
        return row

    def _log_update(self, update: Update) -> None:
        row = self._running.get(update.rollout_id)
        if row is None:
            return  # The episode is over, and its last state is stored.
        if update.first_new_message is None:
            self._logger.log(_become(row, update.data))
        else:
            execution = row.execution_metadata
            row.messages[update.first_new_message :], execution.usage, known, calls = pickle.loads(update.data)
            if calls:
                execution.calls = execution.calls or []
                execution.calls[known:] = calls
            self._logger.log_progress(row, update.first_new_message)


class _RemoteScorer(Scorer):
    def __init__(self, evaluation: Evaluation, arguments: Mapping[str, Any], pool: Pool) -> None:
        super().__init__(evaluation, arguments)
        self._pool = pool
        self._takes_turns = not inspect.iscoroutinefunction(evaluation.function)
        if self._takes_turns:
            pool.limits["score"] = _FEWEST_QUEUED

    async def score(self, rows: Sequence[EvaluationRow], caller: Caller) -> list[EvaluationRow]:
        (row,) = rows
        try:
            await _ask(self._pool, "score", 0, row)
        except UnavailableError as error:
            return [self.unscored(row, Status.error(str(error)))]
        if self._takes_turns:
            self._resize_queues(row.execution_metadata.eval_duration_seconds or 0)
        return [row]

    def _resize_queues(self, seconds: float) -> None:
        """Quick calls travel in batches. Slow ones wait here, for whichever worker is free first."""
        limit = self._pool.limits["score"]
        limit = limit + 1 if seconds < _QUICK_SCORE_SECONDS else limit // 2
        self._pool.limits["score"] = min(max(limit, _FEWEST_QUEUED), _MOST_QUEUED)


def _become(row: EvaluationRow, pickled: bytes) -> EvaluationRow:
    row.__setstate__(pickle.loads(pickled).__getstate__())
    return row


def _exception(failure: Failure) -> BaseException:
    homes = (exceptions, builtins, sys.modules.get("_pytest.outcomes"))
    kind = next((getattr(home, failure.type_name) for home in homes if hasattr(home, failure.type_name)), None)
    error: BaseException = (kind or ConfigurationError)(failure.message)
    if isinstance(error, EvalProtocolError):
        error.retry_after = failure.retry_after
    vars(error)["_given_up"] = not failure.retryable
    return error
