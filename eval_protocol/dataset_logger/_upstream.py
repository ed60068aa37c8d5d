"""The database of eval-protocol 0.3: one table of row JSON, which is only ever read."""

import json
import warnings
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path

from eval_protocol.dataset_logger._batch import Batch
from eval_protocol.dataset_logger._meter import Meter
from eval_protocol.dataset_logger._snapshot import Snapshot, take_snapshot
from eval_protocol.dataset_logger._sql import Connection
from eval_protocol.dataset_logger._transaction import Transaction
from eval_protocol.models import EvaluationRow

TABLES = {"evaluationrow", "event"}


def has_rows(db: Connection) -> bool:
    return bool(db.value("SELECT count(*) FROM sqlite_master WHERE name = 'evaluationrow'"))


def migrate(db: Connection, path: Path) -> None:
    """Copy the old table's rows, inside the caller's transaction."""
    if not has_rows(db):
        return
    unreadable: list[str] = []
    snapshots = read_snapshots(db, unreadable)
    meter, done = Meter(f"Upgrading the store {path}", db.value("SELECT count(*) FROM evaluationrow")), 0
    while chunk := list(islice(snapshots, 500)):
        Transaction(db).write(Batch(rows={row.rollout_id: row for row in chunk}), origin="migrated")
        meter.show(done := done + len(chunk))
    meter.finish()
    if unreadable:
        warnings.warn(
            f"{len(unreadable)} rows of {path} are not valid rows, and remain only in its evaluationrow table. "
            f"The first has the rollout id {unreadable[0]!r}.",
            stacklevel=2,
        )


def read_snapshots(db: Connection, unreadable: list[str]) -> Iterator[Snapshot]:
    """The rows, oldest write first. The rollout ids of those that cannot be read are added to `unreadable`."""
    # Imported here, since it loads NumPy and pandas wherever they are installed.
    from sqlite_utils import Database

    table = Database(db, recursive_triggers=False, execute_plugins=False).table("evaluationrow")
    updated_at = "updated_at" if "updated_at" in table.columns_dict else "NULL"
    query = f"SELECT rollout_id, CAST(data AS BLOB), {updated_at} FROM evaluationrow WHERE id = ?"
    for (key,) in db.execute(f"SELECT id FROM evaluationrow ORDER BY {updated_at}, id").fetchall():
        rollout_id, data, written = db.execute(query, (key,)).fetchone()
        try:
            row = EvaluationRow.model_validate(json.loads(data or ""))
            row.execution_metadata.rollout_id = rollout_id or row.execution_metadata.rollout_id
            snapshot = take_snapshot(row)
        except ValueError:
            unreadable.append(rollout_id)
            continue
        snapshot.updated_at = _seconds(written) or snapshot.columns.created_at
        yield snapshot


def _seconds(written: object) -> float | None:
    if isinstance(written, int | float):
        return written
    try:
        moment = datetime.fromisoformat(str(written))
    except ValueError:
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
