"""A gate meets its own entry, says what it covered, and cannot pass on a sliver."""

import json

import pytest

from eval_protocol import EvaluateResult, evaluation_test, run_evaluation
from eval_protocol._reports import _baseline, render_results
from eval_protocol.exceptions import ConfigurationError, DatasetError
from eval_protocol.rollouts import NoOpRolloutProcessor
from eval_protocol.runner import Settings
from tests.support.evals import is_right, make_eval, question, run_one, sums


def by_model(row):
    """The weak model gets half right, and the one that is down scores only the first six."""
    model, number = row.input_metadata.completion_params.get("model"), row.execution_metadata.row_index
    return EvaluateResult(score=model != "weak" or number % 2, is_score_valid=model != "down" or number < 6)


def model(name, **more):
    return {"model": name, **more}


@pytest.fixture
def run(tmp_path):
    def run(flag, *params, rows=None, flags=None, **more):
        function = make_eval(by_model, rows or sums(20), completion_params=params or [model("good")], **more)
        return run_evaluation(function, settings=Settings(**{flag: tmp_path / "b.json"}, **flags or {}))

    run.entries = lambda: json.loads((tmp_path / "b.json").read_text())["evals"]
    return run


@pytest.mark.parametrize("second", ["weak", "good"])
def test_a_case_that_takes_anothers_model_meets_its_own_entry(run, second):
    saved = run("save_baseline", model("good", temperature=0), model("weak", temperature=1))
    results = run("baseline", model("weak", temperature=0), model(second, temperature=1))
    assert [result.comparison.a for result in results] == [old.experiment.experiment_id for old in saved]
    assert [result.passed for result in results] == [False, True]


def test_reordered_cases_with_a_new_prompt_follow_their_models(run):
    run("save_baseline", model("good"), model("weak"))
    results = run("baseline", model("weak", system_prompt="new"), model("good", system_prompt="new"))
    assert [result.comparison.difference for result in results] == [0, 0]


def test_a_label_says_which_entry_is_a_cases_own(run):
    run("save_baseline", model("good", label="main"), model("weak", label="cheap"))
    cheap, main = run("baseline", model("good", label="cheap"), model("weak", label="main"))
    assert (cheap.comparison.verdict, main.comparison.verdict) == ("better", "worse")
    assert main.comparison.changes == ['completion_params.model was "good" and is now "weak"']


def test_a_new_case_borrows_no_entry(run):
    run("save_baseline", model("weak"))
    with pytest.raises(ConfigurationError, match=r"no entry for .* \[other\]"):
        run("baseline", model("weak"), model("other"))


def test_a_new_dataset_with_the_same_ids_borrows_no_entry(tmp_path):
    other = [question(f"Other {n}", row_id=f"q{n}") for n in range(20)]
    function = evaluation_test(input_rows=[sums(20)], rollout_processor=NoOpRolloutProcessor())(by_model)
    run_evaluation(function, settings=Settings(save_baseline=tmp_path / "b.json"))
    with pytest.raises(ConfigurationError, match="no entry"):
        run_evaluation(function, settings=Settings(baseline=tmp_path / "b.json"), input_rows=[other, sums(20)])


@pytest.mark.parametrize(
    ("params", "more", "covered", "passed"),
    [
        (model("good"), {"rows": sums(15)}, 15, True),
        (model("good"), {"rows": sums(10) + [question(f"Reworded {n}") for n in range(10)]}, 10, False),
        (model("good"), {"flags": {"max_rows": 8}}, 8, False),
        (model("down"), {"max_unscored": 1}, 6, False),
    ],
)
def test_a_gate_says_what_it_covered_and_needs_most_of_its_baseline(run, params, more, covered, passed):
    run("save_baseline")
    (result,) = run("baseline", params, **more)
    assert f"The gate covered {covered} of the baseline's 20 questions." in result.notes
    assert result.passed is passed


@pytest.mark.parametrize(
    ("params", "more", "saved", "words"),
    [
        (model("good"), {"flags": {"max_rows": 5}}, 20, "Cut down by a flag"),
        (model("down"), {"max_unscored": 1}, 20, "Cut down by unscored rows"),
        (model("good"), {"flags": {"max_rows": 18}}, 18, "replaces the fuller entry"),
        (model("good"), {"rows": sums(5)}, 5, ""),
    ],
)
def test_a_cut_down_run_does_not_silently_replace_a_fuller_entry(run, params, more, saved, words):
    run("save_baseline")
    (result,) = run("save_baseline", params, **more)
    assert [len(entry["scores"]) for entry in run.entries()] == [saved]
    said = " ".join([*result.notes, *result.experiment.failures])
    assert words in said if words else not said
    assert result.passed is (saved != 20)


