"""The SQLite logger, and the default that follows the environment."""

import os
import threading
from contextlib import suppress
from pathlib import Path

from eval_protocol.dataset_logger._store import SqliteEvaluationRowStore
from eval_protocol.dataset_logger.dataset_logger import DatasetLogger
from eval_protocol.exceptions import StoreError
from eval_protocol.models import EvaluationRow, Experiment


def default_db_path() -> Path:
    """EP_DB_PATH, or ~/.eval_protocol/rollouts.db."""
    return Path(os.environ.get("EP_DB_PATH") or "~/.eval_protocol/rollouts.db").expanduser()


class SqliteDatasetLoggerAdapter(DatasetLogger):
    keeps_experiments = True

    def __init__(
        self, db_path: str | os.PathLike[str] | None = None, store: SqliteEvaluationRowStore | None = None
    ) -> None:
        if db_path is not None and store is not None:
            raise ValueError("Provide only one of db_path or store, not both.")
        self.store: SqliteEvaluationRowStore = store or logger_for(db_path).store
        self.db_path = self.store.db_path

    def log(self, row: EvaluationRow) -> None:
        self.store.log(row)

    def read(self, rollout_id: str | None = None) -> list[EvaluationRow]:
        return self.store.read(rollout_id)

    def log_progress(self, row: EvaluationRow, first_new_message: int) -> None:
        self.store.log_progress(row, first_new_message)

    def log_experiment(self, experiment: Experiment) -> None:
        self.store.log_experiment(experiment)

    def flush(self) -> None:
        self.store.flush()


_by_name: dict[str, SqliteDatasetLoggerAdapter] = {}
_by_file: dict[str, SqliteDatasetLoggerAdapter] = {}
_opening = threading.Lock()
_OPEN_FILES = 8


def logger_for(db_path: str | os.PathLike[str] | None = None) -> SqliteDatasetLoggerAdapter:
    """This process's logger for a store, which is created if need be. With no path, that of `default_db_path()`."""
    name = os.fspath(db_path or os.environ.get("EP_DB_PATH") or default_db_path())
    if not os.path.isabs(name):
        name = os.path.abspath(os.path.expanduser(name))
    if name not in _by_name:
        with _opening:
            file = os.path.realpath(name)
            if file not in _by_file:
                _by_file[file] = SqliteDatasetLoggerAdapter(store=SqliteEvaluationRowStore(name))
                # A test suite may use a store for each test, and would run out of file descriptors.
                for old in list(_by_file.values())[-_OPEN_FILES - 1 : -_OPEN_FILES]:
                    with suppress(StoreError):  # Its rows stay queued, and its own users are told.
                        old.store.close()
            _by_name[name] = _by_file[file]
    return _by_name[name]


class _DefaultLogger(DatasetLogger):
    """Follows EP_DB_PATH and DISABLE_EP_SQLITE_LOG at each use."""

    keeps_experiments = True

    def log(self, row: EvaluationRow) -> None:
        if storage_is_enabled():
            logger_for().log(row)

    def read(self, rollout_id: str | None = None) -> list[EvaluationRow]:
        return logger_for().read(rollout_id) if storage_is_enabled() else []

    def log_progress(self, row: EvaluationRow, first_new_message: int) -> None:
        if storage_is_enabled():
            logger_for().log_progress(row, first_new_message)

    def log_experiment(self, experiment: Experiment) -> None:
        if storage_is_enabled():
            logger_for().log_experiment(experiment)

    def flush(self) -> None:
        if storage_is_enabled():
            logger_for().flush()


def storage_is_enabled() -> bool:
    return os.environ.get("DISABLE_EP_SQLITE_LOG", "").lower() not in ("1", "true", "yes")


default_logger: DatasetLogger = _DefaultLogger()
