import logging
import math
import time

import pytest
from hypothesis import HealthCheck, given, settings, strategies as st

from eval_protocol.dataset_logger import default_db_path, default_logger, logger_for, search_query
from eval_protocol.dataset_logger.sqlite_dataset_logger_adapter import SqliteDatasetLoggerAdapter
from eval_protocol.dataset_logger.sqlite_evaluation_row_store import SqliteEvaluationRowStore
from eval_protocol.exceptions import NotFoundError
from eval_protocol.models import EvaluateResult, EvaluationRow, Experiment, Message, MetricResult, ToolCall
from tests.dataset_logger.builders import AWKWARD, id_of, log_run, make_row, run_python, search, sql


def test_log_keeps_a_snapshot_and_replaces_by_rollout_id(store):
    row = make_row(None)
    store.log(row)
    row.messages[0].content = "changed"
    assert store.get_row(id_of(row)).messages[0].content == "question 0"
    store.log(row)
    assert store.read() == [row]
    assert store.get_row("absent") is None


def test_reads_are_newest_write_first_and_every_write_sets_updated_at(store, db_path):
    first, second = make_row(), make_row()
    store.log(first)
    store.log(second)
    assert store.read() == [second, first]
    query = "SELECT updated_at FROM rollouts WHERE rollout_id = ?"
    before = sql(db_path, query, id_of(first))
    store.log(first)
    assert store.read() == [first, second]
    assert sql(db_path, query, id_of(first)) > before


def test_rows_are_committed_without_a_flush(store, db_path):
    store.log(make_row())
    deadline = time.monotonic() + 30
    while not sql(db_path, "SELECT 1 FROM rollouts") and time.monotonic() < deadline:
        time.sleep(0.01)
    assert sql(db_path, "SELECT outcome FROM rollouts") == [("scored",)]


def test_the_dict_interface(store, db_path):
    assert store.db_path == str(db_path)
    for key in ("a", "b", "c"):
        store.upsert_row({"execution_metadata": {"rollout_id": key}, "ground_truth": key, "mine": [1]})
    assert sql(db_path, "SELECT count(*) FROM rollouts") == [(3,)]
    assert [(row["ground_truth"], row["mine"]) for row in store.read_rows("b")] == [("b", [1])]
    assert (store.delete_row("b"), store.delete_row("b"), store.delete_all_rows()) == (1, 0, 2)
    assert store.read_rows() == store.list_experiments() == []
    for table in ("rollout_data", "rollout_text"):
        assert sql(db_path, f"SELECT count(*) FROM {table}") == [(0,)]


def test_a_row_needs_a_rollout_id(store):
    with pytest.raises(ValueError, match="rollout_id is required"):
        store.upsert_row({"messages": []})
    with pytest.raises(ValueError, match="rollout_id is required"):
        store.log(make_row(rollout_id=None))


def test_a_run_is_read_in_dataset_order_whatever_the_order_of_arrival(store):
    places = [(index, repeat) for index in range(40) for repeat in range(2)]
    run = log_run(store, [{"index": index, "repeat": repeat} for index, repeat in reversed(places)])
    rows = store.iter_rows(run.experiment_id)
    assert [(row.execution_metadata.row_index, row.execution_metadata.run_index) for row in rows] == places
    assert [(score.row_index, score.run_index) for score in store.iter_scores(run.experiment_id)] == places


def test_rows_can_be_logged_while_others_are_read(store):
    run = log_run(store, [1] * 70)
    for row in store.iter_rows(run.experiment_id):
        row.evaluation_result.score = 0.5
        store.log(row)
        store.flush()
    assert [score.score for score in store.iter_scores(run.experiment_id)] == [0.5] * 70


def test_unscored_rows_have_no_score(store):
    run = log_run(store, [0.0, {"error": "HTTP 500"}, math.nan])
    scores = [(score.outcome, score.score, score.reason) for score in store.iter_scores(run.experiment_id)]
    assert scores == [("scored", 0.0, "compared"), ("error", None, "HTTP 500"), ("error", None, "The score is nan")]


