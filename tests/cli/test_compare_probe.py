import itertools
import json
import sys

import pytest
from click.testing import CliRunner

from eval_protocol.cli import main
from eval_protocol.data_loader import load_rows
from eval_protocol.dataset_logger import logger_for
from tests.support.evals import is_right, question, run_one, sums
from tests.support.model_server import add_numbers, failure


def ep(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture(autouse=True)
def own_import_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


def test_compare(model_server):
    model_server.script = lambda request: add_numbers(request).replace("30", "0")
    run_one(is_right, sums(30), model_server)
    model_server.script = lambda request: "none" if int(add_numbers(request)) <= 10 else add_numbers(request)
    run_one(is_right, sums(31), model_server)
    found = json.loads(ep("compare", "latest~1", "latest", "--json").stdout)
    assert (found["difference"], found["improved"], found["regressed"]) == (pytest.approx(-0.3), 1, 10)
    assert (found["verdict"], found["only_in_b"], found["p_value"] < 0.05) == ("worse", 1, True)
    text = ep("compare", "latest~1", "latest", "--rows", 20).stdout
    assert all(words in text for words in ("Worse: 0.967 to 0.667", "q0  What is 0+1? -> none", "Improved, as in B"))
    assert "| `q0` | 0 (down) |" in ep("compare", "latest~1", "latest", "--markdown").stdout
    assert "Better" in ep("compare", "latest", "latest~1").stdout


def test_compare_refuses_runs_with_no_question_in_common():
    for text in "ab":
        run_one(lambda row: 1.0, [question(text)])
    result = ep("compare", "latest~1", "latest")
    assert (result.exit_code, "no scored question in common" in result.stderr) == (1, True)


@pytest.fixture
def eval_file(tmp_path, model_server):
    def write(body, arguments="", parameter="row"):
        path = tmp_path / "probed.py"
        path.write_text(
            "from eval_protocol import *\nfrom eval_protocol import scorers\nfrom tests.support.evals import *\n"
            f"@evaluation_test(input_rows=[sums(6)], completion_params=[{model_server.params()}], {arguments})\n"
            f"def test_sums({parameter}):\n    return {body}\n"
        )
        return path

    turns = {n: itertools.cycle([str(n), "I am not at all sure"]) for n in (5, 6)}
    # Two questions are always solved, two never, and two every other time.
    model_server.script = lambda request: next(turns[n]) if (n := int(add_numbers(request))) > 4 else str(min(n, 2))
    return write


def test_probe_finds_the_useful_rows(eval_file, tmp_path, model_server):
    target = f"{eval_file('scorers.exact(row)')}::test_sums"
    found = json.loads(ep("probe", target, "--runs", 4, "--json", "--write-useful", tmp_path / "useful.jsonl").stdout)
    assert (found["always_solved"], found["never_solved"], found["useful"]) == (
        ["q0", "q1"],
        ["q2", "q3"],
        ["q4", "q5"],
    )
    assert (found["no_variance_share"], found["length_correlation"]) == (pytest.approx(2 / 3), pytest.approx(-1))
    assert [(cheat["score"], cheat["scores_well"]) for cheat in found["cheats"]] == [(0, False)] * 3
    assert [(row.ground_truth, len(row.messages)) for row in load_rows(tmp_path / "useful.jsonl")] == [
        ("5", 1),
        ("6", 1),
    ]
    assert {request["temperature"] for request in model_server.requests} == {1}
    assert len(model_server.requests) == len(logger_for().read()) == 24


@pytest.mark.parametrize("arguments", ["", "rollout_processor=NoOpRolloutProcessor()"])
@pytest.mark.parametrize(
    ("body", "cheat"),
    [
        ("row.ground_truth in row.get_answer().split(', ')", "a list of many answers"),
        ("row.get_answer() in row.ground_truth", "an empty answer"),
        ("'+' in row.get_answer()", "the echoed prompt"),
    ],
)
def test_probe_names_the_cheat_that_pays(eval_file, body, cheat, arguments):
    lines = ep("probe", eval_file(body, arguments), "--runs", 2).stdout.splitlines()
    assert [line for line in lines if "The scorer rewards" in line] == [
        f"The scorer rewards {cheat}. Mend it before training."
    ]


def test_probe_gives_a_groupwise_function_the_repeats_of_one_question(eval_file):
    path = eval_file("[is_right(row) * len(rows) / 4 for row in rows]", "mode='groupwise'", "rows")
    found = json.loads(ep("probe", path, "--runs", 4, "--json").stdout)
    assert (found["always_solved"], found["useful"]) == (["q0", "q1"], ["q4", "q5"])


def test_probe_refusals(eval_file, model_server, tmp_path):
    assert "not a Python file" in ep("probe", tmp_path / "none.py").stderr
    assert "It has: test_sums" in ep("probe", f"{eval_file('1')}::other").stderr


@pytest.mark.parametrize(
    ("arguments", "parameter", "words"),
    [("mode='all'", "rows", 'mode="all"'), ("", "row, tmp_path", "fixture 'tmp_path'"), ("", "row", "wrong key")],
)
def test_probe_refuses_what_cannot_be_probed(eval_file, model_server, arguments, parameter, words):
    model_server.script = lambda request: failure(401, "wrong key")
    result = ep("probe", eval_file("1", arguments, parameter))
    assert (result.exit_code, words in result.stderr) == (1, True)
