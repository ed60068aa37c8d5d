"""Choosing among runs: the figures, the terminal's table and the file."""

import json
import random
import re
import statistics

import pytest
from click.testing import CliRunner

from eval_protocol import stats
from eval_protocol._side_by_side._standings import _rank
from eval_protocol.cli import main
from eval_protocol.dataset_logger.queries import Measure
from eval_protocol.models import CallDelta, Experiment, Message
from tests.server.support import add_priced_run, add_run, finish_run, make_row, start_run


def ep(*arguments):
    return CliRunner().invoke(main, ["report", *map(str, arguments)], catch_exceptions=False)


def embedded(file, name):
    return json.loads(re.search(f'id="{name}">(.*?)</script>', file.read_text(), re.DOTALL)[1])


def test_figures_are_of_the_shared_questions(store, get):
    add_priced_run(store, "weak", [0] * 15 + [1] * 5 + ["HTTP 500"], dollars=0.001)
    add_priced_run(store, "strong", [1] * 20 + [0], dollars=0.01)
    add_priced_run(store, "close", [0] + [1] * 20, dollars=None)
    found = get("standings", run=["weak", "strong", "close"], by="topic")
    strong, close, weak = found["overall"]["standings"]
    assert [(one["run"], one["score"], one["verdict"]) for one in (strong, close, weak)] == [
        ("strong", 1, "best"),
        ("close", 0.95, "inconclusive"),
        ("weak", 0.25, "worse"),
    ]
    assert weak["ci_low"] == stats.estimate([[0]] * 15 + [[1]] * 5).ci_low
    assert weak["p_value"] == pytest.approx(3 * 2 * 0.5**15)
    assert {**weak["cost_by_role"], "all": weak["cost_dollars"]} == pytest.approx(
        {"policy": 0.001, "judge": 0.0005, "all": 0.0015}
    )
    assert (close["cost_by_role"]["policy"], close["cost_dollars"], weak["tokens"]) == (None, None, 100)
    percentiles = statistics.quantiles(range(1, 21), n=20, method="inclusive")
    assert [weak["latency_median"], weak["latency_p95"]] == pytest.approx([percentiles[9], percentiles[18]])
    assert [(part["label"], part["questions"], part["standings"][-1]["score"]) for part in found["slices"]] == [
        ("even", 10, 0.2),
        ("odd", 10, 0.3),
    ]
    assert found["warnings"] == ["openai/weak has no score for 1 of 21 questions. They are left out for all."]
    assert json.loads(ep("weak", "strong", "close", "--by", "topic", "--json").output) == found


def test_equal_models_are_seldom_told_apart():
    source, runs = random.Random(0), [Experiment(name="test") for _ in range(8)]
    alarms = 0
    for _ in range(60):
        sides = [{str(q): [Measure(source.random() < 0.5, None, {}, None, False)] for q in range(40)} for _ in runs]
        alarms += any(one.verdict == "worse" for one in _rank(runs, ["name"] * 8, sides, 1))
    assert alarms <= 3


def test_one_run_is_compared_with_nothing_and_a_partial_one_says_so(store):
    add_run(store, "chosen", [1], fingerprint={"_part": "--ep-row q0"})
    printed = ep().output
    assert "is a partial run (--ep-row q0)" in printed
    assert not re.search("best|comparison", printed)


def test_a_replayed_rollout_has_no_latency(store, get):
    run = start_run(store)
    replayed = [CallDelta(reply=Message(role="assistant"), cached=True)]
    rows = [make_row(run, 0, rollout_duration_seconds=5), make_row(run, 1, rollout_duration_seconds=0, calls=replayed)]
    finish_run(store, run, rows)
    found = get("standings", run="run")
    assert found["overall"]["standings"][0]["latency_median"] == 5
    assert "replayed 1 rollouts" in found["warnings"][0]


def test_a_split_keeps_values_apart_and_takes_a_list_by_its_items(store, get):
    run = start_run(store)
    rows = [make_row(run, index) for index in range(5)]
    for row, value in zip(rows, [1, "1", True, [1, 1, 10], None], strict=True):
        row.input_metadata.dataset_info = {"step": value}
    finish_run(store, run, rows)
    parts = {part["label"]: part["questions"] for part in get("standings", run="run", by="step")["slices"]}
    assert parts == {"1": 2, '"1"': 1, "true": 1, "10": 1, "(none)": 1}


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["a", "--by", "topik"], "The dataset's fields are: topic."),
        (["a", "--by", "row_id"], "has 60 values"),
        (["a", "training"], "is a training run"),
        (["a", "-o", "rollouts.db"], "does not end in .html"),
        (["a", "-o", "r.html", "--max-mb", "0.1"], "Raise --max-mb"),
    ],
)
def test_what_cannot_be_compared_is_refused(store, arguments, said):
    add_priced_run(store, "a", [1] * 60)
    add_run(store, "training", [1], kind="training")
    result = ep(*arguments)
    assert (result.exit_code > 0, said in result.output) == (True, True), result.output


def test_a_run_in_which_everything_failed_still_gets_its_transcripts(store, tmp_path):
    add_run(store, "failed", ["HTTP 500"] * 2)
    file = tmp_path / "r.html"
    assert "failed scored 0" in ep("-o", file).output
    assert len(embedded(file, "transcripts")) == 2


def test_the_file_keeps_failures_first_and_says_what_it_left_out(store, tmp_path):
    for name in "ab":
        run = start_run(store, name)
        scores = [1] * 30 + [0] * 5 + ["HTTP 500"]
        finish_run(store, run, [make_row(run, i, score, answer="é" * 20_000) for i, score in enumerate(scores)])
    file = tmp_path / "r.html"
    assert ep("a", "b", "-o", file, "--max-mb", 3).exit_code == 0
    kept = [detail["summary"] for detail in embedded(file, "transcripts")]
    assert 2_900_000 < file.stat().st_size <= 3_000_000
    assert [row["score"] for row in kept] == [None] * 2 + [0] * 10 + [1] * (len(kept) - 12)
    assert [row["experiment_id"] for row in kept[:14]] == ["a", "b"] * 7
    assert f"0 unscored, 0 that scored below 1, and {72 - len(kept)} others" in embedded(file, "report")["notes"][1]


def test_the_file_holds_no_secret_and_text_stays_text(store, tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", "hunter2hunter2")
    run, text = start_run(store), "</script><!--<script> \ud83d {style}"
    leaks = "\nsk-abcdefghijklmnop1234 hunter2hunter2 https://me:letmein1@shop.invalid/?key=abc123def"
    rows = [make_row(run, 0, answer=text), make_row(run, 1, question=leaks), make_row(run, 2, leaks)]
    rows[0].input_metadata.session_data = {"note": "private-session"}
    rows[0].messages[0].password = "open-sesame"
    finish_run(store, run, rows)
    file = tmp_path / "r.html"
    assert "replaced by [redacted]" in ep("-o", file).output
    assert not re.findall("sk-abcd|hunter2|letmein1|abc123def|private-session|open-sesame", file.read_text())
    assert embedded(file, "transcripts")[1]["row"]["messages"][1]["content"] == text
