import os
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from eval_protocol.dataset_logger import SqliteEvaluationRowStore, _transaction, logger_for
from eval_protocol.exceptions import StoreError
from eval_protocol.models import Experiment
from tests.dataset_logger.builders import id_of, log_run, make_old_database, make_row, search, sql


def assert_refused_untouched(path, message):
    before = path.read_bytes()
    with pytest.raises(StoreError, match=message):
        SqliteEvaluationRowStore(path, auto_repair=True).read()
    assert path.read_bytes() == before


def test_a_new_store_is_versioned_and_in_wal_mode(tmp_path):
    path = tmp_path / "a folder?#%" / "deep" / "é.db"
    SqliteEvaluationRowStore(path)
    assert sql(path, "PRAGMA user_version") + sql(path, "PRAGMA journal_mode") == [(2,), ("wal",)]


@pytest.mark.parametrize("journal", ["DELETE", "WAL"])
def test_those_who_find_no_store_at_the_same_moment_all_open_it(db_path, journal):
    with closing(sqlite3.connect(db_path)) as holder, ThreadPoolExecutor(4) as pool:
        holder.execute(f"PRAGMA journal_mode = {journal}")
        holder.execute("BEGIN IMMEDIATE")
        stores = pool.map(SqliteEvaluationRowStore, [db_path] * 4)
        time.sleep(0.2)
        holder.rollback()
        assert [store.last_change() for store in stores] == [0] * 4


def test_opening_runs_no_integrity_check(store, db_path, caplog):
    with caplog.at_level("DEBUG", logger="eval_protocol"):
        SqliteEvaluationRowStore(db_path)
    assert "user_version" in caplog.text
    assert "_check" not in caplog.text


def test_a_file_that_is_no_database_is_refused(db_path):
    db_path.write_text("my notes\n" * 100)
    assert_refused_untouched(db_path, "corrupt or is not a database")


@pytest.mark.parametrize(
    "damage", [lambda data: data[: len(data) // 2], lambda data: data[:8192].ljust(len(data), b"\xff")]
)
def test_a_damaged_store_is_refused(store, db_path, damage):
    log_run(store, [1] * 50)
    store.close()
    db_path.write_bytes(damage(db_path.read_bytes()))
    assert_refused_untouched(db_path, "corrupt")


def test_a_newer_store_is_refused(store, db_path):
    store.close()
    sql(db_path, "PRAGMA user_version = 3")
    assert_refused_untouched(db_path, "format version 3.*Upgrade")


def test_another_programs_database_is_refused(db_path):
    sql(db_path, "CREATE TABLE invoices (total)")
    assert_refused_untouched(db_path, "another program's database")


def test_a_path_that_cannot_be_a_file_is_named(tmp_path):
    (tmp_path / "file").touch()
    for path in (tmp_path, tmp_path / "file" / "store.db"):
        with pytest.raises(StoreError, match=f"{path} cannot be used.*EP_DB_PATH"):
            SqliteEvaluationRowStore(path)


def test_a_row_damaged_by_hand_is_named(store, db_path):
    store.upsert_row({"execution_metadata": {"rollout_id": "broken"}})
    sql(db_path, "UPDATE rollout_data SET data = '{'")
    with pytest.raises(StoreError, match="rollout broken is not a valid row"):
        store.read()


def test_a_store_deleted_while_open_is_made_again(store, db_path):
    log_run(store, [1, 1])
    for file in db_path.parent.iterdir():
        file.unlink()
    store.log(row := make_row())
    assert store.read() == [row]
    store.close()
    assert sql(db_path, "SELECT rollout_id FROM rollouts") == [(id_of(row),)]


def test_many_stores_do_not_use_up_file_descriptors(tmp_path):
    before = len(os.listdir("/dev/fd"))
    for number in range(30):
        logger_for(tmp_path / f"{number}.db").log(make_row())
    assert len(os.listdir("/dev/fd")) - before < 50
    assert len(logger_for(tmp_path / "0.db").read()) == 1


def old_rows():
    run = Experiment(experiment_id="brave-otter-123456", name="test_old")
    rows = [make_row(score, run=run, index=index) for index, score in enumerate([1, 0, 1, 1])]
    for row in rows:
        row.eval_metadata.passed, row.evaluation_result.agg_score = True, 0.75
    return [*rows, make_row(), make_row()]


@pytest.mark.parametrize("updated_at", [None, [f"2025-01-0{9 - day} 10:00:00" for day in range(6)]])
def test_an_old_database_is_migrated_once_and_keeps_its_table(db_path, updated_at):
    rows = old_rows()
    make_old_database(db_path, rows, updated_at=updated_at)
    before = sql(db_path, "SELECT * FROM evaluationrow")
    store = SqliteEvaluationRowStore(db_path)
    assert store.read() == (rows if updated_at else rows[::-1])
    assert sorted(run.total for run in store.list_experiments()) == [2, 4]
    run = store.get_experiment("brave-otter-123456")
    assert (run.name, run.summary.score, run.passed) == ("test_old", 0.75, True)
    assert len(search(store, "four")) == 6
    if updated_at:
        assert sql(db_path, "SELECT datetime(max(updated_at), 'unixepoch') FROM rollouts") == [(updated_at[0],)]
    store.delete_all_rows()
    assert SqliteEvaluationRowStore(db_path).read() == []
    assert sql(db_path, "SELECT * FROM evaluationrow") == before


def test_migration_redacts_keys_and_reports_rows_that_it_cannot_read(db_path):
    row = make_row()
    row.input_metadata.completion_params["api_key"] = "sk-from-the-old-days"
    make_old_database(db_path, [("cut", '{"messages": ['), row, ("odd", '{"messages": 3}'), ("null", None)])
    with pytest.warns(UserWarning, match="3 rows .* remain only in its evaluationrow table.*'cut'"):
        store = SqliteEvaluationRowStore(db_path)
    assert [row.input_metadata.completion_params["api_key"] for row in store.read()] == ["[redacted]"]


def test_a_migration_that_fails_changes_nothing(db_path, monkeypatch):
    make_old_database(db_path, [make_row() for _ in range(501)])
    write = _transaction.Transaction.write

    def fail_at_the_second_batch(self, batch, origin):
        if len(batch.rows) == 1:
            raise sqlite3.OperationalError("interrupted")
        write(self, batch, origin)

    with monkeypatch.context() as patch:
        patch.setattr(_transaction.Transaction, "write", fail_at_the_second_batch)
        with pytest.raises(StoreError, match="interrupted"):
            SqliteEvaluationRowStore(db_path)
    assert sql(db_path, "SELECT name FROM sqlite_master WHERE type = 'table'") == [("evaluationrow",), ("event",)]
    assert len(SqliteEvaluationRowStore(db_path).read()) == 501
