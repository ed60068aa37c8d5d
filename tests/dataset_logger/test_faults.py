"""Real processes, real locks and real file systems. The mounts need Linux with user namespaces."""

import json
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace

import pytest

from eval_protocol.dataset_logger import SqliteEvaluationRowStore, _sql, _store, _writer
from eval_protocol.exceptions import StoreError
from tests.dataset_logger.builders import ROOT, log_run, make_row, python_command, run_python, sql


def with_mount(mount, folder):
    """A command prefix. The mount is private to that command, and binds even root."""
    return ["unshare", "--map-root-user", "--mount", "sh", "-c", f'{mount} && exec "$@"', str(folder)]


def assert_sound(db_path):
    assert sql(db_path, "PRAGMA integrity_check") == [("ok",)]
    sql(db_path, "INSERT INTO rollout_text (rollout_text) VALUES ('integrity-check')")
    counts = [sql(db_path, f"SELECT count(*) FROM {table}") for table in ("rollouts", "rollout_data")]
    assert counts[0] == counts[1]


def test_eight_processes_create_and_fill_one_store_while_another_follows(db_path):
    code = """
        gate, opener = os.pipe()
        for number in range(8):
            if os.fork() == 0:
                os.read(gate, 1)
                run = Experiment(experiment_id=f"run-{number}", name="test_shared")
                default_logger.log_experiment(run)
                for index in range(100):
                    for score in (None, index):
                        default_logger.log(make_row(score, run=run, index=index, rollout_id=f"{number}-{index}"))
                    if index % 10 == number:
                        default_logger.flush()
                default_logger.flush()
                os._exit(0)
        os.write(opener, b"12345678")
        sys.exit(any(os.wait()[1] for _ in range(8)))
    """
    with subprocess.Popen(python_command(code), cwd=ROOT) as writers:
        while not db_path.exists() and writers.poll() is None:
            time.sleep(0.001)
        follower, seen, cursor = SqliteEvaluationRowStore(db_path), {}, 0
        while writers.poll() is None or cursor < follower.last_change():
            cursor, rollouts, _, _ = follower.changes(cursor, limit=50)
            seen |= {row["rollout_id"]: row["score"] for row in rollouts}
            time.sleep(0.005)
    assert writers.returncode == 0
    assert seen == {f"{number}-{index}": index for number in range(8) for index in range(100)}
    assert_sound(db_path)


def test_threads_share_a_store(store):
    def work(number):
        for index in range(50):
            store.log(row := make_row(index, rollout_id=f"{number}-{index}"))
            if index % 10 == 0:
                assert store.get_row(f"{number}-{index}") == row

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(6)))
    assert len(store.read()) == 300


@pytest.mark.parametrize("kills", [12, pytest.param(100, marks=pytest.mark.real)])
def test_a_killed_writer_loses_no_committed_row(db_path, kills):
    code = """
        import itertools, random, signal, time
        moments = random.Random(7)
        for attempt in range(int(sys.argv[1])):
            if (child := os.fork()) == 0:
                for index in itertools.count():
                    default_logger.log(make_row(answer="word " * 200, rollout_id=f"{attempt}-{index}"))
                    if index % 5 == 4:
                        default_logger.flush()
                        os.write(1, f"{attempt} {index}\\n".encode())
            # The first few die while the store is being made.
            time.sleep(moments.uniform(0, min(0.005 * 2**attempt, 0.15)))
            os.kill(child, signal.SIGKILL)
            assert os.waitpid(child, 0)[1] == signal.SIGKILL
    """
    acknowledged = dict(line.split() for line in run_python(code, kills).stdout.splitlines())
    promised = {f"{attempt}-{index}" for attempt, last in acknowledged.items() for index in range(int(last) + 1)}
    assert promised
    assert promised <= {row.execution_metadata.rollout_id for row in SqliteEvaluationRowStore(db_path).read()}
    assert_sound(db_path)


def test_rows_are_stored_at_exit_and_across_forks(db_path):
    run_python("""
        import atexit, multiprocessing

        def log(name):
            default_logger.log(make_row(rollout_id=name))

        def outlive_the_parent(gone):
            log("orphan, early")
            default_logger.flush()
            os.read(gone, 1)
            log("orphan, late")
            default_logger.flush()

        log("before")
        child = multiprocessing.get_context("fork").Process(target=log, args=["child"])
        child.start()
        child.join()
        default_logger.read()
        gone, alive = os.pipe()
        if os.fork() == 0:
            os.close(alive)
            outlive_the_parent(gone)
            os._exit(0)
        atexit.register(logger_for().store.close)
        atexit.register(log, "at exit")
        log("after")
        raise SystemExit
    """)
    stored = {key for (key,) in sql(db_path, "SELECT rollout_id FROM rollouts")}
    assert stored == {"before", "child", "after", "at exit", "orphan, early", "orphan, late"}


