import os
import resource
import sqlite3
from pathlib import Path

import pytest

from eval_protocol import EvaluationRow, Message
from eval_protocol.dataset_logger import SqliteEvaluationRowStore, _sql, import_file, logger_for
from eval_protocol.dataset_logger._import_export import _transfer
from eval_protocol.exceptions import StoreError
from eval_protocol.runner import Settings
from tests.support.evals import run_one, sums


@pytest.mark.parametrize("what", ["store", "run"])
def test_a_run_whose_rows_were_deleted_does_not_claim_to_be_whole(what):
    store, deleted = logger_for().store, []

    def score(row):
        if row.execution_metadata.row_index == 5 and not deleted:
            deleted.append(store.flush())
            if what == "run":
                store.delete_experiment(row.execution_metadata.experiment_id)
            for file in Path(store.db_path).parent.glob(f"{Path(store.db_path).name}*") if what == "store" else ():
                file.unlink()
        return 1

    alone = {"max_concurrent_rollouts": 1, "max_concurrent_evaluations": 1}
    result = run_one(score, sums(8), **alone)
    (recorded,) = store.list_experiments()
    assert "deleted in mid-run" in result.experiment.failures[0]
    assert (recorded.status, recorded.passed) == ("aborted", False)
    assert recorded.summary.scored == result.summary.scored == len(store.read()) < 8
    assert run_one(score, sums(8), settings=Settings(resume=True), **alone).passed
    assert len(store.read()) == 8


def test_large_rows_are_imported_in_short_transactions(tmp_path, monkeypatch):
    rows = [EvaluationRow(messages=[Message(role="user", content="x" * 600_000)]) for _ in range(4)]
    (tmp_path / "big.jsonl").write_text("\n".join(row.to_json() for row in rows))
    sizes, add_rows = [], _transfer._add_rows
    monkeypatch.setattr(
        _transfer, "_add_rows", lambda db, rows, *more: sizes.append(len(rows)) or add_rows(db, rows, *more)
    )
    assert import_file(SqliteEvaluationRowStore(tmp_path / "r.db"), tmp_path / "big.jsonl").added == 4
    assert sizes == [2, 2]


def test_a_deleted_row_is_overwritten(tmp_path):
    store = SqliteEvaluationRowStore(tmp_path / "r.db")
    store.log(row := EvaluationRow(messages=[Message(role="user", content="x" * 50_000 + "private" + "x" * 50_000)]))
    store.delete_row(row.execution_metadata.rollout_id)
    store.close()
    assert b"private" not in (tmp_path / "r.db").read_bytes()


@pytest.mark.parametrize(("hard", "notes"), [(10_000, 0), (70, 1)])
def test_the_limit_on_open_files_is_raised_or_kept_to(monkeypatch, hard, notes):
    limits = [70, hard]
    monkeypatch.setattr(resource, "getrlimit", lambda _: tuple(limits))
    monkeypatch.setattr(resource, "setrlimit", lambda _, new: limits.__setitem__(0, new[0]))
    said = run_one(lambda row: 1, sums(20)).notes
    assert (
        said
        == ["At most 6 rollouts ran at once, since this process may have 70 open files. Raise `ulimit -n`."] * notes
    )


def test_running_out_of_files_is_not_blamed_on_permissions(tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    os.close(lowest_free := os.open(os.devnull, os.O_RDONLY))
    resource.setrlimit(resource.RLIMIT_NOFILE, (lowest_free, limits[1]))
    try:
        with pytest.raises(StoreError) as raised, _sql.explained("r.db"):
            sqlite3.connect(tmp_path / "r.db")
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert "too many open files" in str(raised.value)
