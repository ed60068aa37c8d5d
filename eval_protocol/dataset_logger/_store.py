"""The SQLite store."""

import json
import os
import re
import socket
import sqlite3
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, TypeVar

from eval_protocol._secrets import redact
from eval_protocol.dataset_logger._batch import Batch
from eval_protocol.dataset_logger._database import Handle, open_store
from eval_protocol.dataset_logger._figures import Figures
from eval_protocol.dataset_logger._labels import Label, read_labels
from eval_protocol.dataset_logger._process import is_dead
from eval_protocol.dataset_logger._progress import Follower
from eval_protocol.dataset_logger._reading import (
    Changes,
    RowScore,
    read_changes,
    read_experiments,
    read_rows,
    read_scores,
)
from eval_protocol.dataset_logger._schema import PROCESSES
from eval_protocol.dataset_logger._snapshot import bindable, take_snapshot
from eval_protocol.dataset_logger._sql import Connection, explained
from eval_protocol.dataset_logger._transaction import Transaction
from eval_protocol.dataset_logger._writer import Writer
from eval_protocol.exceptions import ConfigurationError, NotFoundError
from eval_protocol.models import EvaluationRow, Experiment, Summary

_T = TypeVar("_T")

_NEWEST_FIRST = "ORDER BY created_at DESC, rowid DESC"
_IN_DATASET_ORDER = "WHERE experiment_id = ? ORDER BY row_index, run_index, id"
_ROWS_PER_READ = 32
_SCORES_PER_READ = 2_000
_ROWS_PER_DELETE = 20_000


