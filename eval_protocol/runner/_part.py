"""Running some of a dataset's rows, to look at a failure: --ep-row and --ep-failed."""

from dataclasses import dataclass

from eval_protocol import dataset_logger
from eval_protocol._spec import Dataset, Settings
from eval_protocol.dataset_logger import SqliteEvaluationRowStore, labels_of
from eval_protocol.exceptions import ConfigurationError, DatasetError, NotFoundError
from eval_protocol.models import Experiment

PART = "_part"
"""The mark of a run that has only chosen rows. Re-scoring keeps it."""


class NothingToRunError(ConfigurationError):
    """None of this case's rows was asked for, which is no fault of the case."""


@dataclass(frozen=True)
class Part:
    flag: str
    row_ids: frozenset[str]

    def describe(self, dataset: Dataset) -> str:
        note = f"A partial run ({self.flag}): {len(dataset):,} of {dataset.available:,} rows."
        absent = len(self.row_ids - {row.input_metadata.row_id for row in dataset})
        return note + (f" Failed rows that the dataset no longer has: {absent:,}." if absent else "")


def failed_run(store: SqliteEvaluationRowStore, ref: str) -> Experiment:
    try:
        return store.find_experiment(ref)
    except NotFoundError as error:
        raise ConfigurationError(f"--ep-failed: {error}") from None


def failed_part(store: SqliteEvaluationRowStore, ref: str) -> Part:
    """The questions of which any rollout is failing, or ended without a score."""
    run = failed_run(store, ref)
    labels = labels_of(store, run.experiment_id)
    rows = list(store.iter_scores(run.experiment_id))
    failed = frozenset(
        row.row_id or row.rollout_id
        for row in rows
        if row.outcome != "running"
        and (row.score is None or dataset_logger.is_failing(row.score, labels.get(row.rollout_id)))
    )
    if not failed and run.status != "finished":
        raise ConfigurationError(f"No row of run {run.experiment_id} has failed, but it is unfinished ({run.status}).")
    if not failed:
        raise NothingToRunError(f"No row of run {run.experiment_id} failed.")
    return Part(f"--ep-failed {run.experiment_id}", failed)


def check_found(part: Part, dataset: Dataset, settings: Settings) -> None:
    if len(dataset):
        return
    if settings.row is not None:
        raise NothingToRunError(f"--ep-row: none of the {dataset.available:,} rows has the id {settings.row!r}.")
    raise DatasetError(f"{part.flag}: the dataset has none of the rows that failed, such as {min(part.row_ids)!r}.")


def refuse_baselines(experiment: Experiment, settings: Settings) -> None:
    if (flag := experiment.fingerprint.get(PART)) and (settings.baseline or settings.save_baseline):
        raise ConfigurationError(
            f"Run {experiment.rescored_from} is partial ({flag}), so it cannot be saved as a baseline or gated on one."
        )
