"""A label belongs to one attempt at a rollout, wherever that is copied."""

from datetime import UTC, datetime

import pytest

from eval_protocol import SingleTurnRolloutProcessor, evaluation_test, run_evaluation
from eval_protocol.dataset_logger import Label, export_run, import_file, labels_of, set_labels
from eval_protocol.exceptions import FailedPreconditionError, NotFoundError
from eval_protocol.models import EvaluationRow
from eval_protocol.runner import Settings
from tests.dataset_logger.builders import log_run, make_row, sql
from tests.support.model_server import ModelServer, failure, last_text

PASS = Label(passed=True, note="'); fine\n😀", drawn_at_random=True, source="viewer")
FAIL = Label(passed=False, source="labels.csv")


def ids(store, run):
    return [score.rollout_id for score in store.iter_scores(run.experiment_id)]


def in_order(store, run):
    labels = labels_of(store, run.experiment_id)
    return [labels.get(rollout_id) for rollout_id in ids(store, run)]


def test_a_label_is_kept_beside_its_row_and_is_in_the_feed(store, db_path):
    run = log_run(store, [1, 0])
    first, second = ids(store, run)
    rows, summary, cursor = list(store.iter_rows(run.experiment_id)), store.summarize(run), store.last_change()
    set_labels(store, {first: FAIL, second: PASS})
    assert [row["label"] for row in store.changes(cursor).rollouts] == ["fail", "pass"]
    assert (list(store.iter_rows(run.experiment_id)), store.summarize(run)) == (rows, summary)
    store.log(rows[0])
    assert in_order(store, run) == [FAIL, PASS]
    cursor = store.last_change()
    set_labels(store, {first: None})
    assert [(row["rollout_id"], row["label"]) for row in store.changes(cursor).rollouts] == [(first, None)]
    store.delete_row(second)
    assert sql(db_path, "SELECT * FROM labels") == []


def test_one_bad_id_labels_nothing(store):
    run = log_run(store, [1, None])
    ended, running = ids(store, run)
    for bad, error in (("nobody", NotFoundError), (running, FailedPreconditionError)):
        with pytest.raises(error, match=bad):
            set_labels(store, {ended: PASS, bad: PASS})
    assert in_order(store, run) == [None, None]


def test_labels_follow_rescoring_and_not_a_new_attempt(store):
    down, scorer_down = {"question 1"}, {"q2"}
    with ModelServer(lambda request: failure(400) if last_text(request) in down else "four") as server:

        @evaluation_test(
            input_rows=[[make_row(None, index=index, answer=None) for index in range(3)]],
            completion_params=[server.params()],
            rollout_processor=SingleTurnRolloutProcessor(),
        )
        def test_sums(row):
            return 1 / (row.input_metadata.row_id not in scorer_down)

        def play(**settings):
            return run_evaluation(test_sums, settings=Settings(**settings))[0].experiment

        original = play()
        set_labels(store, dict.fromkeys(ids(store, original), FAIL))
        copy = play(rescore=original.experiment_id)
        again = play(rescore=copy.experiment_id)
        assert in_order(store, again) == [FAIL] * 3
        set_labels(store, {ids(store, copy)[0]: PASS})
        assert in_order(store, original) == in_order(store, again) == [PASS, FAIL, FAIL]

        down.clear()
        scorer_down.clear()
        resumed = play(resume=True)
    assert (resumed.experiment_id, resumed.summary.scored) == (again.experiment_id, 3)
    assert in_order(store, resumed) == [PASS, None, FAIL]
    set_labels(store, {ids(store, resumed)[1]: PASS})
    assert in_order(store, original) == [PASS, FAIL, FAIL]


@pytest.mark.parametrize("source", ["export", "store"])
def test_labels_are_exported_and_imported_and_the_later_stands(store, other_store, tmp_path, source):
    run = log_run(store, [1, 0, 1])
    first, second, _ = ids(store, run)

    def transfer():
        (path := tmp_path / "run.jsonl").write_text("".join(export_run(store, run)))
        import_file(other_store, path if source == "export" else store.db_path)

    transfer()
    set_labels(store, {first: PASS, second: PASS})
    later = Label(passed=False, labelled_at=datetime(2100, 1, 1, tzinfo=UTC))
    set_labels(other_store, {second: later})
    transfer()
    assert in_order(other_store, run) == [PASS, later, None]
    assert not any(row.model_extra for row in other_store.read())


def test_a_new_rollout_from_an_exported_row_does_not_take_its_label(store, tmp_path):
    run = log_run(store, [1])
    set_labels(store, {ids(store, run)[0]: PASS})
    row = EvaluationRow.from_json(next(export_run(store, run)))
    row.execution_metadata.rollout_id = "new"
    (path := tmp_path / "rows.jsonl").write_text(row.to_json())
    import_file(store, path)
    assert in_order(store, run) == [PASS, None]
