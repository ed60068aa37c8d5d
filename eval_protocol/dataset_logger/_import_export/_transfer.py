"""Whole runs, out of one store and into another.

In JSONL every line is a row, so an export is also a dataset. A run's first row carries its record as one more key,
and a labelled row its label.
"""

import codecs
import gzip
import json
import time
import zlib
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from eval_protocol._secrets import redact
from eval_protocol.dataset_logger import _upstream
from eval_protocol.dataset_logger._batch import Batch
from eval_protocol.dataset_logger._database import Handle, holds_a_store
from eval_protocol.dataset_logger._implicit import SHARED_PREFIX
from eval_protocol.dataset_logger._labels import Label, is_stored_attempt, read_labels
from eval_protocol.dataset_logger._snapshot import Snapshot, bindable, take_snapshot
from eval_protocol.dataset_logger._sql import AMONG, Connection, connect, explained
from eval_protocol.dataset_logger._store import SqliteEvaluationRowStore, labels_of
from eval_protocol.dataset_logger._transaction import Transaction
from eval_protocol.exceptions import DatasetError
from eval_protocol.models import EvaluationRow, Experiment

_RUN_KEY = "ep_run"
_LABEL_KEY = "ep_label"
_ACCEPTED = "`ep import` reads the output of `ep export --format jsonl`, a store, or eval-protocol 0.3's logs.db."
_ROWS_PER_TURN = 500
_BYTES_PER_TURN = 1_000_000
_SECONDS_BETWEEN_PAUSES = 0.6
_COMPLETENESS = {"running": 0, "aborted": 0, "error": 1, "invalid": 1, "scored": 2}


@dataclass
class Imported:
    added: int = 0
    kept: int = 0
    """Rollouts that the store already had, and that were left as they were."""
    unreadable: list[str] = field(default_factory=list)
    """Rollout ids in an old database whose JSON is not a row."""
    experiment_ids: list[str] = field(default_factory=list)


class _Entry(NamedTuple):
    row: Snapshot
    origin: str
    record: Experiment | None = None
    label: Label | None = None


class _ExportedLabel(Label):
    rollout_id: str
    """When an export serves as a dataset, new rollouts carry the key along, and the label is not theirs."""


class _Source(SqliteEvaluationRowStore):
    """A store that is imported stays in the format that it has."""

    _migrates = False


def export_run(store: SqliteEvaluationRowStore, experiment: Experiment) -> Iterator[str]:
    """A run as lines of JSONL from which `import_file` restores it, verdict included."""
    with closing(store.connect()) as db:
        query = "SELECT data FROM experiments WHERE experiment_id = ? AND NOT implicit"
        recorded = db.execute(query, (bindable(experiment.experiment_id),)).fetchone()
    # An implicit experiment is made again from its rows, so its id is enough.
    run = recorded[0] if recorded else json.dumps(experiment.experiment_id)
    labels = labels_of(store, experiment.experiment_id)
    for number, row in enumerate(store.iter_rows(experiment.experiment_id)):
        added = "" if number else f',"{_RUN_KEY}":{run}'
        rollout_id = row.execution_metadata.rollout_id or ""
        if label := labels.get(bindable(rollout_id)):
            added += f',"{_LABEL_KEY}":{_ExportedLabel(**dict(label), rollout_id=rollout_id).to_json()}'
        for key in (_RUN_KEY, _LABEL_KEY):
            (row.model_extra or {}).pop(key, None)
        yield f"{row.to_json()[:-1]}{added}}}\n"


def import_file(store: SqliteEvaluationRowStore, path: str | Path) -> Imported:
    """Add the rows of a JSONL export, another store, or eval-protocol 0.3's database. The source is only read.

    A malformed file adds nothing. A stored rollout is replaced only by a version of it that got further.
    """
    result, source = Imported(), Path(path).expanduser()
    if not sum(1 for _ in _entries(source, [])):
        raise DatasetError(f"{source} has no rows. {_ACCEPTED}")
    store.flush()
    records: list[Experiment] = []
    changed: dict[str, None] = {}
    with closing(Handle(Path(store.db_path).expanduser().resolve(), writes=True)) as handle:
        for origin, entries in groupby(_entries(source, result.unreadable), lambda entry: entry.origin):
            for chunk in _in_turns(entries):
                records += [entry.record for entry in chunk if entry.record]
                with handle.transaction() as db:
                    changed |= dict.fromkeys(_add_rows(db, [entry.row for entry in chunk], origin, result))
                    _add_labels(db, chunk)
        with handle.transaction() as db:
            restored = {record.experiment_id: record for record in records if _may_restore(db, record, changed)}
            Transaction(db).write(Batch(experiments=restored), "")
            query = f"SELECT experiment_id FROM experiments WHERE experiment_id {AMONG} ORDER BY created_at"
            result.experiment_ids = [key for (key,) in db.execute(query, (json.dumps([*changed, *restored]),))]
    return result


def _in_turns(entries: Iterator[_Entry]) -> Iterator[list[_Entry]]:
    """Each chunk is one short transaction, so that evals which share the store are not kept waiting."""
    chunk: list[_Entry] = []
    size, paused = 0, time.monotonic()
    for entry in entries:
        chunk.append(entry)
        size += len(entry.row.data)
        if len(chunk) >= _ROWS_PER_TURN or size >= _BYTES_PER_TURN:
            yield chunk
            chunk, size = [], 0
            if time.monotonic() - paused > _SECONDS_BETWEEN_PAUSES:
                time.sleep(0.11)  # They try for the lock every 100 ms.
                paused = time.monotonic()
    if chunk:
        yield chunk


