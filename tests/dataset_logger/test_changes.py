import os
import socket

from eval_protocol.dataset_logger import SqliteEvaluationRowStore
from eval_protocol.models import Experiment
from tests.dataset_logger.builders import id_of, log_run, make_row, run_python, sql

DIES_MIDWAY = """
    run = Experiment(experiment_id="doomed", name="test_doomed", total=3)
    default_logger.log_experiment(run)
    rows = [make_row(score, run=run, index=index) for index, score in enumerate([1, None, None])]
    rows[2].rollout_status = Status.rollout_finished()
    rows[2].eval_metadata.status = Status.eval_running()
    for row in rows:
        default_logger.log(row)
    for turn in range(2):
        rows[1].messages.append(Message(role="user", content=f"turn {turn}"))
        default_logger.log_progress(rows[1], 2 + turn)
    default_logger.flush()
    os._exit(0)
"""


def test_every_follower_sees_every_change_in_pages(store, db_path):
    run = log_run(store, [1] * 5)
    for follower in (store, SqliteEvaluationRowStore(db_path)):
        first = follower.changes(0, limit=3)
        rest = follower.changes(first.cursor, limit=3)
        assert [row["row_index"] for row in first.rollouts + rest.rollouts] == [0, 1, 2, 3, 4]
        assert (first.experiments, rest.experiments) == ([], [run])
        assert follower.changes(rest.cursor) == (follower.last_change(), [], [], [])


def test_updates_and_deletions_are_changes(store):
    run = log_run(store, [1, 0])
    kept, dropped = store.iter_rows(run.experiment_id)
    cursor = store.last_change()
    store.log(kept)
    store.delete_row(id_of(dropped))
    changes = store.changes(cursor)
    assert [row["rollout_id"] for row in changes.rollouts] == [id_of(kept)]
    assert changes.deleted == [(run.experiment_id, id_of(dropped))]
    store.delete_experiment(run.experiment_id)
    assert store.changes(changes.cursor)[1:] == ([], [], [(run.experiment_id, None)])


def test_what_a_dead_process_left_running_reads_as_aborted(store, db_path):
    run_python(DIES_MIDWAY)
    written, cursor = sql(db_path, "SELECT data FROM rollout_data"), store.last_change()
    for marked in (3, 0):
        run = store.get_experiment("doomed")
        assert (run.status, run.summary.score, run.summary.scored, run.summary.aborted) == ("aborted", 1, 1, 2)
        assert [score.outcome for score in store.iter_scores("doomed")] == ["scored", "aborted", "aborted"]
        _, midway, unscored = store.iter_rows("doomed")
        assert (midway.rollout_status.code.name, midway.messages[-1].content) == ("ABORTED", "turn 1")
        assert (unscored.rollout_status.code.name, unscored.get_outcome()) == ("FINISHED", "aborted")
        assert store.mark_aborted() == marked
    changes = store.changes(cursor)
    assert [row["outcome"] for row in changes.rollouts] + [changes.experiments[0].status] == ["aborted"] * 3
    assert sql(db_path, "SELECT data FROM rollout_data") == written


def test_a_resumed_row_is_running_again(store):
    run_python(DIES_MIDWAY)
    store.mark_aborted()
    run = Experiment(experiment_id="doomed", name="test_doomed")
    store.log_experiment(run)
    store.log(make_row(None, run=run, index=1, rollout_id=list(store.iter_scores("doomed"))[1].rollout_id))
    assert store.get_experiment("doomed").status == "running"
    assert [score.outcome for score in store.iter_scores("doomed")] == ["scored", "running", "aborted"]


def test_only_a_process_known_to_be_gone_counts_as_dead(store, db_path):
    gone = int(run_python("print(os.getpid())").stdout)
    store.log_experiment(Experiment(name="elsewhere", host="another-host", pid=gone))
    store.log_experiment(Experiment(name="alive", pid=os.getppid()))
    store.log_experiment(run := Experiment(name="with workers"))
    on_a_worker, by_hand = make_row(None, run=run), make_row(None)
    on_a_worker.pid = by_hand.pid = gone
    store.log(on_a_worker)
    assert store.mark_aborted() == 0
    store.log(by_hand)
    assert [row.get_outcome() for row in store.read()] == ["aborted", "running"]
    # The same pid, with another start time, is another process.
    sql(db_path, "UPDATE experiments SET process = ? WHERE name = 'alive'", f"{socket.gethostname()} {os.getppid()} x")
    assert store.list_experiments("alive")[0].status == "aborted"
