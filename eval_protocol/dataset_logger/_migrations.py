"""Bringing a store to today's format while others use it.

A format only adds to the one before, so an older release that has the file open goes on working, and whatever a kill
leaves is a whole store. There are three steps, none of which holds the write lock for long:

1. One transaction adds the tables and columns.
2. Rows are indexed again, a few hundred in each transaction. So are those that an older release writes later.
3. The version is raised, which shuts older releases out. That waits until no eval is running on this machine.
"""

import json
import sqlite3
from pathlib import Path

from eval_protocol.dataset_logger import _schema
from eval_protocol.dataset_logger._meter import Meter
from eval_protocol.dataset_logger._process import lives_here
from eval_protocol.dataset_logger._reindex import index_entries, write_entries
from eval_protocol.dataset_logger._sql import Connection, error_code

_ROWS_PER_STEP = 500
_BYTES_PER_STEP = 8_000_000
_OUTDATED = f"FROM rollouts INDEXED BY rollouts_outdated WHERE {_schema.OUTDATED}"


def migrate(db: Connection, path: Path) -> None:
    """A store that cannot be written is read as it is."""
    try:
        _add_to_schema(db)
        _index_again(db, path)
        _raise_version(db)
    except sqlite3.OperationalError as error:
        if error_code(error) != sqlite3.SQLITE_READONLY:
            raise
        read_as_it_is(db)


def read_as_it_is(db: Connection) -> None:
    """Stand in for what an older format lacks, for this connection alone."""
    if not _has_additions(db):
        db.execute("PRAGMA temp_store = MEMORY")
        for definition in _schema.ADDED_TABLES:
            db.execute(f"CREATE TEMP {definition}")
        db.has_spending = False


def _has_additions(db: Connection) -> bool:
    return bool(db.value("SELECT 1 FROM main.sqlite_master WHERE name = 'rollouts_outdated'"))


def _add_to_schema(db: Connection) -> None:
    if _has_additions(db):
        return
    with db.transaction("IMMEDIATE"):
        if not _has_additions(db):  # Another process may have come first.
            for statement in _schema.ADDED_IN_VERSION_2:
                db.execute(statement)


def _index_again(db: Connection, path: Path) -> None:
    if not (total := db.value(f"SELECT count(*) {_OUTDATED}")):
        return
    meter, done, after = Meter(f"Upgrading the store {path}", total), 0, 0
    while True:
        # The slow half happens without the write lock, which leaves other writers room.
        with db.transaction("DEFERRED"):
            if not (changes := _next_step(db, after)):
                break
            entries = index_entries(db, list(changes))
        with db.transaction("IMMEDIATE"):
            query = "SELECT id, change FROM rollouts WHERE spending IS NULL AND id IN (SELECT value FROM json_each(?))"
            now = dict(db.execute(query, (json.dumps(list(changes)),)))
            write_entries(db, [entry for entry in entries if now.get(entry.id) == changes[entry.id]])
        done, after = done + len(changes), max(changes)
        meter.show(done)
    meter.finish()


def _next_step(db: Connection, after: int) -> dict[int, int]:
    """The ids of some outdated rows, each with its change number."""
    size_of = "(SELECT length(data) FROM rollout_data d WHERE d.id = rollouts.id)"
    query = f"SELECT id, change, {size_of} {_OUTDATED} AND id > ? ORDER BY id LIMIT ?"
    changes, room = {}, _BYTES_PER_STEP
    found = db.execute(query, (after, _ROWS_PER_STEP))
    for key, change, size in found:
        changes[key] = change
        if (room := room - (size or 0)) < 0:
            break
    found.close()
    return changes


def _raise_version(db: Connection) -> None:
    if db.value("PRAGMA user_version") >= _schema.VERSION:
        return
    # An older release checks the version whenever it reconnects, as after a fork, and its eval would stop there.
    if any(lives_here(process) for (process,) in db.execute(_schema.PROCESSES).fetchall()):
        return
    with db.transaction("IMMEDIATE"):
        if db.value("PRAGMA user_version") < _schema.VERSION:
            db.execute(f"PRAGMA user_version = {_schema.VERSION}")
