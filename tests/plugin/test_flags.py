import json
import os

import pytest

from eval_protocol.dataset_logger import logger_for
from tests.support.model_server import add_numbers, failure

EVAL = """
    @sums(max_dataset_rows=4, completion_params=[{**MODEL, "extra_body": {"kept": 1}}], passed_threshold=0.5)
    def test_sums(row):
        return right(row)
"""


@pytest.fixture
def run(project, monkeypatch):
    """Run the eval with one flag, or with one variable."""
    project.write(EVAL)

    def run(setting, *more):
        if setting.startswith("EP_"):
            monkeypatch.setenv(*setting.split("=", 1))
            return project.run_here(*more)
        return project.run_here(setting, *more)

    return run


@pytest.mark.parametrize(
    ("setting", "requests"),
    [
        ("--ep-max-rows=2", 2),
        ("--ep-max-rows=all", 8),
        ("EP_MAX_DATASET_ROWS=None", 8),
        ("--ep-num-runs=3", 12),
        ("EP_NUM_RUNS=2", 8),
        ("--ep-no-op-rollout-processor", 0),
        ("EP_USE_NO_OP_ROLLOUT_PROCESSOR=1", 0),
        ("--ep-no-upload", 4),
    ],
)
def test_how_much_runs(run, model_server, setting, requests):
    assert run(setting).ret in (0, 1)
    assert len(model_server.requests) == requests


def test_a_flag_beats_its_variable_and_leaves_the_environment_alone(run, model_server):
    run("EP_NUM_RUNS=5", "--ep-num-runs=2", "--ep-max-rows=1")
    assert len(model_server.requests) == 2
    assert (os.environ["EP_NUM_RUNS"], "EP_MAX_DATASET_ROWS" in os.environ) == ("5", False)


@pytest.mark.parametrize(
    "setting",
    [
        "--ep-num-runs=two",
        "--ep-max-rows=0",
        "--ep-success-threshold=nan",
        "--ep-fail-on-max-retry=perhaps",
        "--ep-input-param=temperature",
        "--ep-input-param=@missing.json",
        "--ep-completion-params=[1]",
        "EP_MAX_RETRY=-1",
        "EP_INPUT_PARAMS_JSON=[]",
        'EP_PASSED_THRESHOLD={"sucess": 1}',
    ],
)
def test_a_bad_value_is_refused_by_name(run, model_server, setting):
    result = run(setting)
    assert result.ret not in (0, 5)
    assert f"{setting.partition('=')[0]}: " in result.stdout.str() + result.stderr.str()
    assert model_server.requests == []


def test_input_params_are_deep_merged(run, project, model_server):
    project.makefile(".json", params='{"top_p": 0.5}')
    flags = ["--ep-input-param=temperature=0.2", "--ep-input-param=extra_body.user=me", "--ep-input-param=@params.json"]
    run('EP_INPUT_PARAMS_JSON={"seed": 3}', *flags, "--ep-reasoning-effort=low")
    expected = {"temperature": 0.2, "user": "me", "top_p": 0.5, "kept": 1, "seed": 3, "reasoning_effort": "low"}
    assert expected.items() <= model_server.requests[0].items()


def test_completion_params_are_replaced(run, model_server):
    flags = [f"--ep-completion-params={json.dumps(model_server.params(name))}" for name in "ab"]
    run(*flags, "--ep-max-rows=1").assert_outcomes(passed=2)
    assert [(request["model"], "kept" in request) for request in model_server.requests] == [("a", False), ("b", False)]


@pytest.mark.parametrize(
    ("setting", "passed"),
    [
        ("--ep-success-threshold=0.75", True),
        ("--ep-success-threshold=0.8", False),
        ("--ep-se-threshold=0.3", True),
        ("--ep-se-threshold=0.2", False),
        ("EP_PASSED_THRESHOLD=1", False),
        ('EP_PASSED_THRESHOLD={"success": 0.7, "standard_error": 0.2}', False),
        ('EP_PASSED_THRESHOLD={"success": 0.7, "standard_error": 0.3}', True),
    ],
)
def test_thresholds(run, model_server, setting, passed):
    model_server.script = lambda request: add_numbers(request).replace("4", "0")
    run(setting).assert_outcomes(passed=int(passed), failed=int(not passed))


