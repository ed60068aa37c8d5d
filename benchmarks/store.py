"""What the store costs: `python -m benchmarks.store [ROWS]`, with rows of about 1.9 kB, each logged three times.

`--migration` measures only the upgrade from format 1, of a store that is made here or of a copy of `--from FILE`.
"""

import argparse
import random
import resource
import shutil
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from eval_protocol.dataset_logger import SqliteEvaluationRowStore
from eval_protocol.models import (
    CallDelta,
    EvalMetadata,
    EvaluateResult,
    EvaluationRow,
    Experiment,
    Message,
    Status,
    Usage,
)
from tests.dataset_logger.version_1 import as_version_1, published_contents

_random = random.Random(0)
_WORDS = ["".join(_random.choices("abcdefghijklmnop", k=5)) for _ in range(5_000)]
_TEXTS = [" ".join(_random.choices(_WORDS, k=30)) for _ in range(5_000)]
_STORED_BYTES = """SELECT (SELECT total(length(data)) FROM rollout_data)
    + (SELECT total(length(message)) FROM rollout_progress)
    + (SELECT total(length(data)) FROM rollout_progress_calls)"""
_OPEN = """import sys
from eval_protocol.dataset_logger import SqliteEvaluationRowStore
print(flush=True)
SqliteEvaluationRowStore(sys.argv[1])"""


def new_row(run: Experiment, index: int) -> EvaluationRow:
    return EvaluationRow(
        messages=[Message(role="user", content=_TEXTS[index % len(_TEXTS)])],
        input_metadata={"row_id": f"q{index}", "completion_params": {"model": "openai/m", "temperature": 0.7}},
        execution_metadata={"experiment_id": run.experiment_id, "row_index": index, "run_index": 0},
        eval_metadata=EvalMetadata(name=run.name, num_runs=1, aggregation_method="mean"),
        ground_truth="42",
    )


def run_rollouts(log, run: Experiment, count: int) -> None:
    for index in range(count):
        log(row := new_row(run, index))
        row.messages.append(Message(role="assistant", content=_TEXTS[index * 7 % len(_TEXTS)]))
        row.rollout_status, row.eval_metadata.status = Status.rollout_finished(), Status.eval_running()
        log(row)
        row.evaluation_result, row.eval_metadata.status = EvaluateResult(score=index % 2), Status.eval_finished()
        log(row)


def timed(work) -> tuple[float, float]:
    wall, cpu = time.perf_counter(), time.process_time()
    work()
    return time.perf_counter() - wall, time.process_time() - cpu


def throughput(path: Path, count: int) -> None:
    store, run = SqliteEvaluationRowStore(path), Experiment(name="test_speed")
    store.log_experiment(run)
    bare = timed(lambda: run_rollouts(lambda row: None, run, count))
    stored = timed(lambda: (run_rollouts(store.log, run, count), store.close()))
    wall, cpu = ((total - base) / count * 1e6 for total, base in zip(stored, bare, strict=True))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
    size = path.stat().st_size / count
    print(f"{count:,} rollouts: {wall:.0f} µs each ({cpu:.0f} µs of CPU), {size:,.0f} bytes each, peak {peak:.0f} MB")
    for read in (store.iter_rows, store.iter_scores):
        seconds, _ = timed(lambda read=read: sum(1 for _ in read(run.experiment_id)))
        print(f"  {read.__name__}: {seconds / count * 1e6:.0f} µs a row")


def episode(path: Path, turns: int) -> None:
    store = SqliteEvaluationRowStore(path)
    row = new_row(Experiment(name="test_turns"), 0)

    calls = row.execution_metadata.calls = []
    usage = Usage(prompt_tokens=100, completion_tokens=30, total_tokens=130)

    def play() -> None:
        for turn in range(turns):
            row.messages += [Message(role=role, content=_TEXTS[turn]) for role in ("assistant", "user")]
            shared = {"shares": turn - 1, "reused": 2 * turn} if turn else {}
            calls.append(CallDelta(new_messages=row.messages[-3:-2], reply=row.messages[-2], usage=usage, **shared))
            store.log_progress(row, len(row.messages) - 2)
            store.flush()

    store.log_experiment(Experiment(experiment_id=row.execution_metadata.experiment_id, name="test_turns"))
    store.flush()
    seconds, _ = timed(play)
    with closing(store.connect()) as db:
        running = db.execute(_STORED_BYTES).fetchone()[0] / turns
        store.log(row)
        store.flush()
        whole = db.execute(_STORED_BYTES).fetchone()[0] / turns
    sizes = f"{running:,.0f} bytes while it runs and {whole:,.0f} once whole"
    print(f"{turns} turns with their calls, each committed: {seconds / turns * 1e6:.0f} µs a turn, {sizes}")


