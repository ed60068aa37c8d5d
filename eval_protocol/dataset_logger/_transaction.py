"""Everything that changes the store. Each method runs inside a write transaction, and numbers its changes there."""

import json
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from eval_protocol.dataset_logger._batch import Batch
from eval_protocol.dataset_logger._implicit import implicit_experiment, names_an_experiment, shared_experiment_id
from eval_protocol.dataset_logger._labels import (
    Label,
    copies_of,
    family_of,
    inherit_labels,
    is_stored_attempt,
    put_label,
)
from eval_protocol.dataset_logger._process import DEATH, is_dead, process_name
from eval_protocol.dataset_logger._progress import Progress
from eval_protocol.dataset_logger._reindex import index_entries, write_entries
from eval_protocol.dataset_logger._search import experiment_token
from eval_protocol.dataset_logger._snapshot import Columns, Growth, Snapshot, bindable, spending_json
from eval_protocol.dataset_logger._sql import AMONG, Connection
from eval_protocol.exceptions import FailedPreconditionError, NotFoundError
from eval_protocol.models import Experiment

_PLACEMENT = ("id", "rollout_id", "experiment_id", "own_experiment_id", "process", "updated_at", "change")
_ROLLOUTS = f"rollouts ({', '.join(_PLACEMENT + Columns._fields + Growth._fields)}, spending)"
# One row comes back, since fetching each row of a result gives up the GIL.
_LOOK_UP = f"""SELECT
    (SELECT json_group_object(rollout_id, json_array(id, experiment_id, own_experiment_id, outcome = 'running',
        EXISTS (SELECT 1 FROM rollout_progress p WHERE p.id = r.id)
            OR EXISTS (SELECT 1 FROM rollout_progress_calls c WHERE c.id = r.id),
        EXISTS (SELECT 1 FROM labels l WHERE l.id = r.id))) FROM rollouts r WHERE rollout_id {AMONG}),
    (SELECT json_group_object(experiment_id, implicit) FROM experiments WHERE experiment_id {AMONG})"""


class _Stored(NamedTuple):
    id: int
    experiment_id: str
    own_experiment_id: str | None
    running: bool
    has_progress: bool
    labelled: bool