def test_an_se_threshold_keeps_the_decorators_score_threshold(run, model_server):
    model_server.script = lambda request: "0"
    run("--ep-se-threshold=1").assert_outcomes(failed=1)


@pytest.mark.parametrize(
    "setting", ["--ep-fail-on-max-retry=false", "EP_FAIL_ON_MAX_RETRY=false", "EP_RAISE_EVAL_EXCEPTIONS=false"]
)
def test_tolerating_failures_still_reports_them(run, model_server, setting):
    model_server.script = lambda request: failure(500) if add_numbers(request) == "1" else add_numbers(request)
    result = run(setting, "--ep-max-retry=2")
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["*3/4*passed", "  Unscored: 1 x *500*"])
    assert len(model_server.requests) == 5


def test_another_dataset_store_and_output_folder(run, project, db_path):
    project.makefile(".jsonl", other='{"question": "20+22", "answer": "42"}')
    run(
        "EP_INVOCATION_ID=nightly", "--ep-jsonl-path=other.jsonl", "--ep-db=my.db", "--ep-output-dir=out"
    ).assert_outcomes(passed=1)
    (row,) = logger_for(project.path / "my.db").read()
    assert (row.get_answer(), row.execution_metadata.invocation_id, db_path.exists()) == ("42", "nightly", False)
    assert (project.path / "out" / "experiment_results" / f"{row.execution_metadata.experiment_id}.jsonl").exists()


def test_summary_json_and_line(run, project):
    result = run("--ep-summary-json=out", "--ep-print-summary", "--ep-reasoning-effort=low", "--ep-num-runs=2")
    summary = json.loads(
        (project.path / "out" / "test_sums__openai-scripted__effort-low__pointwise__runs2.json").read_text()
    )
    expected = {
        "suite": "test_sums",
        "agg_score": 1,
        "rows": 8,
        "scored": 8,
        "unscored": 0,
        "passed": True,
        "pass_at_k": 1,
    }
    assert expected.items() <= summary.items()
    assert 0 < summary["agg_ci_low"] < summary["agg_ci_high"] == 1
    result.stderr.fnmatch_lines(["EP Summary*suite=test_sums*"])
    run("--ep-summary-json=one.json", "--ep-reasoning-effort=high")
    assert (project.path / "one__high.json").exists()


def test_an_eval_without_a_model_has_a_summary(project):
    project.write("""
        @sums(completion_params=None, rollout_processor=NoOpRolloutProcessor())
        def test_sums(row):
            return 1
    """)
    project.run_here("--ep-summary-json=s.json")
    assert json.loads((project.path / "s.json").read_text())["model"] is None


def test_a_summary_that_cannot_be_written_fails_the_run(run):
    result = run("--ep-summary-json=test_evals.py/s.json")
    assert result.ret == 1
    result.stdout.fnmatch_lines(["Error: *cannot be written*"])


def test_baseline_flags(run, model_server):
    run("--ep-save-baseline=b.json", "--ep-max-rows=all").stdout.fnmatch_lines(["Saved the baseline to *b.json."])
    fewer = run("--ep-baseline=b.json", "--ep-max-rows=6")
    fewer.stdout.fnmatch_lines(["*6/6*passed", "  Inconclusive*", "  The rows differ: 2 *"])
    model_server.script = lambda request: "0"
    result = run("--ep-baseline=b.json", "--ep-max-rows=all", "--ep-success-threshold=0")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["The score fell from 1.000 in the baseline to 0.000*", "Rows that changed:"])


def test_rescore_runs_only_the_case_that_made_the_run(project, model_server):
    source = """
        @sums(completion_params=[MODEL, {{**MODEL, "seed": 1}}], evaluation_test_kwargs=[{{"w": 0.5}}, {{"w": 1}}])
        def test_sums(row, w):
            return w * {}

        @sums()
        def test_other(row):
            return 1
    """
    project.write(source.format("right(row)"))
    project.run_here("-k", "sums")
    model_server.requests.clear()
    project.write(source.format("(row.ground_truth > '2')"))
    result = project.run_here("--ep-rescore=latest")
    result.assert_outcomes(passed=1, deselected=4)
    result.stdout.fnmatch_lines(["*0.750*", "*0 improved and 2 regressed*", "*0  *What is 0+1? -> 1*"])
    assert model_server.requests == []
    project.run_here("--ep-rescore=nope").stderr.fnmatch_lines(["*No run matches 'nope'*"])