def test_rows_show_their_experiments_figures_without_being_rewritten(store, db_path):
    run = log_run(store, [1, 0, 1, 1], passed=False)
    row = next(store.iter_rows(run.experiment_id))
    assert (row.evaluation_result.agg_score, row.evaluation_result.standard_error) == (0.75, 0.25)
    assert (row.eval_metadata.passed, row.execution_metadata.experiment_duration_seconds) == (False, 1.5)
    assert sql(db_path, "SELECT DISTINCT json_extract(data, '$.evaluation_result.agg_score') FROM rollout_data") == [
        (None,)
    ]


def test_finding_an_experiment(store):
    for key in ("alpha", "alphabet", "beta_%"):
        log_run(store, [1], experiment_id=key, name=f"test_{key[0]}")
    found = [store.find_experiment(ref).experiment_id for ref in ("alpha", "alphab", "b", "latest", "latest~2")]
    assert found == ["alpha", "alphabet", "beta_%", "beta_%", "alpha"]
    assert [run.experiment_id for run in store.list_experiments("test_a", limit=1)] == ["alphabet"]
    with pytest.raises(NotFoundError, match="Several runs start with 'al'"):
        store.find_experiment("al")
    for ref in ("latest~3", "%", ""):
        with pytest.raises(NotFoundError, match="No run matches"):
            store.find_experiment(ref)


@settings(derandomize=True, max_examples=40, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    text=st.just(AWKWARD)
    | st.text(st.characters(exclude_categories=["Cs"]) | st.sampled_from('\0\ud800"*:'), min_size=1)
)
def test_any_text_is_stored_exactly_and_can_be_searched_for(store, text):
    run = Experiment(experiment_id=text, name=text, model=text)
    row = make_row(run=run, question=text, answer=text, error=text, rollout_id=text)
    row.ground_truth = row.input_metadata.row_id = text
    store.log_experiment(run)
    store.log(row)
    assert list(store.iter_rows(text)) == [store.get_row(text)] == [row]
    assert store.list_experiments(text) == [run]
    if search_query(text):
        assert len(search(store, text, text)) <= 1
    assert store.delete_experiment(text) == 1


def test_search(store):
    call = ToolCall(function={"name": "look_up", "arguments": '{"city": "Zürich"}'})
    run = Experiment(name="test_search")
    rows = [make_row(run=run, answer="the quick fox"), make_row(answer="fox, quick\0ly"), make_row(None, answer="fox")]
    rows[0].messages.append(Message(role="assistant", reasoning_content="pondering", tool_calls=[call]))
    for row in rows:
        store.log(row)
    first, second, _ = map(id_of, rows)
    assert search(store, "FOX quick") == [first, second]
    assert search(store, '"quick fox"') == search(store, "zurich ponder*") == [first]
    assert search(store, "fox", run.experiment_id) == [first]
    assert search(store, 'fox OR ("') == []
    assert search_query(" * - ") is None
    store.log(make_row(run=run, answer="a slow dog", rollout_id=first))
    store.log(make_row(None, answer="fox", rollout_id=second))
    assert (search(store, "fox"), search(store, "dog")) == ([], [first])


def test_large_parts_stay_out_of_the_summary_and_the_index(store, db_path):
    row = make_row(answer="long " * 300_000 + "ending", tokens=[{"new_prompt_ids": [1] * 999, "completion_ids": [2]}])
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "QUJD" * 9_999}}
    row.messages[0] = Message(role="user", content=[{"type": "text", "text": "look"}, image])
    store.log(row)
    assert store.read() == [row]
    assert len(repr(sql(db_path, "SELECT * FROM rollouts"))) < 1_000
    assert (search(store, "base64"), search(store, "look ending")) == ([], [id_of(row)])


def test_keys_never_reach_the_file(store, db_path):
    params = {"model": "m", "api_key": "sk-hunter2-key", "extra_headers": {"X-Gate": "hunter2-header"}}
    row = make_row(error="The key sk-hunter2-key is wrong")
    row.input_metadata.completion_params = params
    store.log(row)
    store.log_experiment(Experiment(name="test_keys", completion_params=params))
    assert store.read()[0].input_metadata.completion_params["api_key"] == "[redacted]"
    assert row.input_metadata.completion_params["api_key"] == "sk-hunter2-key"
    assert all(b"hunter2" not in file.read_bytes() for file in db_path.parent.iterdir())


