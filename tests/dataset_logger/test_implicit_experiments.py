import pytest

from eval_protocol.models import CostMetrics, EvalMetadata, EvaluationRow, Experiment, MetricResult, Usage
from tests.dataset_logger.builders import id_of, make_row, run_python, search


def test_rows_made_by_hand_share_one_experiment_with_right_figures(store):
    rows = [make_row(score, index=index) for index, score in enumerate([1] * 14 + [0] * 6)]
    rows += [make_row(index=20, error="HTTP 500"), make_row(index=21, error="HTTP 500", truncated=True)]
    for row in rows:
        store.log(row)
    [run] = store.list_experiments()
    summary = run.summary
    assert (run.name, run.model, run.status, run.total) == ("logged rows", "tiny", "finished", 22)
    assert (summary.score, summary.standard_error) == pytest.approx((0.7, 0.105), abs=0.001)
    assert (summary.scored, summary.errors, summary.truncated, summary.causes) == (20, 2, 1, {"HTTP 500": 2})
    assert summary.total_tokens is summary.cost_dollars is None
    assert list(store.iter_rows(run.experiment_id)) == rows


def test_figures_follow_later_writes_and_deletions(store):
    right, wrong = make_row(1), make_row(0, index=1)
    scores = []
    for step in (lambda: store.log(right), lambda: store.log(wrong), lambda: store.delete_row(id_of(right))):
        step()
        scores += [store.find_experiment("latest").summary.score for _ in range(2)]
    assert scores == [1, 1, 0.5, 0.5, 0, 0]


def test_repeats_metrics_tokens_and_cost(store):
    run = Experiment(name="test_repeats", num_runs=2)
    for number, score in enumerate([1, 1, 1, 0]):
        row = make_row(score, run=run, index=number // 2, repeat=number % 2, usage=Usage(total_tokens=10))
        row.execution_metadata.cost_metrics = CostMetrics(total_cost_dollar=0.25)
        row.evaluation_result.metrics["style"] = MetricResult(score=number, reason="", is_score_valid=number < 2)
        store.log(row)
    summary = store.get_experiment(run.experiment_id).summary
    assert (summary.questions, summary.pass_at_k, summary.pass_all_k) == (2, 1, 0.5)
    assert (summary.metrics["style"].mean, summary.total_tokens, summary.cost_dollars) == (0.5, 40, 1)
    store.log(make_row(run=run, usage=Usage(total_tokens=1)))
    assert store.get_experiment(run.experiment_id).summary.cost_dollars is None


def test_models_names_processes_and_chosen_ids_are_kept_apart(store):
    other_model, named = make_row(), make_row()
    other_model.input_metadata.completion_params["model"] = "large"
    named.eval_metadata = EvalMetadata(name="mine", num_runs=1, aggregation_method="mean")
    for row in (make_row(), make_row(experiment_id=None), other_model, named, make_row(experiment_id="sweep-1")):
        store.log(row)
    run_python("default_logger.log(make_row())")
    assert sorted(run.total for run in store.list_experiments()) == [1, 1, 1, 1, 2]
    assert store.get_experiment("sweep-1").total == 1


def test_a_row_that_is_read_and_logged_again_stays_where_it_was(store):
    store.log(EvaluationRow(eval_metadata=EvalMetadata(name="mine", num_runs=1, aggregation_method="mean")))
    [before] = store.list_experiments()
    assert before.status == "running"
    store.log(store.read()[0])
    assert [run.experiment_id for run in store.list_experiments()] == [before.experiment_id]


def test_one_rows_bad_metadata_does_not_hold_up_the_others(store):
    row = make_row(run=Experiment(name="test_odd"))
    row.eval_metadata.passed_threshold = 0.5
    store.log(row)
    store.log(make_row())
    assert [run.summary.scored for run in store.list_experiments()] == [1, 1]


def test_an_experiment_logged_after_its_rows_takes_them_in(store):
    run = Experiment(name="late", status="finished")
    row = make_row(experiment_id=run.experiment_id)
    store.log(row)
    store.flush()
    store.log_experiment(run)
    assert store.list_experiments() == [run]
    assert list(store.iter_rows(run.experiment_id)) == [row]
    assert search(store, "four", run.experiment_id) == [id_of(row)]


def test_a_row_that_moves_leaves_no_empty_experiment(store):
    store.log(make_row(rollout_id="r", experiment_id="first"))
    store.flush()
    store.log(make_row(rollout_id="r", experiment_id="second"))
    assert [run.experiment_id for run in store.list_experiments()] == ["second"]
