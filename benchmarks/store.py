"""What the store costs: `python benchmarks/store.py [ROWS]`, with rows of about 1.9 kB, each logged three times."""

import random
import resource
import sqlite3
import statistics
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from eval_protocol.dataset_logger import SqliteEvaluationRowStore
from eval_protocol.models import EvalMetadata, EvaluateResult, EvaluationRow, Experiment, Message, Status

_random = random.Random(0)
_WORDS = ["".join(_random.choices("abcdefghijklmnop", k=5)) for _ in range(5_000)]
_TEXTS = [" ".join(_random.choices(_WORDS, k=30)) for _ in range(5_000)]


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

    def play() -> None:
        for turn in range(turns):
            row.messages += [Message(role=role, content=_TEXTS[turn]) for role in ("assistant", "user")]
            store.log_progress(row, len(row.messages) - 2)
            store.flush()

    store.log_experiment(Experiment(experiment_id=row.execution_metadata.experiment_id, name="test_turns"))
    store.flush()
    seconds, _ = timed(play)
    print(f"{turns} turns, each committed: {seconds / turns * 1e6:.0f} µs a turn")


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


with tempfile.TemporaryDirectory() as scratch:
    folder = Path(scratch)
    print(f"Creating a store: {timed(lambda: SqliteEvaluationRowStore(folder / 'new.db').close())[0] * 1e3:.1f} ms")
    for count in (2_000, int(sys.argv[1]) if sys.argv[1:] else 100_000):
        throughput(folder / f"{count}.db", count)
    for turns in (10, 100, 1_000):
        episode(folder / f"turns-{turns}.db", turns)
    delay(folder / "delay.db")