def test_values_assigned_with_the_wrong_type_do_not_make_a_run_unreadable(store):
    numpy = pytest.importorskip("numpy")
    row = make_row()
    row.input_metadata.row_id = 7
    row.evaluation_result.score = numpy.float32(0.5)
    row.execution_metadata.row_index = numpy.int64(3)
    row.evaluation_result.metrics["length"] = MetricResult(score=1, reason="")
    row.evaluation_result.metrics["length"].is_score_valid = None
    row.evaluation_result.step_outputs = [{"step_index": 0}]
    store.log(row)
    [read] = store.read()
    assert (read.input_metadata.row_id, read.get_score(), read.execution_metadata.row_index) == ("7", 0.5, 3)
    assert read.evaluation_result.metrics["length"].is_score_valid is False
    assert read.invalid_fields == {"evaluation_result.step_outputs.0": {"step_index": 0}}
    [score] = store.iter_scores(store.find_experiment("latest").experiment_id)
    assert (score.score, score.row_index) == (0.5, 3)


def test_a_message_appended_as_a_dict_is_stored(store):
    row = EvaluationRow()
    row.messages.append({"role": "assistant", "content": "hello"})
    store.log(row)
    assert store.read()[0].get_answer() == "hello"


def test_sql_is_visible_at_debug_level(store, caplog):
    with caplog.at_level(logging.DEBUG, logger="eval_protocol"):
        store.log(make_row())
        store.read()
    assert "REPLACE INTO rollouts" in caplog.text
    assert "ORDER BY change DESC" in caplog.text


def test_the_default_logger_follows_the_environment(monkeypatch, tmp_path, db_path):
    row, run = make_row(None), Experiment(name="test_default")

    def use():
        default_logger.log_experiment(run)
        default_logger.log(row)
        default_logger.log_progress(row, 2)
        default_logger.flush()
        return default_logger.read()

    monkeypatch.setenv("DISABLE_EP_SQLITE_LOG", "1")
    assert (use(), db_path.exists()) == ([], False)
    monkeypatch.delenv("DISABLE_EP_SQLITE_LOG")
    assert use() == logger_for(db_path).read(rollout_id=id_of(row)) == [row]
    assert logger_for().store.get_experiment(run.experiment_id) == run
    monkeypatch.delenv("EP_DB_PATH")
    monkeypatch.setenv("HOME", str(tmp_path))
    assert default_logger.read() == []
    assert default_db_path() == tmp_path / ".eval_protocol" / "rollouts.db"
    assert default_db_path().exists()


def test_one_logger_for_each_file(monkeypatch, db_path, tmp_path):
    (tmp_path / "link.db").symlink_to(db_path)
    monkeypatch.chdir(db_path.parent)
    assert logger_for() is logger_for("rollouts.db") is logger_for(tmp_path / "link.db")
    assert SqliteDatasetLoggerAdapter(db_path=str(db_path)).store is logger_for().store
    with pytest.raises(ValueError, match="only one of db_path or store"):
        SqliteDatasetLoggerAdapter(db_path, SqliteEvaluationRowStore(db_path))


def test_importing_opens_nothing_and_a_new_store_needs_no_heavy_package(db_path):
    run_python("""
        assert not default_db_path().exists()
        default_logger.log(make_row())
        default_logger.flush()
        assert not {"sqlite_utils", "numpy", "pandas"} & set(sys.modules)
    """)


def test_search_reaches_ids_long_answers_metrics_and_words_inside_unspaced_text(store):
    row = make_row(index=77, answer="私はGPT4で東京都の天気を調べました。")
    row.ground_truth = "filler " * 100 + "okapi"
    row.evaluation_result = EvaluateResult(score=1, metrics={"tone": {"score": 1, "reason": "too curt"}})
    store.log(row)
    store.log(make_row(answer="京都と東の空"))
    for text in ("q77", "okapi", "curt", "東京", "天気 okapi", "GPT4で", "gpt4", "私は*"):
        assert search(store, text) == [id_of(row)], text
    assert search(store, "京東") == []
