import pytest

from eval_protocol import run_evaluation
from eval_protocol.dataset_logger import logger_for
from eval_protocol.exceptions import ConfigurationError
from eval_protocol.runner import Settings
from tests.support.evals import is_right, make_eval, run_one, sums

EVALS = """
    for n, row in enumerate(ROWS):
        row.input_metadata.row_id = f"q{n}"

    @sums(max_unscored=1)
    def test_sums(row):
        if row.input_metadata.row_id == "q5" and not os.environ.get("MENDED"):
            raise ValueError("no score")
        return right(row) and (row.input_metadata.row_id != "q2" or "MENDED" in os.environ)

    @sums(input_rows=[ROWS[:2]])
    def test_other(row):
        return right(row)
"""


def latest_ids():
    store = logger_for().store
    return [row.row_id for row in store.iter_scores(store.find_experiment("latest").experiment_id)]


def test_one_row_is_run_and_shown(project):
    project.write(EVALS)
    run = project.run_here("--ep-row", "q3")
    run.assert_outcomes(passed=1, skipped=1)
    run.stdout.fnmatch_lines(
        ["Row q3, rollout *", "user", "  What is 3+1?", "assistant", "  4", "Score    1.000", "*partial run*1 of 8*"]
    )
    assert latest_ids() == ["q3"]
    mistyped = project.run_here("--ep-row", "q33")
    assert mistyped.ret == pytest.ExitCode.USAGE_ERROR
    mistyped.stdout.fnmatch_lines(["*no eval has a row with the id 'q33'*"])


def test_the_failed_rows_are_run_again(project, monkeypatch):
    project.write(EVALS)
    project.run_here("-k", "test_sums")
    monkeypatch.setenv("MENDED", "1")
    project.run_here("--ep-failed", "latest").assert_outcomes(passed=1, deselected=1)
    assert latest_ids() == ["q2", "q5"]
    project.run_here("--ep-failed", "latest").assert_outcomes(skipped=1, deselected=1)


@pytest.mark.parametrize("part", [{"row": "q1"}, {"failed": "latest"}])
@pytest.mark.parametrize("other", [{"baseline": "b"}, {"save_baseline": "b"}, {"resume": True}, {"rescore": "latest"}])
def test_a_part_is_refused_where_a_whole_run_is_meant(part, other):
    with pytest.raises(ConfigurationError, match="only a part of the dataset"):
        Settings(**part, **other)


def test_a_part_is_not_resumed_nor_rescored_into_a_baseline(model_server, tmp_path):
    evaluation = make_eval(is_right, sums(3), model_server)
    (part,) = run_evaluation(evaluation, settings=Settings(row="q1"))
    with pytest.raises(ConfigurationError, match=r"is partial \(--ep-row q1\)"):
        run_evaluation(evaluation, settings=Settings(rescore="latest", save_baseline=tmp_path / "b.json"))
    assert not (tmp_path / "b.json").exists()
    (whole,) = run_evaluation(evaluation, settings=Settings(resume=True))
    assert whole.experiment.experiment_id != part.experiment.experiment_id
    assert list(whole.scores) == ["q0", "q1", "q2"]
    assert run_evaluation(evaluation, settings=Settings(failed="latest")) == []
    with pytest.raises(ConfigurationError, match="has the id 'q9'"):
        run_evaluation(evaluation, settings=Settings(row="q9"))


def test_a_row_is_chosen_by_the_id_that_the_run_showed(model_server):
    def doubled(rows):
        return [
            row.model_copy(update={"input_metadata": type(row.input_metadata)(row_id=name)})
            for row in rows
            for name in "ab"
        ]

    result = run_one(is_right, sums(1), model_server, Settings(row="b"), preprocess_fn=doubled, must_pass=["a"])
    assert (result.scores, result.passed) == ({"b": [1]}, True)
