"""Stores of version 1 in any size, for the migration's tests and benchmark. fixtures/ has real ones."""

import hashlib
import sqlite3
from contextlib import closing

_UNDO = """
DROP TRIGGER rollouts_deleted; DROP VIEW calls; DROP TABLE labels; DROP TABLE rollout_progress_calls;
DROP INDEX rollouts_outdated; ALTER TABLE rollouts DROP COLUMN spending;
UPDATE rollout_text SET text = (SELECT question || ' ' || answer FROM rollouts WHERE id = rollout_text.rowid);
PRAGMA user_version = 1;
"""


def as_version_1(path):
    with closing(sqlite3.connect(path)) as db:
        db.executescript(_UNDO)


def published_contents(path):
    """A digest of every column that version 1 has, but for the searched text."""
    digest = hashlib.sha256()
    with closing(sqlite3.connect(path)) as db:
        for table in ("experiments", "rollouts", "rollout_data", "rollout_progress", "deletions", "counter"):
            columns = [name for _, name, *_ in db.execute(f"PRAGMA table_info({table})") if name != "spending"]
            for record in db.execute(f"SELECT {', '.join(columns)} FROM {table} ORDER BY rowid"):
                digest.update(repr(record).encode())
    return digest.hexdigest()
