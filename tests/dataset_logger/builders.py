"""Rows, runs and processes for the store's tests."""

import json
import sqlite3
import subprocess
import sys
import textwrap
from contextlib import closing
from pathlib import Path

from click.testing import CliRunner

from eval_protocol.cli import main
from eval_protocol.dataset_logger import search_query
from eval_protocol.models import EvalMetadata, EvaluateResult, EvaluationRow, Experiment, Message, Status

ROOT = Path(__file__).parents[2]
AWKWARD = "half \ud83d a pair, a \0 NUL, \u2028 and '); DROP TABLE rollouts; -- 😀"
PRELUDE = """
import os, sys
from eval_protocol.dataset_logger import *
from eval_protocol.models import *
from tests.dataset_logger.builders import make_row
"""


def make_row(score=1.0, *, run=None, index=0, repeat=0, question=None, answer="four", error=None, **execution):
    """With no score and no error, the row is still running. With no run, it is made by hand."""
    row = EvaluationRow(
        messages=[Message(role="user", content=question or f"question {index}")],
        ground_truth="four",
        input_metadata={"row_id": f"q{index}", "completion_params": {"model": "tiny"}},
        execution_metadata={"row_index": index, "run_index": repeat, **execution},
    )
    if answer is not None:
        row.messages.append(Message(role="assistant", content=answer))
    if error:
        row.rollout_status = Status.rollout_error(error)
    elif score is not None:
        row.rollout_status = Status.rollout_finished()
        row.evaluation_result = EvaluateResult(score=score, reason="compared")
    if run:
        row.execution_metadata.experiment_id = run.experiment_id
        row.eval_metadata = EvalMetadata(name=run.name, num_runs=run.num_runs, aggregation_method="mean")
    return row


def log_run(store, rows, **fields):
    """A finished run. Each row is a score, or the arguments of `make_row`."""
    run = Experiment(**{"name": "test_sums", "model": "tiny", "total": len(rows), **fields})
    store.log_experiment(run)
    for index, row in enumerate(rows):
        store.log(make_row(run=run, **{"index": index, **(row if isinstance(row, dict) else {"score": row})}))
    run.summary, run.status, run.duration_seconds = store.summarize(run), "finished", 1.5
    store.log_experiment(run)
    store.flush()
    return run


def id_of(row):
    return row.execution_metadata.rollout_id


def sql(path, query, *values):
    """What any other program would see or do."""
    with closing(sqlite3.connect(path)) as db, db:
        return db.execute(query, values).fetchall()


def search(store, text, experiment_id=None):
    query = "SELECT rollout_id FROM rollout_text JOIN rollouts ON id = rollout_text.rowid WHERE rollout_text MATCH ?"
    with closing(store.connect()) as db:
        return [found for (found,) in db.execute(query, (search_query(text, experiment_id),))]


def python_command(code, *args):
    return [sys.executable, "-c", PRELUDE + textwrap.dedent(code), *map(str, args)]


def run_python(code, *args, prefix=(), check=True):
    done = subprocess.run(
        [*prefix, *python_command(code, *args)], cwd=ROOT, capture_output=True, text=True, timeout=120
    )
    assert not check or done.returncode == 0, done.stderr
    return done


def ep(*args, exit_code=0, **options):
    result = CliRunner().invoke(main, list(map(str, args)), catch_exceptions=False, **options)
    assert result.exit_code == exit_code, result.output
    return result


def make_old_database(path, rows, *, updated_at=None):
    """The tables of eval-protocol 0.3, whose JSON has no None values. `updated_at` has a time for each row."""
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("PRAGMA journal_mode = WAL")
        extra = ", updated_at DATETIME" if updated_at else ""
        db.execute(f"CREATE TABLE evaluationrow (id INTEGER PRIMARY KEY, rollout_id TEXT UNIQUE, data JSON{extra})")
        db.execute("CREATE TABLE event (id, event_id UNIQUE, event_type, data, timestamp, process_id, processed)")
        for number, row in enumerate(rows):
            key, data = (
                row
                if isinstance(row, tuple)
                else (id_of(row), json.dumps(row.model_dump(mode="json", exclude_none=True)))
            )
            values = (number + 1, key, data, *(updated_at[number : number + 1] if updated_at else ()))
            db.execute(f"INSERT INTO evaluationrow VALUES ({','.join('?' * len(values))})", values)