class SqliteEvaluationRowStore:
    """Rows and experiments in one file that threads and processes can share. Reads see this object's own writes.

    `auto_repair` is accepted for existing code. Whatever its value, a corrupt file is refused and left as it is.
    """

    _migrates = True

    def __init__(self, db_path: str | os.PathLike[str], auto_repair: bool = True) -> None:
        self._db_path = os.fspath(db_path)
        self._path = Path(db_path).expanduser().resolve()
        self._writing = Handle(self._path, writes=True)
        self._reading = Handle(self._path, writes=False, migrates=self._migrates)
        self._writer = Writer(self._writing, self._reading)
        self._figures = Figures()
        self._growing: dict[str, Follower] = {}
        with self._reading.transaction():
            pass

    @property
    def db_path(self) -> str:
        return self._db_path

    def log(self, row: EvaluationRow) -> None:
        """Queue a snapshot of the row. It is committed within about 100 ms."""
        log_as_json(self, row)

    def log_progress(self, row: EvaluationRow, first_new_message: int) -> None:
        """Queue only a running row's messages from this index on, and the calls that it has gained."""
        key = bindable(row.execution_metadata.rollout_id)
        if (follower := self._growing.get(key)) and follower.can_follow(row, first_new_message):
            self._writer.add((key, follower.take(row, first_new_message)))
        else:
            # The first call writes the row whole, so that there is always something to append to.
            snapshot = take_snapshot(row)
            self._writer.add(snapshot)
            self._growing[key] = Follower(row, snapshot.growth)

    def log_experiment(self, experiment: Experiment) -> None:
        self._writer.add(_safe_copy(experiment))

    def flush(self) -> None:
        """Return once everything logged so far is committed, or raise StoreError."""
        self._writer.flush()

    def close(self) -> None:
        """Flush, and let go of the file until the store is next used."""
        self.flush()
        self._reading.close()
        self._writing.close()

    def upsert_row(self, data: dict[str, Any]) -> None:
        """Store a row that is given as a dict, and commit it."""
        if not (data.get("execution_metadata") or {}).get("rollout_id"):
            raise ValueError("execution_metadata.rollout_id is required to upsert a row.")
        self.log(EvaluationRow.model_validate(data))
        self.flush()

    def read(self, rollout_id: str | None = None) -> list[EvaluationRow]:
        """Every row, the last written first, or the one with this rollout id."""
        if rollout_id is None:
            return list(self._select(read_rows, _ROWS_PER_READ, "ORDER BY change DESC"))
        return list(self._select(read_rows, 1, "WHERE rollout_id = ?", bindable(rollout_id)))

    def read_rows(self, rollout_id: str | None = None) -> list[dict[str, Any]]:
        """`read`, as dicts."""
        return [json.loads(row.to_json()) for row in self.read(rollout_id)]

    def get_row(self, rollout_id: str) -> EvaluationRow | None:
        return next(iter(self.read(rollout_id)), None)

    def iter_rows(self, experiment_id: str) -> Iterator[EvaluationRow]:
        """An experiment's rows in dataset order, a few at a time. The store may be written to meanwhile."""
        return self._select(read_rows, _ROWS_PER_READ, _IN_DATASET_ORDER, bindable(experiment_id))

    def iter_scores(self, experiment_id: str) -> Iterator[RowScore]:
        """As `iter_rows`, from the summary columns alone."""
        return self._select(read_scores, _SCORES_PER_READ, _IN_DATASET_ORDER, bindable(experiment_id))

    def get_experiment(self, experiment_id: str) -> Experiment | None:
        with self._read() as db:
            return next(
                iter(read_experiments(db, self._figures, "WHERE experiment_id = ?", bindable(experiment_id))), None
            )

    def list_experiments(self, name: str | None = None, limit: int | None = None) -> list[Experiment]:
        """Newest first."""
        clause = f"WHERE name = coalesce(?, name) {_NEWEST_FIRST} LIMIT coalesce(?, -1)"
        with self._read() as db:
            return read_experiments(db, self._figures, clause, name and bindable(name), limit)

    def find_experiment(self, ref: str) -> Experiment:
        """By id, by a prefix that only one id has, or by `latest`, `latest~1` and so on."""
        if exact := self.get_experiment(ref):
            return exact
        with self._read() as db:
            if latest := re.fullmatch(r"latest(?:~(\d{1,9}))?", ref):
                found = read_experiments(db, self._figures, f"{_NEWEST_FIRST} LIMIT 1 OFFSET ?", int(latest[1] or 0))
            else:
                clause = f"WHERE ?1 != '' AND substr(experiment_id, 1, length(?1)) = ?1 {_NEWEST_FIRST} LIMIT 4"
                found = read_experiments(db, self._figures, clause, bindable(ref))
        if len(found) > 1:
            ids = ", ".join(experiment.experiment_id for experiment in found)
            raise NotFoundError(f"Several runs start with {ref!r}, among them {ids}. Give more of the id.")
        if not found:
            raise NotFoundError(f"No run matches {ref!r} in {self.db_path}. `ep runs` lists them.")
        return found[0]

    def summarize(self, experiment: Experiment) -> Summary:
        """The figures of the rows that it has now. A running experiment has no summary of its own."""
        with self._read() as db:
            return self._figures.of(db, bindable(experiment.experiment_id), experiment.num_runs)[0]

    def last_change(self) -> int:
        """The cursor from which `changes` gives only what happens from now on."""
        with self._read() as db:
            return int(db.value("SELECT last_change FROM counter"))

    def changes(self, cursor: int = 0, limit: int = 1_000) -> Changes:
        """What any process has changed above the cursor, with at most `limit` rollouts. Ask again from `.cursor`."""
        with self._read() as db:
            return read_changes(db, self._figures, cursor, max(limit, 1))

    def connect(self) -> sqlite3.Connection:
        """A new read-only connection for your own SQL, which you close."""
        self.flush()
        with explained(self.db_path):
            return open_store(self._path, writes=False, migrates=self._migrates)

    def mark_aborted(self) -> int:
        """Write down what dead processes left running, so that SQL and the feed show it too. Returns how many."""
        with self._read() as db:
            processes = db.execute(PROCESSES).fetchall()
        if not (dead := [process for (process,) in processes if is_dead(process)]):
            return 0
        with self._write() as db:
            return Transaction(db).abort(dead)

    def delete_row(self, rollout_id: str) -> int:
        with self._write() as db:
            return Transaction(db).delete_row(bindable(rollout_id))

    def delete_experiment(self, experiment_id: str) -> int:
        """Delete an experiment with its rows, and return how many rows it had."""
        total = 0
        while True:
            with self._write() as db:
                count = Transaction(db).delete_part(bindable(experiment_id), _ROWS_PER_DELETE)
            total += count
            if count < _ROWS_PER_DELETE:
                return total
            # A huge run would hold the lock until other processes' evals gave up. They try for it every 100 ms.
            time.sleep(0.11)

    def delete_all_rows(self) -> int:
        with self._read() as db:
            everything = [key for (key,) in db.execute("SELECT experiment_id FROM experiments")]
        return sum(map(self.delete_experiment, everything))

    def _read(self) -> AbstractContextManager[Connection]:
        self.flush()
        return self._reading.transaction()

    def _write(self) -> AbstractContextManager[Connection]:
        self.flush()
        return self._writing.transaction()

    def _select(
        self, read: Callable[[Connection, Sequence[int]], list[_T]], step: int, clause: str, *values: Any
    ) -> Iterator[_T]:
        # No transaction stays open while the caller works: it would keep the write-ahead log from being reused.
        with self._read() as db:
            keys = [key for (key,) in db.execute(f"SELECT id FROM rollouts {clause}", values)]
        for start in range(0, len(keys), step):
            with self._reading.transaction() as db:
                chunk = read(db, keys[start : start + step])
            yield from chunk


