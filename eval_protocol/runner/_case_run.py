"""One test case from start to verdict. This coroutine runs on the caller's thread."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any

from eval_protocol._collector import fewer_collections
from eval_protocol._engine import Caller, Pipeline, RunStoppedError, Scorer, Track, describe, on_rollout_loop
from eval_protocol._reports import check_writable, find_baseline
from eval_protocol._results import ExperimentResult
from eval_protocol._spec import Case, Evaluation, Settings
from eval_protocol.dataset_logger import default_db_path
from eval_protocol.exceptions import ConfigurationError, StoreError
from eval_protocol.models import CompletionParams, own_copy
from eval_protocol.rollouts import PolicyFactory, RolloutProcessor, RolloutProcessorConfig, SharedPolicies
from eval_protocol.runner._breaker import Breaker
from eval_protocol.runner._conclude import conclude
from eval_protocol.runner._prepare import Prepared, prepare

_WITHOUT_USER_COROUTINES = ("SingleTurnRolloutProcessor", "NoOpRolloutProcessor", "OpenEnvRolloutProcessor")


class Observer:
    """Hears of a case's experiments, also when the run is interrupted and returns nothing."""

    def started(self, tracks: Sequence[Track]) -> None: ...

    def finished(self, results: Sequence[ExperimentResult]) -> None: ...


async def run_case(
    evaluation: Evaluation,
    case: Case,
    settings: Settings,
    *,
    fixtures: Mapping[str, Any],
    observer: Observer,
    policies: PolicyFactory | None = None,
) -> list[ExperimentResult]:
    """`evaluation` already has the settings applied. A failed gate is a result; only what prevents a verdict raises."""
    arguments = {**fixtures, **case.kwargs}
    scorer = Scorer(evaluation, arguments)
    with fewer_collections():
        prepared = prepare(evaluation, case, settings)
    tracks = prepared.tracks
    baselines = [find_baseline(settings.baseline, track.experiment) if settings.baseline else None for track in tracks]
    if settings.save_baseline:
        check_writable(settings.save_baseline)
    results: list[ExperimentResult] = []
    stopped = None
    async with AsyncExitStack() as cleanups:
        cleanups.enter_context(fewer_collections())
        if settings.ray is not None:
            from eval_protocol.runner._ray import move_to_ray

            if policies is not None:
                raise ConfigurationError("--ep-ray cannot be used here: the model is in this process.")
            evaluation, scorer = move_to_ray(evaluation, case.members, arguments, settings, tracks, cleanups)
        pipeline = _pipeline(evaluation, case, settings, prepared, scorer, policies or SharedPolicies(), cleanups)
        on_loop = _here if _needs_one_loop(evaluation, case) and settings.ray is None else on_rollout_loop
        if not settings.rescore:
            set_up(evaluation.rollout_processor, cleanups, on_loop)
        for track in tracks:
            track.logger.log_experiment(track.experiment)
            track.logger.flush()  # A store that cannot be written is found before anything is paid for.
        observer.started(tracks)
        try:
            await on_loop(pipeline.run(prepared.groups, prepared.group_count))
        except RunStoppedError as error:
            stopped = str(error)
        except BaseException as error:
            interrupted = isinstance(error, asyncio.CancelledError | KeyboardInterrupt)
            stopped = "The run was interrupted." if interrupted else describe(error)
            raise
        finally:
            try:
                for track, baseline in zip(tracks, baselines, strict=True):
                    results.append(conclude(track, evaluation, settings, baseline, stopped))
            except StoreError:
                results.clear()
                raise
            finally:
                observer.finished(results)
    return results


def _needs_one_loop(evaluation: Evaluation, case: Case) -> bool:
    """An async scorer may share a client or a lock with the user's code in the rollout, and those work on one loop."""
    only_ours = type(evaluation.rollout_processor).__name__ in _WITHOUT_USER_COROUTINES
    own_client = any("http_client" in params for params in case.members)
    return inspect.iscoroutinefunction(evaluation.function) and (own_client or not only_ours)


async def _here(work: Coroutine[Any, Any, Any]) -> Any:
    return await work


def set_up(
    processor: RolloutProcessor, cleanups: AsyncExitStack, on_loop: Callable[[Any], Awaitable[Any]] = on_rollout_loop
) -> None:
    # Registered first, so that a setup that fails halfway is undone too.
    cleanups.callback(processor.cleanup)
    cleanups.push_async_callback(lambda: on_loop(processor.acleanup()))
    processor.setup()


def _pipeline(
    evaluation: Evaluation,
    case: Case,
    settings: Settings,
    prepared: Prepared,
    scorer: Scorer,
    policies: PolicyFactory,
    cleanups: AsyncExitStack,
) -> Pipeline:
    semaphore = asyncio.Semaphore(evaluation.max_concurrent_rollouts)
    configs, breakers = {}, {}
    for member, track in enumerate(prepared.tracks):
        params = {} if settings.rescore else case.members[member]
        config = configs[track] = processor_config(evaluation, params, semaphore)
        config.logger, config.policy_factory = track.logger, policies
        if settings.cache and not settings.rescore:
            from eval_protocol._engine import ReplyCache

            path = Path(settings.db or default_db_path()).expanduser().with_suffix(".replies.db")
            config.policy_factory = cache = ReplyCache(path, policies, member)
            track.notes.append(cache.describe)
            cleanups.callback(cache.close)
        has_worked = track in prepared.stored and prepared.stored[track].any_scored
        tolerant = evaluation.max_unscored == 1
        breakers[track] = Breaker(evaluation.max_concurrent_rollouts, has_worked=has_worked, tolerant=tolerant)
    return Pipeline(evaluation, scorer, Caller(), configs, breakers)


def processor_config(
    evaluation: Evaluation, params: CompletionParams, semaphore: asyncio.Semaphore
) -> RolloutProcessorConfig:
    """What the decorator's arguments say. The caller sets `logger` and `policy_factory`."""
    return RolloutProcessorConfig(
        # A processor that edits its parameters must not change the next run's.
        completion_params=own_copy(dict(params)),
        mcp_config_path=evaluation.mcp_config_path or "",
        semaphore=semaphore,
        server_script_path=evaluation.server_script_path,
        steps=evaluation.steps,
        kwargs=dict(evaluation.rollout_processor_kwargs or {}),
        exception_handler_config=evaluation.exception_handler_config,
    )
