import math
from itertools import pairwise
from urllib.parse import quote

import pytest
from hypothesis import given, settings, strategies as st

from eval_protocol import stats
from eval_protocol.dataset_logger.queries._runs import round_ranges
from eval_protocol.models import EvaluationRow
from eval_protocol.runner import compare_experiments
from tests.server.support import add_run, add_steered_run, finish_run, make_row, start_run, write


def test_runs_are_listed_newest_first_by_page_name_and_words(store, get):
    add_run(store, "one", [1], passed=True)
    add_run(store, "two", [1], name="test_other", model="hf/Large")
    add_run(store, "three", [1], passed=False)

    def listed(**params):
        page = get("runs", **params)
        return [run["experiment_id"] for run in page["runs"]], page["more"]

    assert listed(limit=2) == (["three", "two"], True)
    assert listed(offset=2) == (["one"], False)
    assert listed(name="test_math") == (["three", "one"], False)
    assert (listed(q="failed")[0], listed(q="passed")[0]) == (["three"], ["one"])
    assert listed(q="LARGE other") == (["two"], False)
    assert get("evals") == [{"name": "test_math", "runs": 2}, {"name": "test_other", "runs": 1}]


def test_a_run_is_found_by_prefix_or_as_the_latest(store, get, client):
    add_run(store, "alpha", [1])
    add_run(store, "beta", [1, 0])
    assert get("runs/alp")["experiment_id"] == "alpha"
    assert get("count", run="latest") == {"count": 2}
    for path in ("/api/runs/gamma", "/api/rows?run=gamma", "/api/rows/gamma", "/api/gamma"):
        response = client.get(path)
        assert (response.status_code, "gamma" in response.json()["detail"]) == (404, True)


@pytest.mark.parametrize("name", ["team/night", "a/progress", "100%", "a%2Fb", "why? #1", "夜 é"])
def test_a_run_may_have_any_name(store, get, name):
    add_run(store, name, [1, 0])
    add_run(store, f"{name}/later", [0, 0])
    a, b = quote(name, safe=""), quote(f"{name}/later", safe="")
    assert get(f"runs/{a}")["experiment_id"] == name
    assert get(f"runs/{a}/progress")["summary"]["score"] == 0.5
    assert get(f"compare/{a}/{b}")["difference"] == -0.5
    assert len(get(f"compare/{a}/{b}/pairs")["pairs"]) == 1


def test_progress_leaves_failures_and_running_rows_out_of_the_score(store, get):
    run = start_run(store)
    rows = [make_row(run, index, score) for index, score in enumerate([1, 0, "HTTP 500", None])]
    write(store, *rows)
    progress = get("runs/run/progress")
    assert [progress["summary"][key] for key in ("score", "scored", "errors")] == [0.5, 2, 1]
    assert progress["running"] == 1

    finish_run(store, run, [*rows[:3], make_row(run, 3, 1)])
    assert get("runs/run/progress") == {"summary": run.summary.model_dump(), "running": 0}


def test_rows_logged_by_hand_are_listed_as_a_run(store, get):
    write(store, EvaluationRow())
    (run,) = get("runs")["runs"]
    assert run["status"] == "running"
    assert get("rows", run=run["experiment_id"])["rows"][0]["name"] == "logged rows"


def test_causes_that_differ_only_in_a_request_id_are_one_cause(store, get):
    add_run(store, "run", ["HTTP 500 (req_11111111)", "HTTP 500 (req_22222222)", "HTTP 429", 1])
    causes = get("runs/run/breakdown")["causes"]
    assert [(cause["cause"][:8], cause["count"]) for cause in causes] == [("HTTP 500", 2), ("HTTP 429", 1)]
    assert causes[0]["wording"] == "HTTP 500 (…)"
    assert store.get_experiment("run").summary.causes == {cause["wording"]: cause["count"] for cause in causes}
    assert get("count", run="run", cause=causes[0]["cause"]) == {"count": 2}


@pytest.mark.parametrize(
    ("scores", "bars"),
    [([1, 1, 0, "failed"], [(0, 1), (1, 2)]), ([0, 0], [(0, 2), (1, 0)]), ([-2, 7], [(-2, 1), (7, 1)]), (["x"], [])],
)
def test_few_scores_get_a_bar_each(store, get, scores, bars):
    add_run(store, "run", scores)
    assert [(bar["low"], bar["count"]) for bar in get("runs/run/breakdown")["bins"]] == bars


def test_each_bar_of_a_histogram_selects_exactly_its_rows(store, get):
    add_run(store, "run", [index / 50 for index in range(51)])
    bins = get("runs/run/breakdown")["bins"]
    assert [bar["count"] for bar in bins] == [5] * 9 + [6]
    for bar in bins:
        assert get("count", run="run", min_score=bar["low"], max_score=bar["high"])["count"] == bar["count"]


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=2, max_size=2).map(sorted))
def test_ranges_hold_every_score_once(limits):
    ranges = round_ranges(*limits)
    assert 1 <= len(ranges) <= 13
    assert ranges[0][0] <= limits[0] <= limits[1] <= ranges[-1][1]
    assert all(math.isfinite(low) and math.isfinite(high) and low <= high for low, high in ranges)
    assert all(math.nextafter(below[1], math.inf) == above[0] for below, above in pairwise(ranges))