def log_as_json(store: SqliteEvaluationRowStore, row: EvaluationRow) -> str:
    """`store.log(row)`, which also gives the JSON that is stored."""
    snapshot = take_snapshot(row)
    store._growing.pop(snapshot.rollout_id, None)
    store._writer.add(snapshot)
    return snapshot.data


def claim_experiment(store: SqliteEvaluationRowStore, experiment: Experiment, seen: Experiment) -> None:
    """Store `experiment` as run by this process, and commit. Of several that read the same `seen`, only one succeeds.

    Whether a process on another host lives cannot be known, so its run may be taken over.
    """
    key, host = bindable(experiment.experiment_id), socket.gethostname()
    claimed = _safe_copy(experiment.model_copy(update={"status": "running", "host": host, "pid": os.getpid()}))
    with store._write() as db:
        now = next(iter(read_experiments(db, Figures(), "WHERE experiment_id = ?", key)), None)
        if now is None:
            obstacle = "it has been deleted. Start a new run without --ep-resume"
        elif now.status == "running" and now.host == host:
            obstacle = f"process {now.pid} is still running it"
        elif now.to_json() != seen.to_json():
            obstacle = (
                f"process {now.pid} on {now.host} has worked on it meanwhile. Resume it again if rows are missing"
            )
        else:
            Transaction(db).write(Batch(experiments={experiment.experiment_id: claimed}), "")
            return
    raise ConfigurationError(f"Run {experiment.experiment_id} cannot be resumed: {obstacle}.")


def count_ended(store: SqliteEvaluationRowStore, experiment_id: str) -> int:
    with store._read() as db:
        query = "SELECT count(*) FROM rollouts WHERE experiment_id = ? AND outcome != 'running'"
        return int(db.value(query, bindable(experiment_id)))


def set_labels(store: SqliteEvaluationRowStore, labels: Mapping[str, Label | None]) -> None:
    """Label rollouts by their ids, all or none, and commit. None removes a label."""
    with store._write() as db:
        Transaction(db).label(labels)


def labels_of(store: SqliteEvaluationRowStore, experiment_id: str) -> dict[str, Label]:
    """An experiment's labels, by rollout id."""
    with store._read() as db:
        return read_labels(db, "experiment_id = ?", bindable(experiment_id))


def _safe_copy(experiment: Experiment) -> Experiment:
    safe = experiment.model_copy(update={"completion_params": redact(experiment.completion_params)})
    return Experiment.from_json(safe.to_json())
