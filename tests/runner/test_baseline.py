import json

import pytest
from markdown_it import MarkdownIt

from eval_protocol import EvaluateResult, run_evaluation
from eval_protocol.exceptions import ConfigurationError
from eval_protocol.runner import Settings
from tests.support.evals import is_right, make_eval, question, run_one, sums
from tests.support.model_server import add_numbers, failure


@pytest.fixture
def baseline(tmp_path, model_server):
    path = tmp_path / "baseline.json"
    run_one(is_right, sums(30), model_server, Settings(save_baseline=path))
    return path


def wrong_up_to(limit):
    return lambda request: "0" if int(add_numbers(request)) <= limit else add_numbers(request)


@pytest.mark.parametrize(("wrong", "passed"), [(0, True), (2, True), (10, False)])
def test_only_a_significant_regression_fails(model_server, baseline, wrong, passed):
    model_server.script = wrong_up_to(wrong)
    params = [model_server.params(system_prompt="A new prompt")]
    result = run_one(is_right, sums(30), model_server, Settings(baseline=baseline), completion_params=params)
    assert result.experiment.passed is passed
    assert sorted(result.comparison.regressed_rows) == sorted(f"q{n}" for n in range(wrong))


def test_added_rows_are_left_out_and_counted(model_server, baseline):
    result = run_one(is_right, sums(35), model_server, Settings(baseline=baseline))
    assert (result.passed, result.comparison.questions, result.comparison.only_in_b) == (True, 30, 5)


@pytest.mark.parametrize(("rows", "words"), [(sums(61), "only 30 of these 61"), ([question("1+1", "2")], "in common")])
def test_a_baseline_of_other_rows_cannot_pass(model_server, baseline, rows, words):
    assert words in run_one(is_right, rows, model_server, Settings(baseline=baseline)).experiment.failures[0]


def test_changed_content_under_the_same_ids_is_mentioned(model_server, baseline):
    rows = sums(30)
    rows[0].messages[0].content = "Add 0 and 1."
    assert run_one(is_right, rows, model_server, Settings(baseline=baseline)).comparison.changes == [
        "the dataset has changed"
    ]


def test_invalid_scores_count_against_a_baseline(tmp_path):
    def judge(row):
        return EvaluateResult(score=1, is_score_valid=decides or row.ground_truth != "1")

    decides = True
    run_one(judge, sums(9), settings=Settings(save_baseline=tmp_path / "b.json"))
    decides = False
    assert not run_one(judge, sums(9), settings=Settings(baseline=tmp_path / "b.json")).passed


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (None, "does not exist"),
        ("<<<<<<< HEAD", "cannot be read"),
        ('{"name": "a package"}', "not a baseline"),
        ('{"format": "eval-protocol-baseline", "version": 2}', "newer version"),
        ('{"format": "eval-protocol-baseline", "version": 1, "evals": []}', "no entry for evals.py::is_right"),
    ],
)
def test_an_unusable_baseline_is_refused_before_any_call(model_server, tmp_path, content, words):
    path = tmp_path / "b.json"
    if content:
        path.write_text(content)
    with pytest.raises(ConfigurationError, match=words):
        run_one(is_right, sums(1), model_server, Settings(baseline=path))
    assert model_server.requests == []


def test_saving_never_overwrites_another_kind_of_file(tmp_path):
    path = tmp_path / "package.json"
    path.write_text("{}")
    with pytest.raises(ConfigurationError, match="not a baseline"):
        run_one(is_right, sums(1), settings=Settings(save_baseline=path))
    assert path.read_text() == "{}"


def test_a_failed_run_is_not_saved(model_server, baseline):
    saved = baseline.read_text()
    model_server.script = lambda request: failure(500) if add_numbers(request) == "1" else "0"
    run_one(is_right, sums(30), model_server, Settings(save_baseline=baseline))
    assert baseline.read_text() == saved


def test_each_model_is_held_to_its_own_entry(model_server, tmp_path):
    path = tmp_path / "b.json"
    good, bad = model_server.params("good"), model_server.params("bad")
    model_server.script = lambda request: add_numbers(request) if request["model"] == "good" else "0"
    evaluation = make_eval(is_right, sums(20), model_server, completion_params=[good, bad])
    run_evaluation(evaluation, settings=Settings(save_baseline=path))
    run_one(lambda row: 1.0, sums(1), settings=Settings(save_baseline=path))
    assert len(json.loads(path.read_text())["evals"]) == 3
    swapped = run_evaluation(evaluation, settings=Settings(baseline=path), completion_params=[bad, good])
    assert [(r.passed, r.comparison.difference) for r in swapped] == [(True, 0), (True, 0)]


def test_the_report_shows_flipped_rows_and_keeps_their_text_as_text(model_server, baseline, tmp_path):
    hostile = "` | \\| <img src=x> ![a](http://127.0.0.1/a.png)\n# @everyone"
    model_server.script = lambda request: hostile
    run_one(is_right, sums(30), model_server, Settings(baseline=baseline, report=tmp_path / "report.md"))
    html = MarkdownIt("commonmark").enable("table").render((tmp_path / "report.md").read_text())
    assert "The score fell from 1.000" in html
    assert html.count("@everyone</code></td>") == 10
    assert "<img" not in html


def test_a_baseline_too_small_to_fail_does_not_pass(model_server, baseline):
    result = run_one(is_right, sums(30), model_server, Settings(baseline=baseline, max_rows=4))
    assert "cannot gate" in result.experiment.failures[0]


def test_removing_a_case_does_not_shift_the_others_onto_its_entry(tmp_path):
    scores = {"new": 0, "strict": 1}
    settings = [{"rule": "new"}, {"rule": "strict"}]
    evaluation = make_eval(lambda row, rule: scores[rule], sums(20), evaluation_test_kwargs=settings)
    run_evaluation(evaluation, settings=Settings(save_baseline=tmp_path / "b.json"))
    scores["strict"] = 0
    (result,) = run_evaluation(
        evaluation, settings=Settings(baseline=tmp_path / "b.json"), evaluation_test_kwargs=settings[1:]
    )
    assert result.comparison.verdict == "worse"