def test_repeats_are_grouped_and_sorted_by_their_mean(store, get, client):
    add_run(store, "run", [[1, 0], ["failed", "failed"], [1, "failed"], [0, 0]])

    def questions(**params):
        groups = get("runs/run/questions", **params)["groups"]
        return [(group["rows"][0]["row_index"], group["mean"]) for group in groups]

    assert questions() == [(0, 0.5), (1, None), (2, 1), (3, 0)]
    assert questions(sort="score") == [(3, 0), (0, 0.5), (2, 1), (1, None)]
    assert questions(sort="-score", offset=1, limit=2) == [(0, 0.5), (3, 0)]
    assert get("runs/run/questions/count") == {"count": 4}
    assert client.get("/api/runs/run/questions?sort=answer").status_code == 400


def test_imported_repeats_with_no_index_are_grouped_by_row_id(store, get):
    run = start_run(store, num_runs=2)
    write(store, *(make_row(run, i, i, repeat=r, row_index=None, run_index=None) for r in (0, 1) for i in (0, 1)))
    groups = get("runs/run/questions")["groups"]
    assert [[row["row_id"] for row in group["rows"]] for group in groups] == [["q0", "q0"], ["q1", "q1"]]
    assert [row["rollout_id"] for row in get("rows/run-1-0")["siblings"]] == ["run-1-0", "run-1-1"]


def test_training_steps_count_failures_and_groups_without_variance(store, get):
    run = start_run(store, kind="training")
    groups = [(0, [1, 0]), (0, [1, 1]), (1, [0.1 + 0.2, 0.3]), (1, [1, "failed"]), (1, [0, None]), (2, ["failed"])]
    for index, (step, scores) in enumerate(groups):
        training = {"step": step, "group_id": f"g{index}", "advantage": 0.5}
        write(store, *(make_row(run, index, score, repeat=r, training=training) for r, score in enumerate(scores)))
    steps = get("runs/run/steps")
    assert [(s["groups"], s["flat_groups"], s["unscored"]) for s in steps] == [(2, 1, 0), (3, 2, 1), (1, 1, 1)]
    assert [step["mean"] for step in steps] == [0.75, pytest.approx(1.3 / 3), None]
    assert steps[0]["ci_low"] == stats.estimate([[1, 0], [1, 1]]).ci_low
    assert [group["flat"] for group in get("runs/run/steps/1")["groups"]] == [True, True, False]
    assert [(row["score"], row["advantage"]) for row in get("rows/run-0-1")["siblings"]] == [(1, 0.5), (0, 0.5)]


def test_curves_cover_every_ended_rollout_and_a_replaced_group_says_so(store, get):
    run = add_steered_run(store)
    first = {"parts": {"right": 0.75, "brief": 1}, "turns": 0.8, "invalid_actions": 1.2, "tool_errors": 0.4}
    second = {"parts": {}, "turns": 1, "invalid_actions": None, "tool_errors": None}
    assert get("runs/run/conduct") == [
        {"step": 1, "replaced_groups": 1, **first},
        {"step": 2, "replaced_groups": 0, **second},
    ]
    assert [group["replaced"] for group in get("runs/run/steps/1")["groups"]] == [True, False]
    assert [group["replaced"] for group in get("runs/run/steps/2")["groups"]] == [False]
    write(store, make_row(run, 2, 1, repeat=1, training={"step": 2, "group_id": "g2", "tool_errors": 3}))
    assert [step["tool_errors"] for step in get("runs/run/conduct")] == [0.4, 3]
    assert [found["experiment_id"] for found in get("runs/run/validation")["runs"]] == ["checked"]
    assert get("runs/checked/validation")["runs"] == []


def test_a_comparison_has_the_figures_of_ep_compare(store, get):
    add_run(store, "a", [[1, 1], [1, 1], [0, 0], [1, 0], ["failed", "failed"]])
    add_run(store, "b", [[1, 0], [0, 0], [1, 1], [0, 1], [1, 1]])
    shown, expected = get("compare/a/b"), compare_experiments(store, "a", "b").model_dump()
    figures = shown.keys() - {"a", "b", "changes", "warnings", "broke", "mended", "wordings"}
    assert {key: shown[key] for key in figures} == pytest.approx({key: expected[key] for key in figures})
    assert (shown["difference"], shown["questions"]) == (-0.125, 4)
    assert shown["warnings"] == ["A failed on 1 question that B scored, which the figures leave out."]

    def pairs(show):
        return [(p["row_id"], p["a"]["mean"], p["b"]["mean"]) for p in get("compare/a/b/pairs", show=show)["pairs"]]

    assert pairs("regressed") == [("q1", 1, 0), ("q0", 1, 0.5)]
    assert (pairs("improved"), pairs("unchanged")) == ([("q2", 0, 1)], [("q3", 0.5, 0.5)])


def test_a_comparison_follows_its_runs_and_says_what_is_doubtful(store, get, client):
    add_run(store, "a", [1, 1])
    b = start_run(store, "b", name="test_other")
    refused = client.get("/api/compare/a/b")
    assert (refused.status_code, "no scored question in common" in refused.text) == (409, True)
    write(store, make_row(b, 0, 1), make_row(b, 1, 1))
    assert get("compare/a/b")["difference"] == 0
    write(store, make_row(b, 1, 0))
    assert get("compare/a/b")["difference"] == -0.5
    store.delete_row("b-0-0")
    found = get("compare/a/b")
    assert found["difference"] == -1
    assert "different evals" in found["warnings"][0]
    assert found["warnings"][1] == "B is still running."


def test_runs_of_different_datasets_are_not_compared_without_a_word(store, get):
    add_run(store, "a", [1, 0], fingerprint={"dataset": "one"})
    add_run(store, "b", [1, 1], fingerprint={"dataset": "another"})
    found = get("compare/a/b")
    assert found["changes"] == compare_experiments(store, "a", "b").changes != []
    assert "may not be the same question" in found["warnings"][0]