def delay(path: Path) -> None:
    store, run, waits = SqliteEvaluationRowStore(path), Experiment(name="test_delay"), []
    with closing(sqlite3.connect(path)) as db:
        for index in range(20):
            started = time.perf_counter()
            store.log(new_row(run, index))
            while db.execute("SELECT count(*) FROM rollouts").fetchone()[0] <= index:
                time.sleep(0.001)
            waits.append(time.perf_counter() - started)
    print(f"From log() to another connection: median {statistics.median(waits) * 1e3:.0f} ms")


def old_store(path: Path, count: int) -> Path:
    with closing(SqliteEvaluationRowStore(path)) as store:
        store.log_experiment(run := Experiment(name="test_speed", status="finished"))
        run_rollouts(store.log, run, count)
    as_version_1(path)
    return path


def migration(old: Path, path: Path) -> None:
    """Timed beside a writer that asks for the lock again and again."""
    shutil.copy(old, path)
    with closing(sqlite3.connect(path, timeout=30, isolation_level=None)) as db:
        waits = []
        with opening(path) as process:
            started, cpu = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
            while process.poll() is None:
                waits.append(timed(lambda: db.executescript("BEGIN IMMEDIATE; COMMIT"))[0])
                time.sleep(0.05)
        seconds = time.perf_counter() - started
        cpu_seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(cpu[:2])
        [(count,)] = db.execute("SELECT count(*) FROM rollouts")
    print(f"Migrating {count:,} rollouts: {seconds:.1f} s ({cpu_seconds:.1f} s of CPU)")
    print(f"  Another writer waited at most {max(waits):.2f} s")


def killed_migration(old: Path, unharmed: Path, path: Path) -> None:
    """Kill it at random moments until it gets through. It must end as the one that was left alone did."""
    shutil.copy(old, path)
    kills = 0
    while True:
        with opening(path, stderr=subprocess.DEVNULL) as process:
            try:
                assert process.wait(_random.uniform(0, 1.5 if kills > 4 else 0.1)) == 0
                break
            except subprocess.TimeoutExpired:
                process.kill()
                kills += 1
    assert published_contents(path) == published_contents(old)
    with closing(sqlite3.connect(path)) as db, closing(sqlite3.connect(unharmed)) as other:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        db.execute("INSERT INTO rollout_text (rollout_text) VALUES ('integrity-check')")
        for query in ("PRAGMA user_version", "SELECT id, spending FROM rollouts", "SELECT rowid, * FROM rollout_text"):
            assert all(a == b for a, b in zip(db.execute(query), other.execute(query), strict=True))
    print(f"  Killed {kills} times at random moments: every record is as it was, and the index is whole")


def opening(path: Path, **options) -> subprocess.Popen:
    """A process that is about to open the store."""
    process = subprocess.Popen([sys.executable, "-c", _OPEN, path], stdout=subprocess.PIPE, **options)
    process.stdout.readline()
    return process


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("rows", type=int, nargs="?", default=100_000)
    parser.add_argument("--migration", action="store_true")
    parser.add_argument("--from", dest="old", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        if not options.migration:
            seconds, _ = timed(lambda: SqliteEvaluationRowStore(folder / "new.db").close())
            print(f"Creating a store: {seconds * 1e3:.1f} ms")
            for count in (2_000, options.rows):
                throughput(folder / f"{count}.db", count)
            for turns in (10, 100, 1_000):
                episode(folder / f"turns-{turns}.db", turns)
            delay(folder / "delay.db")
        old = options.old or old_store(folder / "old.db", options.rows)
        migration(old, folder / "migrated.db")
        killed_migration(old, folder / "migrated.db", folder / "killed.db")


if __name__ == "__main__":
    main()
