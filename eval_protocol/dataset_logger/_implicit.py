"""Every row belongs to a listed experiment. Rows that come with no record get an implicit one."""

import hashlib
import re
from contextlib import suppress
from datetime import UTC, datetime

from pydantic import ValidationError

from eval_protocol.dataset_logger._snapshot import Snapshot
from eval_protocol.models import EvalMetadata, Experiment

SHARED_PREFIX = "logged-"

_GENERATED_ID = re.compile(r"[a-z]{2,}-[a-z]{2,}-\d{6}")


def names_an_experiment(row: Snapshot) -> bool:
    """False for the fresh id that every row made by hand is born with, which would make each its own experiment."""
    return bool(row.experiment_id) and (row.from_an_eval or not _GENERATED_ID.fullmatch(row.experiment_id or ""))


def shared_experiment_id(row: Snapshot, origin: str) -> str:
    """Rows made by hand are listed together when they share an origin (a process, a file), an eval name and a model."""
    key = repr((origin, row.columns.eval_name, row.columns.model))
    return SHARED_PREFIX + hashlib.sha256(key.encode()).hexdigest()[:12]


def implicit_experiment(experiment_id: str, row: Snapshot) -> Experiment:
    experiment = Experiment(
        experiment_id=experiment_id,
        invocation_id=row.columns.invocation_id if experiment_id == row.experiment_id else None,
        name=row.columns.eval_name or "logged rows",
        kind="eval" if row.columns.step is None else "training",
        model=row.columns.model,
        completion_params=row.completion_params,
        status="finished",
        created_at=datetime.fromtimestamp(row.columns.created_at, UTC),
        host=None,
        pid=None,
    )
    if row.eval_metadata:
        # A value of the wrong type in one row must not fail the commit that it shares with others.
        with suppress(ValidationError):
            about = EvalMetadata.from_json(row.eval_metadata.to_json())
            experiment.description, experiment.num_runs = about.description, about.num_runs
            experiment.passed_threshold, experiment.passed = about.passed_threshold, about.passed
    return experiment
