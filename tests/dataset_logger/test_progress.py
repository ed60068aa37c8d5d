from eval_protocol.models import EvaluateResult, Message, Status
from tests.dataset_logger.builders import AWKWARD, id_of, make_row, sql


def take_turn(store, row, text):
    logged = len(row.messages)
    row.messages += [Message(role="assistant", content=text), Message(role="user", content="go on")]
    store.log_progress(row, logged)


def test_a_running_row_reads_back_with_its_turns_and_the_last_log_replaces_them(store, db_path):
    row = make_row(None, answer=None)
    for turn in range(6):
        take_turn(store, row, f"turn {turn} {AWKWARD}")
        if turn % 3 == 2:
            assert store.read() == [row]
    [(turns, answer)] = sql(db_path, "SELECT turns, answer FROM rollouts")
    assert (turns, answer[:6], answer[-1]) == (6, "turn 5", "😀")
    take_turn(store, row, "queued, and overtaken")
    row.messages[-2].content = "rewritten"
    row.rollout_status, row.evaluation_result = Status.rollout_finished(), EvaluateResult(score=1)
    store.log(row)
    assert store.read() == [row]
    assert sql(db_path, "SELECT count(*) FROM rollout_progress") == [(0,)]


def test_a_retry_or_a_shorter_history_leaves_nothing_of_the_old_turns(store):
    row = make_row(None, answer=None)
    for turn in range(4):
        take_turn(store, row, f"turn {turn}")
    store.flush()
    row.messages[2:] = [Message(role="user", content="a summary")]
    store.log_progress(row, 2)
    assert store.read() == [row]
    retry = make_row(None, answer="afresh", rollout_id=id_of(row))
    store.log_progress(retry, 0)
    assert store.read() == [retry]


def test_work_grows_with_the_turns_and_not_with_their_square(store, db_path):
    def log_bytes(turns):
        store.close()
        row = make_row(None, answer=None)
        store.log(row)
        store.flush()
        with store._writing.transaction() as db:
            db.execute("PRAGMA wal_autocheckpoint = 0")
        for turn in range(turns):
            take_turn(store, row, str(turn % 10) * 4_000)
            store.flush()
        return db_path.with_name(f"{db_path.name}-wal").stat().st_size

    assert log_bytes(100) / 100 < 1.3 * log_bytes(10) / 10
