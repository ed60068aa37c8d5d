"""From version 1 to today's format, with others at the file. benchmarks/store.py has the size and the random kills."""

import signal
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from eval_protocol.dataset_logger import SqliteEvaluationRowStore, _meter, _migrations, _sql, _upstream, labels_of
from eval_protocol.models import Experiment, Usage
from tests.dataset_logger.builders import log_run, make_old_database, make_row, run_python, search, sql
from tests.dataset_logger.version_1 import as_version_1, published_contents

ROWS = 12


@pytest.fixture
def old(store, db_path, monkeypatch):
    """A store of version 1 that takes several steps, and what it holds."""
    monkeypatch.setattr(_migrations, "_ROWS_PER_STEP", 5)
    log_run(store, [{"usage": Usage(total_tokens=3)}] * ROWS, experiment_id="run")
    store.close()
    as_version_1(db_path)
    return published_contents(db_path)


def assert_migrated(path):
    assert sql(path, "PRAGMA user_version") == [(2,)]
    assert sql(path, "SELECT count(*) FROM rollouts WHERE spending IS NULL") == [(0,)]
    sql(path, "INSERT INTO rollout_text (rollout_text) VALUES ('integrity-check')")


def test_it_shows_progress_and_changes_nothing_that_was_published(old, db_path, monkeypatch, capsys):
    monkeypatch.setattr(_meter, "_FEWEST_ROWS", ROWS)
    monkeypatch.setattr(_meter, "_SECONDS_BETWEEN_LINES", 0)
    assert search(SqliteEvaluationRowStore(db_path), "q11")
    states = [line.rpartition(": ")[2] for line in capsys.readouterr().err.splitlines()]
    assert states == [f"{done} of 12 rows" for done in (0, 5, 10, 12)] + ["done"]
    assert published_contents(db_path) == old
    assert_migrated(db_path)


@pytest.mark.parametrize("statement", ["CREATE TRIGGER", "REPLACE INTO rollout_text", "PRAGMA user_version ="])
def test_a_kill_in_any_step_leaves_a_whole_store(old, db_path, statement):
    code = """
    from eval_protocol.dataset_logger._sql import Connection
    execute = Connection.execute
    def execute_and_die(db, sql, *values):
        found = execute(db, sql, *values)
        return os.kill(os.getpid(), 9) if sql.startswith(sys.argv[2]) else found
    Connection.execute = execute_and_die
    SqliteEvaluationRowStore(sys.argv[1])
    """
    assert run_python(code, db_path, statement, check=False).returncode == -signal.SIGKILL
    assert (sql(db_path, "PRAGMA user_version"), published_contents(db_path)) == ([(1,)], old)
    assert sql(db_path, "SELECT count(*) FROM rollout_text WHERE rollout_text MATCH 'four'") == [(ROWS,)]
    assert len(search(SqliteEvaluationRowStore(db_path), "four")) == ROWS
    assert_migrated(db_path)


def test_several_may_migrate_at_once(old, db_path):
    with ThreadPoolExecutor(4) as pool:
        assert [len(store.read()) for store in pool.map(SqliteEvaluationRowStore, [db_path] * 4)] == [ROWS] * 4
    assert published_contents(db_path) == old
    assert_migrated(db_path)


def test_others_write_between_its_steps_and_are_not_overwritten(old, db_path, monkeypatch):
    index_entries = _migrations.index_entries

    def while_an_old_release_writes(db, keys):
        entries = index_entries(db, keys)
        with closing(sqlite3.connect(db_path, timeout=0)) as other, other:
            rewrite = "UPDATE rollout_data SET data = json_set(data, '$.execution_metadata.usage.total_tokens', 9)"
            other.execute(f"{rewrite} WHERE id = ?", keys[:1])
            other.execute("UPDATE rollouts SET change = change + 100, spending = NULL WHERE id = ?", keys[:1])
        return entries

    with monkeypatch.context() as patch:
        patch.setattr(_migrations, "index_entries", while_an_old_release_writes)
        store = SqliteEvaluationRowStore(db_path)
        assert store.summarize(store.get_experiment("run")).total_tokens == 3 * 9 + 9 * 3
    SqliteEvaluationRowStore(db_path)
    assert_migrated(db_path)


def test_the_version_is_not_raised_under_a_running_eval(store, db_path):
    with subprocess.Popen([sys.executable, "-S", "-c", "import sys; sys.stdin.read()"], stdin=subprocess.PIPE) as live:
        store.log_experiment(Experiment(name="test_old", pid=live.pid))
        store.close()
        as_version_1(db_path)
        log_run(SqliteEvaluationRowStore(db_path), [1])
        assert sql(db_path, "PRAGMA user_version") == [(1,)]
    SqliteEvaluationRowStore(db_path)
    assert_migrated(db_path)


def test_a_damaged_row_does_not_stop_it(old, db_path):
    sql(db_path, "UPDATE rollout_data SET data = '{' WHERE id = (SELECT min(id) FROM rollouts)")
    assert len(search(SqliteEvaluationRowStore(db_path), "four")) == ROWS
    assert_migrated(db_path)


def test_a_read_only_file_is_read_as_it_is(old, db_path, monkeypatch):
    before, connect = db_path.read_bytes(), sqlite3.connect
    monkeypatch.setattr(sqlite3, "connect", lambda uri, /, **options: connect(f"{uri}?mode=ro", **options))
    store = SqliteEvaluationRowStore(db_path)
    assert (len(store.read()), len(store.changes().rollouts), labels_of(store, "run")) == (ROWS, ROWS, {})
    assert store.summarize(store.get_experiment("run")).usage_by_role["policy"].total_tokens == 3 * ROWS
    assert store.connect().execute("SELECT * FROM calls").fetchall() == []
    assert db_path.read_bytes() == before


def test_a_long_copy_from_release_0_3_is_waited_for(db_path, monkeypatch):
    make_old_database(db_path, [make_row()])
    monkeypatch.setattr(_sql, "BUSY_SECONDS", 0.3)
    migrate, second = _upstream.migrate, []

    def slowly(db, path):
        migrate(db, path)
        second.append(pool.submit(SqliteEvaluationRowStore, db_path))
        db.execute("PRAGMA cache_size = 1")
        db.execute("CREATE TABLE ballast (data)")
        for _ in range(35):
            db.execute("INSERT INTO ballast VALUES (zeroblob(100000))")
            time.sleep(0.02)

    monkeypatch.setattr(_upstream, "migrate", slowly)
    with ThreadPoolExecutor(1) as pool:
        SqliteEvaluationRowStore(db_path)
        assert len(second[0].result().read()) == 1
