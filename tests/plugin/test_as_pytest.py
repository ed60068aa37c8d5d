"""An eval behaves as a test does."""

import asyncio
import json
import os
import runpy
import signal
import subprocess
import sys
import threading
import xml.etree.ElementTree as ET
from functools import partial

import pytest

from eval_protocol.dataset_logger import logger_for
from eval_protocol.runner import Evaluation
from tests.support.model_server import add_numbers, failure, last_text

ASYNC_PLUGINS = {
    "none": [],
    "asyncio-strict": ["-p", "pytest_asyncio.plugin", "-o", "asyncio_default_fixture_loop_scope=function"],
    "asyncio-auto": [
        "-p",
        "pytest_asyncio.plugin",
        "-o",
        "asyncio_default_fixture_loop_scope=function",
        "--asyncio-mode=auto",
    ],
    "anyio": ["-p", "anyio.pytest_plugin", "-o", "anyio_mode=auto"],
}


@pytest.mark.parametrize("plugins", ASYNC_PLUGINS)
def test_sync_and_async_evals_beside_any_async_plugin(project, plugins):
    project.write("""
        @pytest.fixture
        def anyio_backend():
            return "asyncio"

        @sums(passed_threshold=1)
        def named_anything(row):
            return right(row)

        @pytest.mark.asyncio
        @sums(passed_threshold=1)
        async def test_async(row: "EvaluationRow") -> "bool":
            return not right(row)
    """)
    project.run_here(*ASYNC_PLUGINS[plugins]).assert_outcomes(passed=1, failed=1)


def test_fixtures_marks_classes_and_selection(project):
    project.write("""
        @pytest.fixture(params=[0.25, 0.75])
        def weight(request):
            return request.param

        @sums(passed_threshold=0.5)
        def test_fixture(row, weight, tmp_path):
            return weight * tmp_path.is_dir()

        @pytest.mark.parametrize("bonus", [1])
        @sums(passed_threshold=1)
        def test_parametrized_default(row, bonus=0):
            return bonus

        @sums()
        @pytest.mark.skip
        def test_marked_below(row):
            return 1

        @pytest.mark.xfail(strict=True)
        @sums(passed_threshold=1)
        def test_marked_above(row):
            return 0

        @sums()
        def test_skips_itself(row):
            pytest.skip("no sandbox")

        class TestInAClass:
            value = 1

            @sums(passed_threshold=1)
            def test_method(self, row):
                return self.value

        def test_plain():
            assert MODEL
    """)
    result = project.run_here()
    result.assert_outcomes(passed=4, failed=1, skipped=2, xfailed=1)
    result.stdout.fnmatch_lines(["test_fixture [[]weight=0.25[]]*failed"])
    project.run_here("--lf").assert_outcomes(failed=1)
    project.run_here("-x").assert_outcomes(failed=1)
    project.run_here("-k", "method").assert_outcomes(passed=1, deselected=7)
    project.run_here("-m", "not evaluation").assert_outcomes(passed=1, deselected=7)


def test_case_ids_and_stacked_completion_params(project, model_server, monkeypatch):
    monkeypatch.setenv("EP_LLM_BASE_URL", model_server.url)
    project.write("""
        MODELS = [{"model": "openai/a", "temperature": 0.5, "stop": ["x"]}, {"model": "openai/b"}]

        @sums(completion_params=MODELS)
        def test_listed(row):
            return 1

        @pytest.mark.parametrize("completion_params", MODELS)
        @sums(completion_params=None)
        def test_stacked(row):
            return 1

        @sums(completion_params=None, rollout_processor=NoOpRolloutProcessor())
        def test_bare(row):
            return 1
    """)
    ids = [
        "listed[openai/a:0.5]",
        "listed[openai/b]",
        "stacked[openai/a:0.5]",
        "stacked[openai/b]",
        "bare[rows(len=8)]",
    ]
    assert project.run_here("--collect-only", "-q").outlines[:5] == [f"test_evals.py::test_{name}" for name in ids]
    project.run_here("-k", "stacked", "--ep-max-rows=1").assert_outcomes(passed=2, deselected=3)
    project.run_here("-k", "stacked", "--ep-max-rows=1", "--ep-resume").assert_outcomes(passed=2, deselected=3)
    project.run_here("-k", "stacked", "--ep-max-rows=1", '--ep-completion-params={"model": "openai/c"}')
    assert [request["model"] for request in model_server.requests] == ["a", "b", "c"]


