"""One test case from start to verdict. This coroutine runs on the caller's thread."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from typing import Any

from eval_protocol._collector import fewer_collections
from eval_protocol._engine import (
    Breaker,
    Engine,
    OwnPolicies,
    ReplyCache,
    RunStoppedError,
    Scorer,
    Track,
    describe,
)
from eval_protocol._reports import check_writable, find_baseline
from eval_protocol._results import ExperimentResult
from eval_protocol._spec import Case, Evaluation, Settings
from eval_protocol.dataset_logger import ReplyFile, default_db_path
from eval_protocol.exceptions import ConfigurationError, StoreError
from eval_protocol.runner._budget import meter_for, reason_for_stopping
from eval_protocol.runner._conclude import conclude
from eval_protocol.runner._open_files import within_file_limit
from eval_protocol.runner._part import refuse_baselines
from eval_protocol.runner._prepare import Prepared, prepare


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
    policies: OwnPolicies | None = None,
) -> list[ExperimentResult]:
    """`evaluation` already has the settings applied. A failed gate is a result; only what prevents a verdict raises."""
    arguments = {**fixtures, **case.kwargs}
    scorer = Scorer(evaluation, arguments)
    results: list[ExperimentResult] = []
    stopped = None
    async with AsyncExitStack() as cleanups:
        cleanups.enter_context(fewer_collections())
        prepared = prepare(evaluation, case, settings, fixtures, cleanups)
        tracks = prepared.tracks
        refuse_baselines(tracks[0].experiment, settings)
        baselines = [
            find_baseline(settings.baseline, track.experiment, case) if settings.baseline else None for track in tracks
        ]
        if settings.save_baseline:
            check_writable(settings.save_baseline)
        meter = meter_for(evaluation, settings, tracks)
        if settings.ray is not None:
            from eval_protocol.runner._ray import move_to_ray

            if policies is not None:
                raise ConfigurationError("--ep-ray cannot be used here: the model is in this process.")
            evaluation, scorer = move_to_ray(evaluation, case.members, arguments, settings, tracks, meter, cleanups)
        else:
            evaluation = within_file_limit(evaluation, tracks)
        _equip(prepared, evaluation, case, settings, policies, cleanups)
        engine = Engine(evaluation, scorer, () if settings.ray else case.members, meter)
        cleanups.push_async_callback(engine.clean_up)
        if not settings.rescore:
            engine.set_up()
        for track in tracks:
            track.logger.log_experiment(track.experiment)
            track.logger.flush()  # A store that cannot be written is found before anything is paid for.
        observer.started(tracks)
        try:
            await engine.run(lambda pipeline: pipeline.stream(prepared.groups, prepared.group_count), lanes=len(tracks))
            stopped = reason_for_stopping(meter, evaluation)
        except RunStoppedError as error:
            stopped = str(error)
        except BaseException as error:
            interrupted = isinstance(error, asyncio.CancelledError | KeyboardInterrupt)
            stopped = "The run was interrupted." if interrupted else describe(error)
            raise
        finally:
            try:
                for track, baseline in zip(tracks, baselines, strict=True):
                    results.append(conclude(track, evaluation, case, settings, baseline, stopped))
            except StoreError:
                results.clear()
                raise
            finally:
                observer.finished(results)
    return results


def _equip(
    prepared: Prepared,
    evaluation: Evaluation,
    case: Case,
    settings: Settings,
    policies: OwnPolicies | None,
    cleanups: AsyncExitStack,
) -> None:
    """Tell each experiment's lane who plays its rows, and when to give up."""
    replies = ReplyFile(Path(settings.db or default_db_path()).expanduser()) if settings.cache else None
    if replies:
        cleanups.callback(replies.close)
    for member, track in enumerate(prepared.tracks):
        track.params, track.own_policies = {} if settings.rescore else case.members[member], policies
        if replies:
            track.cache = ReplyCache(replies, member)
            track.notes.append(track.cache.describe)
        if str(track.params.get("model")).startswith("hf/"):
            from eval_protocol.policies import placement_note

            track.notes.append(partial(placement_note, track.params))
        has_worked = track in prepared.stored and prepared.stored[track].any_scored
        tolerant = evaluation.max_unscored == 1
        track.breaker = Breaker(evaluation.max_concurrent_rollouts, has_worked=has_worked, tolerant=tolerant)
