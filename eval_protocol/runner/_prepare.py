"""Everything that is settled before the first model call: the experiments, and which jobs they need."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from eval_protocol._engine import Job, Track, outside_the_loop
from eval_protocol._spec import (
    Case,
    Dataset,
    Evaluation,
    RunIdentity,
    Settings,
    code_version,
    must_pass_rows,
    new_experiment,
    not_compared_notes,
)
from eval_protocol.dataset_logger import (
    DatasetLogger,
    SqliteDatasetLoggerAdapter,
    SqliteEvaluationRowStore,
    default_logger,
    logger_for,
    storage_is_enabled,
)
from eval_protocol.exceptions import ConfigurationError
from eval_protocol.models import Experiment
from eval_protocol.rollouts import description_of
from eval_protocol.runner import _reuse
from eval_protocol.runner._own_logger import OnCallersThread
from eval_protocol.runner._part import PART, Part, check_found, failed_part
from eval_protocol.runner._plan import JobMaker, dataset_job, plan


@dataclass(frozen=True)
class Prepared:
    tracks: list[Track]
    groups: Iterator[list[Job]]
    group_count: int
    stored: dict[Track, _reuse.StoredRows] = field(default_factory=dict)
    """The earlier rows of each experiment that is resumed or re-scored."""


def logger_of(evaluation: Evaluation, settings: Settings) -> DatasetLogger:
    """The default is pinned to one store here, so that a run cannot be split over two."""
    if evaluation.logger is not None and evaluation.logger is not default_logger:
        return evaluation.logger
    return logger_for(settings.db) if storage_is_enabled() else default_logger


def store_of(logger: DatasetLogger, flag: str) -> SqliteEvaluationRowStore:
    if not isinstance(logger, SqliteDatasetLoggerAdapter):
        raise ConfigurationError(f"{flag} needs the SQLite store. Remove logger= and DISABLE_EP_SQLITE_LOG.")
    return logger.store


def prepare(
    evaluation: Evaluation,
    case: Case,
    settings: Settings,
    fixtures: Mapping[str, Any],
    cleanups: AsyncExitStack | ExitStack,
) -> Prepared:
    """`cleanups` closes after all else, also when the case fails before it starts."""
    logger = logger_of(evaluation, settings)
    part = _part_of(settings, logger)
    if logger is not default_logger and not isinstance(logger, SqliteDatasetLoggerAdapter):
        logger = OnCallersThread(logger)
    if settings.rescore:
        identity = RunIdentity(evaluation, case, 0, fixtures)
        cleanups.callback(identity.note_state)
        return _prepare_rescore(evaluation, case, logger, settings.rescore, identity)
    # Before the dataset is loaded, as for a re-score: a loader may fill a table that the scorer reads.
    identities = [RunIdentity(evaluation, case, member, fixtures) for member in range(len(case.members))]
    for identity in identities:
        cleanups.callback(identity.note_state)
    dataset = outside_the_loop(partial(Dataset, evaluation, case, part.row_ids if part else None))
    if part:
        check_found(part, dataset, settings)
    experiments = [
        new_experiment(evaluation, case, member, dataset.digest, len(dataset), identity)
        for member, identity in enumerate(identities)
    ]
    tracks = [Track(experiment, logger, code_version(evaluation.function)) for experiment in experiments]
    whole = evaluation.max_dataset_rows is None and evaluation.filtered_row_ids is None
    whole = whole and settings.jsonl_path is None and case.datasets == 1 and part is None
    must_pass = None if evaluation.must_pass is None else must_pass_rows(evaluation, dataset, whole=whole)
    for track in tracks:
        track.must_pass = must_pass
        if part:
            track.experiment.fingerprint[PART] = part.flag
            track.notes.append(partial(str, part.describe(dataset)))
        track.notes.append(partial(_cautions, dataset, track.experiment))
    make: JobMaker = partial(dataset_job, dataset, description_of(evaluation.rollout_processor).plays)
    stored = {}
    if settings.resume:
        stored = _resume(tracks, identities, store_of(logger, "--ep-resume"), cleanups)
        make = _reuse.resuming(stored, make)
    places = ((row, run) for row in range(len(dataset)) for run in range(evaluation.num_runs))
    count = {"all": evaluation.num_runs, "question": len(dataset)}.get(
        evaluation.mode, evaluation.num_runs * len(dataset)
    )
    return _prepared(evaluation, tracks, plan(evaluation.mode, tracks, places, make), count, stored)


def _part_of(settings: Settings, logger: DatasetLogger) -> Part | None:
    if settings.failed is not None:
        return failed_part(store_of(logger, "--ep-failed"), settings.failed)
    return None if settings.row is None else Part(f"--ep-row {settings.row}", frozenset([str(settings.row)]))


def _cautions(dataset: Dataset, experiment: Experiment) -> str:
    """What makes the figures mean something other than they seem to."""
    cautions = []
    if dataset.shared_id is not None:
        cautions.append(f"Different rows share ids, such as {dataset.shared_id!r}, and count as one question.")
    if experiment.num_runs > 1 and experiment.completion_params.get("seed") is not None:
        cautions.append("Every repeat has the same seed, so the repeats are not independent samples.")
    return " ".join(cautions)


def _resume(
    tracks: list[Track],
    identities: Sequence[RunIdentity],
    store: SqliteEvaluationRowStore,
    claims: AsyncExitStack | ExitStack,
) -> dict[Track, _reuse.StoredRows]:
    stored = {}
    for track, identity in zip(tracks, identities, strict=True):
        if (found := _reuse.experiment_to_resume(store, track.experiment, identity)) is None:
            track.notes.append(lambda: "There was no run to resume, so this is a new one.")
            continue
        _reuse.take_over(store, found, track, claims)
        track.notes += [
            partial(str, note) for note in not_compared_notes(identity.not_compared_with(found.fingerprint))
        ]
        stored[track] = _reuse.StoredRows(store, found.experiment_id)
        _reuse.restore_run_ids(track, stored[track])
    return stored


def _prepare_rescore(
    evaluation: Evaluation, case: Case, logger: DatasetLogger, ref: str, identity: RunIdentity
) -> Prepared:
    store = store_of(logger, "--ep-rescore")
    stored = {}
    for old in _reuse.experiments_to_rescore(store, ref, evaluation.mode):
        rows = _reuse.StoredRows(store, old.experiment_id)
        if not rows.ids:
            raise ConfigurationError(f"Run {old.experiment_id} has no stored rollouts to score.")
        experiment = _reuse.rescored_experiment(old, new_experiment(evaluation, case, 0, "unknown", 0, identity), rows)
        stored[track := Track(experiment, logger, code_version(evaluation.function))] = rows
        if evaluation.must_pass is not None:
            track.must_pass = must_pass_rows(evaluation, rows.questions(), whole=False)
    tracks = list(stored)
    places = sorted(set(itertools.chain.from_iterable(rows.ids for rows in stored.values())))
    groups = plan(evaluation.mode, tracks, places, _reuse.rescoring(stored))
    return _prepared(evaluation, tracks, groups, len(places), stored)


def _prepared(
    evaluation: Evaluation,
    tracks: list[Track],
    groups: Iterator[list[Job]],
    count: int,
    stored: dict[Track, _reuse.StoredRows],
) -> Prepared:
    if evaluation.mode == "groupwise":
        _reuse.link_group([track.experiment for track in tracks])
    tracks[0].notes.append(partial(_groups_of_one, evaluation.mode, len(tracks), tracks[0].experiment.num_runs))
    return Prepared(tracks, groups, count, stored)


def _groups_of_one(mode: str, models: int, repeats: int) -> str:
    if mode == "groupwise" and models == 1:
        return (
            'Warning: mode="groupwise" compares models, and there is one, so each call of the function got a single '
            'row. To compare the repeats of a question, as training does, use mode="question" with num_runs.'
        )
    if mode == "question" and repeats == 1:
        return (
            'Warning: with mode="question" and num_runs=1, each call of the function got a single row. Raise num_runs.'
        )
    return ""