class Transaction:
    def __init__(self, db: Connection) -> None:
        self._db = db
        self._now = time.time()
        self._change: int = db.value("SELECT last_change FROM counter")

    def write(self, batch: Batch, origin: str) -> None:
        vacated: set[str] = set()
        for experiment in batch.experiments.values():
            self._put_experiment(experiment, implicit=False)
            vacated |= self._adopt_rows(bindable(experiment.experiment_id))
        named = {row.experiment_id for row in batch.rows.values()}
        keys = json.dumps([*batch.rows, *batch.progress]), json.dumps(list(named))
        found, implicit = map(json.loads, self._db.execute(_LOOK_UP, keys).fetchone())
        stored = {rollout_id: _Stored(*fields) for rollout_id, fields in found.items()}
        new = [key for key in batch.rows if key not in stored]
        vacated |= self._put_rows(batch.rows.values(), stored, implicit, origin)
        self._inherit_labels([stored[key] for key in new])
        self._put_progress([(stored[key].id, progress) for key, progress in batch.progress.items() if key in stored])
        self._finish(vacated)

    def label(self, labels: Mapping[str, Label | None]) -> None:
        """Set or remove labels, by rollout id. Each holds for the rollout's re-scored copies and its original too."""
        relatives: dict[str, list[str]] = {}
        for rollout_id, label in labels.items():
            query = "SELECT id, experiment_id, outcome, process FROM rollouts WHERE rollout_id = ?"
            if not (found := self._db.execute(query, (bindable(rollout_id),)).fetchall()):
                raise NotFoundError(f"No rollout has the id {rollout_id!r}, so nothing was labelled.")
            key, experiment_id, outcome, process = found[0]
            if label and outcome == "running" and not is_dead(process):
                raise FailedPreconditionError(f"Rollout {rollout_id} is still running. Label it once it has ended.")
            if experiment_id not in relatives:
                relatives[experiment_id] = [run for run in family_of(self._db, experiment_id) if run != experiment_id]
            keys = [key, *copies_of(self._db, key, relatives[experiment_id])]
            put_label(self._db, keys, label)
            self._db.executemany("UPDATE rollouts SET change = ? WHERE id = ?", [(self._next(), key) for key in keys])
        self._finish([])

    def delete_row(self, rollout_id: str) -> int:
        experiment_id = self._db.value("SELECT experiment_id FROM rollouts WHERE rollout_id = ?", rollout_id)
        if experiment_id is None:
            return 0
        self._delete_rows("rollout_id = ?", rollout_id)
        self._db.replace("deletions", [(self._next(), experiment_id, rollout_id)])
        self._finish([experiment_id])
        return 1

    def delete_part(self, experiment_id: str, limit: int) -> int:
        """Delete up to `limit` of an experiment's rows. When there were fewer, the experiment goes too."""
        query = "SELECT json_group_array(id) FROM (SELECT id FROM rollouts WHERE experiment_id = ? LIMIT ?)"
        count = self._delete_rows(f"id {AMONG}", self._db.value(query, experiment_id, limit))
        if count < limit:
            self._delete_experiment(experiment_id)
        else:
            # Should the rest never follow, what is left must not pass for the whole run.
            mark = "UPDATE experiments SET status = 'aborted', change = ? WHERE experiment_id = ?"
            self._db.execute(mark, (self._next(), experiment_id))
        self._finish([])
        return count

    def abort(self, processes: Iterable[str]) -> int:
        """Mark what these processes left running. They become searchable, and the JSON stays as it was written."""
        before, among = self._change, json.dumps(list(processes))
        query = f"SELECT DISTINCT experiment_id FROM rollouts WHERE process {AMONG}"
        affected = [key for (key,) in self._db.execute(query, (among,))]
        killed = [key for (key,) in self._db.execute(f"SELECT id FROM rollouts WHERE process {AMONG}", (among,))]
        for table, mark, values in (
            ("rollouts", "outcome = 'aborted', cause = ?", [DEATH]),
            ("experiments", "status = 'aborted'", []),
        ):
            for (key,) in self._db.execute(f"SELECT rowid FROM {table} WHERE process {AMONG}", (among,)).fetchall():
                update = f"UPDATE {table} SET {mark}, process = NULL, updated_at = ?, change = ? WHERE rowid = ?"
                self._db.execute(update, (*values, self._now, self._next(), key))
        for key in killed:  # One at a time, since episodes can be large.
            write_entries(self._db, index_entries(self._db, [key]))
        count = self._change - before
        self._finish(affected)
        return count

    def _next(self) -> int:
        self._change += 1
        return self._change

    def _finish(self, affected: Iterable[str]) -> None:
        """Put the affected experiments in the feed, drop the implicit ones that are empty, and save the counter."""
        for key in affected:
            implicit = self._db.value("SELECT implicit FROM experiments WHERE experiment_id = ?", key)
            if implicit and not self._db.value("SELECT 1 FROM rollouts WHERE experiment_id = ? LIMIT 1", key):
                self._delete_experiment(key)
            else:
                self._db.execute("UPDATE experiments SET change = ? WHERE experiment_id = ?", (self._next(), key))
        self._db.execute("UPDATE counter SET last_change = ?", (self._change,))

    def _put_experiment(self, experiment: Experiment, *, implicit: bool) -> None:
        names = (experiment.experiment_id, experiment.invocation_id, experiment.name, experiment.model)
        process = process_name(experiment.pid, experiment.host) if experiment.status == "running" else None
        state = (experiment.kind, experiment.status, implicit, process, experiment.created_at.timestamp())
        record = (*(name and bindable(name) for name in names), *state, self._now, self._next(), experiment.to_json())
        self._db.replace("experiments", [record])

    def _adopt_rows(self, experiment_id: str) -> set[str]:
        """Move in the rows that were logged before their experiment was. Returns where they had been."""
        query = "SELECT id, experiment_id FROM rollouts WHERE own_experiment_id = ?"
        early = self._db.execute(query, (experiment_id,)).fetchall()
        for key, _ in early:
            move = "UPDATE rollouts SET experiment_id = ?, own_experiment_id = NULL, change = ? WHERE id = ?"
            self._db.execute(move, (experiment_id, self._next(), key))
            self._db.execute(
                "UPDATE rollout_text SET experiment = ? WHERE rowid = ?", (experiment_token(experiment_id), key)
            )
        return {previous for _, previous in early}

    def _put_rows(
        self, rows: Iterable[Snapshot], stored: dict[str, _Stored], implicit: dict[str, bool], origin: str
    ) -> set[str]:
        """Write whole rows, and add the new ones to `stored`. Returns the experiments that rows have left."""
        summaries, data, texts = [], [], []
        without_record: dict[str, Snapshot] = {}
        vacated, stale_progress, stale_text, stale_labels = set(), [], [], []
        own_process = process_name()
        for row in rows:
            old, change = stored.get(row.rollout_id), self._next()
            key = old.id if old else change
            experiment_id = _experiment_of(row, old, implicit, origin)
            own_id = None if experiment_id == row.experiment_id else row.experiment_id or ""
            running = row.text is None
            process = own_process if running else None
            if implicit.get(experiment_id, True):
                without_record[experiment_id] = row
                # A runner's rows live as long as the runner, whose workers may be on other hosts.
                process = process and process_name(row.pid)
            placement = (key, row.rollout_id, experiment_id, own_id, process, row.updated_at or self._now, change)
            summaries.append(placement + row.columns + row.growth + (spending_json(row.spending),))
            data.append((key, row.data))
            if not running:
                texts.append((key, row.text, experiment_token(experiment_id)))
            if old and old.experiment_id != experiment_id:
                vacated.add(old.experiment_id)
            if old and old.has_progress:
                stale_progress.append(key)
            if old and running and not old.running:
                stale_text.append(key)
            if old and old.labelled and not is_stored_attempt(self._db, row):
                stale_labels.append(key)
            stored[row.rollout_id] = _Stored(key, experiment_id, own_id, running, False, False)
        self._delete_keys("labels WHERE id", stale_labels)
        self._delete_keys("rollout_progress_calls WHERE id", stale_progress)
        self._delete_keys("rollout_progress WHERE id", stale_progress)
        self._delete_keys("rollout_text WHERE rowid", stale_text)
        self._db.replace(_ROLLOUTS, summaries)
        self._db.replace("rollout_data", data)
        # FTS5 starts a new segment whenever a rowid is lower than the one before it.
        self._db.replace("rollout_text (rowid, text, experiment)", sorted(texts))
        for experiment_id, row in without_record.items():
            self._put_implicit(implicit_experiment(experiment_id, row))
        return vacated

    def _inherit_labels(self, new_rows: list[_Stored]) -> None:
        if not (new_rows and self._db.value("SELECT 1 FROM labels LIMIT 1")):
            return
        keys = defaultdict(list)
        for row in new_rows:
            keys[row.experiment_id].append(row.id)
        query = "SELECT json_extract(data, '$.rescored_from') FROM experiments WHERE experiment_id = ?"
        for experiment_id in keys:
            if source := self._db.value(query, experiment_id):
                inherit_labels(self._db, keys[experiment_id], source)

    def _put_implicit(self, experiment: Experiment) -> None:
        if data := self._db.value("SELECT data FROM experiments WHERE experiment_id = ?", experiment.experiment_id):
            earlier = Experiment.from_json(data)
            experiment.created_at = min(experiment.created_at, earlier.created_at)
            experiment.passed = earlier.passed if experiment.passed is None else experiment.passed
        self._put_experiment(experiment, implicit=True)

    def _put_progress(self, grown: list[tuple[int, Progress]]) -> None:
        if not grown:
            return
        messages = [(key, *message) for key, progress in grown for message in progress.messages.items()]
        self._db.replace("rollout_progress", messages)
        self._db.replace(
            "rollout_progress_calls", [(key, *call) for key, gained in grown for call in gained.calls.items()]
        )
        fields = (*Growth._fields, "spending", "updated_at", "change")
        values = ", ".join(f"json_extract(value, '$[{place}]')" for place in range(1, len(fields) + 1))
        updates = [
            (key, *progress.growth, spending_json(progress.spending), self._now, self._next())
            for key, progress in grown
        ]
        self._db.execute(
            f"UPDATE rollouts SET ({', '.join(fields)}) = ({values}) "
            "FROM json_each(?) WHERE rollouts.id = json_extract(value, '$[0]')",
            (json.dumps(updates),),
        )

    def _delete_keys(self, table_and_column: str, keys: list[int]) -> None:
        if keys:
            self._db.execute(f"DELETE FROM {table_and_column} {AMONG}", (json.dumps(keys),))

    def _delete_experiment(self, experiment_id: str) -> None:
        if self._db.execute("DELETE FROM experiments WHERE experiment_id = ?", (experiment_id,)).rowcount:
            self._db.replace("deletions", [(self._next(), experiment_id, None)])

    def _delete_rows(self, where: str, *values: Any) -> int:
        self._db.value("PRAGMA secure_delete = ON")  # What a user deletes is overwritten.
        try:
            for part in ("rollout_data WHERE id", "rollout_progress WHERE id", "rollout_text WHERE rowid"):
                self._db.execute(f"DELETE FROM {part} IN (SELECT id FROM rollouts WHERE {where})", values)
            return self._db.execute(f"DELETE FROM rollouts WHERE {where}", values).rowcount
        finally:
            self._db.value("PRAGMA secure_delete = FAST")


def _experiment_of(row: Snapshot, old: _Stored | None, known: dict[str, bool], origin: str) -> str:
    if row.experiment_id in known:
        return row.experiment_id or ""
    if old and old.own_experiment_id == (row.experiment_id or ""):
        return old.experiment_id
    return row.experiment_id if row.experiment_id and names_an_experiment(row) else shared_experiment_id(row, origin)