def test_a_failed_gate_is_a_few_lines_and_a_table(project, model_server):
    model_server.script = lambda request: (
        failure(500, "out of memory") if add_numbers(request) == "8" else "\x1b[2J[red]1"
    )
    project.write("""
        @sums(passed_threshold=0.9)
        def test_sums(row):
            return row.get_answer().endswith(row.ground_truth)
    """)
    result = project.run_here("--junitxml=junit.xml")
    result.stdout.fnmatch_lines(
        [
            "1 of 8 rows (12.5%) are unscored*",
            "The score 0.143 is below the threshold 0.9.",
            "  1 x *out of memory*",
            "Lowest scores:",
            "  0  *What is 1+1? -> *[[]red[]]1 (expected 2)",
            "eval * model * score [[]95%[]] * scored * truncated * tokens * time * verdict",
            "test_sums  openai/scripted  0.143 [[]0.0*[]] * 7/8 * 0 * 63 * failed",
            "View: run `ep logs *`, then open the link that it prints.",
        ]
    )
    assert not any(word in result.stdout.str() for word in ("Traceback", "eval_protocol/", "\x1b"))
    properties = {p.get("name"): p.get("value") for p in ET.parse(project.path / "junit.xml").iter("property")}
    assert (float(properties["ep_agg_score"]), properties["ep_unscored"]) == (pytest.approx(1 / 7), "1")


def test_an_error_in_an_adapter_shows_only_the_users_frames(project):
    project.makefile(".jsonl", data='{"a": 1}')
    project.write("""
        @sums(input_rows=None, input_dataset=["data.jsonl"], dataset_adapter=lambda records: records[0]["b"])
        def test_adapter(row):
            return 1
    """)
    result = project.run_here()
    result.stdout.fnmatch_lines(["*test_evals.py*in <lambda>", "KeyError: 'b'"])
    assert "eval_protocol/" not in result.stdout.str()


def test_keys_are_found_nowhere(project, model_server, db_path, monkeypatch):
    secrets = ["sk-in-params-0123", "in-a-header-4567"]
    monkeypatch.setenv("KEYS", " ".join(secrets))
    model_server.script = lambda request: failure(500, f"bad {secrets}") if add_numbers(request) == "1" else "2"
    project.write("""
        KEY, HEADER = os.environ["KEYS"].split()
        PARAMS = {**MODEL, "api_key": KEY, "extra_headers": {"X-Gateway": f"Bearer {HEADER}"}}

        @sums(completion_params=[PARAMS])
        def test_listed(row):
            return 1 / int(KEY if row.ground_truth == "2" else 1)

        @pytest.mark.parametrize("completion_params", [PARAMS])
        @sums(completion_params=None)
        def test_stacked(row):
            return 1
    """)
    files = ["--junitxml=out/junit.xml", "--ep-summary-json=out", "--ep-report=out/report.md", "--ep-cache"]
    result = project.run_here("-vv", "--showlocals", "--ep-print-summary", *files)
    result.assert_outcomes(failed=2)
    assert model_server.headers[0]["authorization"] == f"Bearer {secrets[0]}"
    written = [
        path for folder in (db_path.parent, project.path / "out") for path in folder.rglob("*") if path.is_file()
    ]
    texts = {
        "output": result.stdout.str() + result.stderr.str(),
        **{path.name: str(path.read_bytes()) for path in written},
    }
    assert [name for name, text in texts.items() if any(secret in text for secret in secrets)] == []


def test_xdist_shares_one_store_and_prints_one_summary(project, model_server):
    async def early_rows_answer_last(request):
        await asyncio.sleep((8 - int(add_numbers(request))) * 0.01)
        return add_numbers(request)

    model_server.script = early_rows_answer_last
    project.write("""
        @sums(completion_params=[{**MODEL, "seed": seed} for seed in range(4)], passed_threshold=1)
        def test_sums(row):
            return right(row)
    """)
    result = project.runpytest_subprocess(
        "-p", "xdist.plugin", "-n4", "--ep-summary-json=s.json", "--ep-save-baseline=b.json"
    )
    result.assert_outcomes(passed=4)
    result.stdout.fnmatch_lines(["*= evals =*", *(f"test_sums [[]seed={seed}[]]*8/8*passed" for seed in range(4))])
    store = logger_for().store
    listed = [[row.ground_truth for row in store.iter_rows(run.experiment_id)] for run in store.list_experiments()]
    assert listed == [list("12345678")] * 4
    assert len(list(project.path.glob("s*.json"))) == 4
    assert [len(entry["scores"]) for entry in json.loads((project.path / "b.json").read_text())["evals"]] == [8] * 4