def test_saving_the_one_model_that_a_flag_chose_keeps_the_others(run):
    run("save_baseline", model("good"), model("weak"))
    run("save_baseline", model("good"), model("weak"), flags={"completion_params": [model("weak")]})
    assert sorted(entry["fingerprint"]["completion_params.model"] for entry in run.entries()) == ['"good"', '"weak"']


def test_the_baseline_is_parsed_once_for_all_cases(run):
    models = [model(name) for name in "abc"]
    run("save_baseline", *models)
    before = _baseline._parse.cache_info().misses
    assert all(result.passed for result in run("baseline", *models))
    assert _baseline._parse.cache_info().misses == before + 1


def marked(wrong):
    rows = [question(f"{n}?", "yes", f"q{n}", answer="no" if n == wrong else "yes") for n in range(20)]
    for row, mark in zip(rows, ["TRUE", 1.0, "", float("nan"), False], strict=False):
        row.input_metadata.dataset_info = {"critical": mark}
    return rows


@pytest.mark.parametrize("marker", ["critical", ["q0", "q1"], lambda row: row.get_question() in ("0?", "1?")])
def test_one_must_pass_row_fails_the_test_whatever_the_mean(marker):
    good, bad = (run_one(is_right, marked(wrong), must_pass=marker, passed_threshold=0.5) for wrong in (2, 1))
    again = run_one(is_right, marked(1), settings=Settings(rescore="latest"), must_pass=marker)
    assert (good.passed, good.notes) == (True, ["Must-pass rows: 2 of 2 passed."])
    assert bad.experiment.failures == again.experiment.failures == ["1 of 2 must-pass rows failed: q1 scored 0."]


def test_every_repeat_of_a_must_pass_row_needs_a_score():
    def score(row):
        return 1 / (row.execution_metadata.run_index or row.execution_metadata.row_index)

    result = run_one(score, sums(2), must_pass=["q0"], num_runs=2, max_unscored=1)
    assert result.experiment.failures == ["1 of 1 must-pass rows failed: q0 is unscored."]


@pytest.mark.parametrize(("marker", "words"), [(["q99"], "'q99'"), ("critcal", "'critcal'"), ([], "never fail")])
def test_must_pass_rows_that_do_not_exist_are_refused(marker, words):
    with pytest.raises(ConfigurationError, match=words):
        run_one(is_right, marked(None), must_pass=marker)


def test_an_unclear_mark_is_refused_and_a_row_that_a_flag_left_out_is_named():
    rows = marked(None)
    result = run_one(is_right, rows, settings=Settings(max_rows=2), must_pass=["q0", "q9"])
    assert "Must-pass rows that are not in this run: q9." in result.notes
    rows[2].input_metadata.dataset_info["critical"] = "maybe"
    with pytest.raises(DatasetError, match="q2 has 'maybe'"):
        run_one(is_right, rows, must_pass="critical")


def test_a_label_is_shown_but_never_sent_and_does_not_block_reuse(model_server):
    def labelled(label, **flags):
        params = [model_server.params(label=label)]
        return run_one(is_right, sums(2), model_server, Settings(**flags), completion_params=params)

    first, resumed, cached = labelled("one", cache=True), labelled("two", resume=True), labelled("three", cache=True)
    assert len(model_server.requests) == 2
    assert not any("label" in request for request in model_server.requests)
    assert resumed.experiment.experiment_id == first.experiment.experiment_id
    table = render_results([first, resumed, cached], width=None, colour=False)
    assert all(f"is_right [{label}]" in table for label in ("one", "two", "three"))


@pytest.mark.parametrize("start", ["You are the support agent of Acme. " * 9, "x" * 99])
def test_cases_whose_prompts_start_alike_have_different_names(start):
    params = [{"system_prompt": start + end} for end in ("Be thorough.", "Be terse.")]
    results = run_evaluation(make_eval(is_right, sums(1), completion_params=params))
    _, first, second = (
        line.partition("]")[0] for line in render_results(results, width=None, colour=False).splitlines()
    )
    assert first != second
    assert " " not in start or first.endswith('thorough."')