def test_a_full_disk_stops_the_run_and_nothing_is_lost_once_there_is_room(db_path):
    code = """
        import itertools, json, time
        from eval_protocol.exceptions import StoreError
        ballast = default_db_path().with_name("ballast")
        ballast.write_bytes(bytes(15_000_000))
        try:
            for index in itertools.count():
                default_logger.log(make_row(answer="word " * 2_000))
                time.sleep(0.002)
        except StoreError as error:
            message = str(error)
        ballast.unlink()
        print(json.dumps([message, index + 1, len(default_logger.read())]))
    """
    done = run_python(code, prefix=with_mount('mount -t tmpfs -o size=16m tmpfs "$0"', db_path.parent))
    message, logged, stored = json.loads(done.stdout)
    assert f"{db_path} cannot grow, since its disk is full" in message
    assert stored == logged


@pytest.mark.parametrize(
    ("mount", "message"),
    [('mount -t tmpfs -o size=1m tmpfs "$0"', "disk is full"), ('mount --bind -o ro "$0" "$0"', "is read-only")],
    ids=["full", "read-only"],
)
def test_an_eval_whose_rows_cannot_be_stored_does_not_pass(store, db_path, tmp_path, monkeypatch, mount, message):
    store.close()
    (tmp_path / "test_large.py").write_text(
        "from eval_protocol import EvaluationRow, NoOpRolloutProcessor, evaluation_test\n"
        "ROWS = [EvaluationRow(ground_truth='x' * 100_000) for _ in range(30)]\n"
        "@evaluation_test(input_rows=[ROWS], rollout_processor=NoOpRolloutProcessor())\n"
        "def test_large(row):\n"
        "    return 1.0\n"
    )
    monkeypatch.setenv("EP_OUTPUT_DIR", str(tmp_path))
    command = [*with_mount(mount, db_path.parent), sys.executable, "-m", "pytest"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert (done.returncode != 0, message in done.stdout, "1 passed" in done.stdout) == (True, True, False), done.stdout


@pytest.mark.parametrize("how", ["mount", "permissions"])
def test_a_read_only_store_can_be_read_and_says_what_it_could_not_store(store, db_path, how):
    log_run(store, [1, 0])
    store.close()
    code = """
        from eval_protocol.exceptions import StoreError
        print(len(default_logger.read()))
        default_logger.log(make_row())
        try:
            default_logger.flush()
        except StoreError as error:
            print(error)
    """
    prefix = with_mount('mount --bind -o ro "$0" "$0"', db_path.parent)
    if how == "permissions":
        db_path.chmod(0o444)
        prefix = ["unshare", "--user"]  # Here even root has to respect them.
    done = run_python(code, prefix=prefix)
    assert done.stdout.startswith(f"2\nThe store {db_path} is read-only")
    assert done.stderr.count("NOT stored") == 1


@pytest.fixture
def locked_store(db_path, monkeypatch):
    monkeypatch.setattr(_sql, "BUSY_SECONDS", 0.05)
    with closing(SqliteEvaluationRowStore(db_path)) as store, closing(sqlite3.connect(db_path)) as holder:
        holder.execute("BEGIN IMMEDIATE")
        yield store, holder


def test_a_locked_store_raises_in_the_run_and_keeps_the_latest_of_each_row(locked_store):
    store, holder = locked_store
    logged = []

    def log_until_told():
        while len(logged) < 3_000:
            logged.append(make_row(len(logged), rollout_id="same"))
            store.log(logged[-1])
            time.sleep(0.01)

    with pytest.raises(StoreError, match="locked by another process"):
        log_until_told()
    with pytest.raises(StoreError, match="locked by another process"):
        store.flush()
    holder.rollback()
    assert store.read() == logged[-1:]


def test_a_caller_is_held_back_when_the_writer_falls_behind(store, db_path, monkeypatch):
    monkeypatch.setattr(_writer, "MAX_PENDING_BYTES", 50_000)
    for logged in range(1, 31):
        store.log(make_row(answer="x" * 10_000))
        assert logged - sql(db_path, "SELECT count(*) FROM rollouts")[0][0] <= 8


def test_others_can_write_while_a_large_run_is_deleted(store, db_path, monkeypatch):
    run, meanwhile = log_run(store, [1] * 5), []

    def write_from_outside(seconds):
        sql(db_path, "UPDATE counter SET last_change = last_change")
        meanwhile.append((len(store.read()), store.get_experiment(run.experiment_id).status))

    monkeypatch.setattr(_store, "_ROWS_PER_DELETE", 2)
    monkeypatch.setattr(_store, "time", SimpleNamespace(sleep=write_from_outside))
    assert store.delete_experiment(run.experiment_id) == 5
    assert (meanwhile, store.list_experiments()) == ([(3, "aborted"), (1, "aborted")], [])
    assert_sound(db_path)


def test_an_interrupted_commit_is_repeated(store, monkeypatch):
    def interrupt(self, target, rows):
        raise KeyboardInterrupt

    with store._writing.lock, monkeypatch.context() as patch:
        store.log(row := make_row())
        patch.setattr(_sql.Connection, "replace", interrupt)
        with pytest.raises(KeyboardInterrupt):
            store.flush()
    assert store.read() == [row]