def test_on_a_terminal_progress_is_live_and_ctrl_c_keeps_finished_rows(project, model_server):
    async def script(request):
        await asyncio.sleep(600 if last_text(request) >= "What is 5" else 0)
        return add_numbers(request)

    model_server.script = script
    project.write("""
        @sums()
        def test_sums(row):
            return right(row)
    """)
    ours, theirs = os.openpty()
    environment = {**os.environ, "TERM": "xterm", "COLUMNS": "80"}
    # A job in the background inherits an ignored SIGINT.
    listen = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    child = subprocess.Popen(
        [sys.executable, "-m", "pytest"], stdout=theirs, stderr=theirs, env=environment, preexec_fn=listen
    )
    os.close(theirs)
    watchdog = threading.Timer(60, child.kill)
    watchdog.start()
    screen = b""
    with open(ours, "rb", buffering=0) as terminal:
        while b"5/8   score 1.000   errors 0" not in screen:
            screen += terminal.read(4096)
        child.send_signal(signal.SIGINT)
        while b"KeyboardInterrupt" not in screen:
            screen += terminal.read(4096)
        assert child.wait() == pytest.ExitCode.INTERRUPTED
    watchdog.cancel()
    assert all(words in screen for words in (b" left", b"stopped", b"--ep-resume"))
    assert sorted(row.get_outcome() for row in logger_for().read()) == ["aborted"] * 3 + ["scored"] * 5


def test_a_run_without_evals_imports_nothing_heavy(project):
    project.makepyfile("""
        import sys

        def test_light():
            assert "eval_protocol.pytest.plugin" in sys.modules
            assert not {"pydantic", "rich", "aiohttp", "httpx", "eval_protocol.runner"} & set(sys.modules)
    """)
    result = project.runpytest_subprocess()
    result.assert_outcomes(passed=1)
    assert "evals" not in result.stdout.str().partition("collected")[2].replace("without_evals", "")


def test_folders_named_pytest_do_not_shadow_the_real_one():
    assert not [entry for entry in sys.path if entry.endswith(("/tests", "/eval_protocol"))]
    assert hasattr(sys.modules["pytest"], "fixture")


def test_an_async_fixture_is_used_on_its_own_loop(project):
    project.write("""
        import asyncio, pytest_asyncio

        @pytest_asyncio.fixture
        async def loop():
            yield asyncio.get_running_loop()

        @sums(passed_threshold=1)
        async def test_same_loop(row, loop):
            return loop is asyncio.get_running_loop()
    """)
    project.run_here(*ASYNC_PLUGINS["asyncio-strict"]).assert_outcomes(passed=1)


def test_cases_that_differ_only_in_an_object_keep_their_own_runs_and_baselines(project):
    project.write("""
        class Rule:
            def __init__(self, score):
                self.score = score

        @pytest.mark.parametrize("rule", [Rule(0), Rule(1)])
        @sums()
        def test_rules(row, rule):
            return rule.score
    """)
    project.run_here("--ep-save-baseline=b.json")
    project.run_here("--ep-resume", "--ep-success-threshold=1").assert_outcomes(passed=1, failed=1)
    project.run_here("--ep-baseline=b.json").assert_outcomes(passed=2)


def test_saving_one_case_keeps_the_others_entries(project):
    source = """
        @sums(completion_params=[{{**MODEL, "model": f"openai/{{name}}"}} for name in {}])
        def test_sums(row):
            return 1
    """
    for names, selected in ((["old"], "old"), (["added", "old"], "added"), (["old", "added"], "old")):
        project.write(source.format(names))
        project.run_here("--ep-save-baseline=b.json", "-k", selected)
    entries = json.loads((project.path / "b.json").read_text())["evals"]
    assert sorted(entry["fingerprint"]["completion_params.model"] for entry in entries) == [
        '"openai/added"',
        '"openai/old"',
    ]


def test_a_variable_replaces_stacked_parameters(project, model_server, monkeypatch):
    monkeypatch.setenv("EP_COMPLETION_PARAMS", json.dumps([model_server.params(name) for name in "xy"]))
    path = project.write("""
        @pytest.mark.parametrize("completion_params", [MODEL, pytest.param({**MODEL, "seed": 1})])
        @sums(completion_params=None, max_dataset_rows=1)
        def test_stacked(row):
            return 1
    """)
    project.run_here().assert_outcomes(passed=2)
    assert [request["model"] for request in model_server.requests] == ["x", "y"]
    outside_pytest = Evaluation.of(runpy.run_path(path)["test_stacked"])
    assert [params.get("seed") for params in outside_pytest.completion_params] == [None, 1]