def _add_rows(db: Connection, rows: list[Snapshot], origin: str, result: Imported) -> list[str]:
    """Returns the experiments that gained rows."""
    query = f"SELECT rollout_id, outcome FROM rollouts WHERE rollout_id {AMONG}"
    outcomes = dict(db.execute(query, (json.dumps([row.rollout_id for row in rows]),)))
    batch = Batch()
    for row in rows:
        if _COMPLETENESS[row.columns.outcome] > _COMPLETENESS.get(outcomes.get(row.rollout_id, ""), -1):
            outcomes[row.rollout_id] = row.columns.outcome
            batch.add(row)
    Transaction(db).write(batch, origin)
    result.added += len(batch.rows)
    result.kept += len(rows) - len(batch.rows)
    query = f"SELECT DISTINCT experiment_id FROM rollouts WHERE rollout_id {AMONG}"
    return [key for (key,) in db.execute(query, (json.dumps(list(batch.rows)),))]


def _add_labels(db: Connection, entries: list[_Entry]) -> None:
    """Of two labels on one attempt, the later stands."""
    offered = {row.rollout_id: label for row, _, _, label in entries if label and is_stored_attempt(db, row)}
    stored = read_labels(db, f"rollout_id {AMONG}", json.dumps(list(offered)))
    later = {key: new for key, new in offered.items() if key not in stored or stored[key].labelled_at < new.labelled_at}
    Transaction(db).label(later)


def _may_restore(db: Connection, record: Experiment, changed: dict[str, None]) -> bool:
    """A verdict is not restored over rows that it does not describe, as when the file was cut or filtered."""
    key, summary = bindable(record.experiment_id), record.summary
    recorded = db.value("SELECT 1 FROM experiments WHERE experiment_id = ? AND NOT implicit", key)
    if summary is None or (recorded and key not in changed):
        return not recorded
    query = "SELECT count(score), count(*) FROM rollouts WHERE experiment_id = ?1 OR own_experiment_id = ?1"
    scored, count = db.execute(query, (key,)).fetchone()
    return bool(scored == summary.scored and count >= scored + summary.errors + summary.invalid)


def _entries(path: Path, unreadable: list[str]) -> Iterator[_Entry]:
    try:
        with path.open("rb") as file:
            start = file.read(16)
        if start == b"SQLite format 3\0":
            yield from _database_entries(path.resolve(), unreadable)
            return
        # PowerShell's `>` writes UTF-16.
        encoding = "utf-16" if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
        opener: Any = gzip.open if start.startswith(b"\x1f\x8b") else open
        with opener(path, "rt", encoding=encoding) as lines:
            yield from _line_entries(lines, path)
    except (OSError, EOFError, UnicodeError, zlib.error) as error:
        raise DatasetError(f"{path} cannot be read: {error}. {_ACCEPTED}") from error


def _database_entries(path: Path, unreadable: list[str]) -> Iterator[_Entry]:
    with explained(str(path)), closing(connect(path)) as db:
        ours = holds_a_store(db)
        if _upstream.has_rows(db) and not ours:
            yield from (_Entry(row, str(path)) for row in _upstream.read_snapshots(db, unreadable))
    if ours:
        with closing(_Source(path)) as other:
            runs = other.list_experiments()[::-1]
            yield from _line_entries((line for run in runs for line in export_run(other, run)), path)


def _line_entries(lines: Iterator[str], path: Path) -> Iterator[_Entry]:
    origin = str(path.resolve())
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            row, run, label = _parse(line)
        except (ValueError, RecursionError) as error:
            raise DatasetError(f"{path}, line {number}: {_fault(error)}. Nothing was imported. {_ACCEPTED}") from error
        if run is not None:
            origin = run if isinstance(run, str) else run.experiment_id
        # The pid belongs to another machine, perhaps.
        row.pid = None
        row.from_an_eval &= not origin.startswith(SHARED_PREFIX)
        yield _Entry(row, origin, run if isinstance(run, Experiment) else None, label)


def _parse(line: str) -> tuple[Snapshot, Experiment | str | None, Label | None]:
    data = json.loads(line)
    execution = data.get("execution_metadata") if isinstance(data, dict) else None
    if not (isinstance(execution, dict) and execution.get("rollout_id")):
        raise ValueError("this is not a stored rollout, since it has no execution_metadata.rollout_id")
    run = data.pop(_RUN_KEY, None)
    if not (run is None or isinstance(run, str)):
        run = Experiment.model_validate(run)
        run.completion_params = redact(run.completion_params)
        if run.status == "running":  # Nothing will finish it here.
            run.status = "aborted"
    exported = data.pop(_LABEL_KEY, None)
    label = None if exported is None else _ExportedLabel.model_validate(exported)
    row = take_snapshot(EvaluationRow.model_validate(data))
    is_own = label and label.rollout_id == execution["rollout_id"] and row.columns.outcome != "running"
    return row, run, label if is_own else None


def _fault(error: Exception) -> str:
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    return f"this is not JSON ({error.msg})" if isinstance(error, json.JSONDecodeError) else str(error)
