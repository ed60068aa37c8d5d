"""Stores that users already have. If these fail, write a migration; do not make the file again."""

import gzip
import json
import runpy
from contextlib import closing
from pathlib import Path

import pytest

from eval_protocol import run_evaluation
from eval_protocol.dataset_logger import SqliteEvaluationRowStore, import_file, labels_of
from eval_protocol.models import RoleUsage
from eval_protocol.runner import Settings
from tests.dataset_logger.builders import AWKWARD, log_run, search, sql

WRITTEN_BY_3285EA7 = Path(__file__).with_name("fixtures") / "3285ea7"


@pytest.fixture(params=[1, 2])
def released(request, tmp_path):
    path = tmp_path / "released.db"
    path.write_bytes(
        gzip.decompress((Path(__file__).with_name("fixtures") / f"version-{request.param}.db.gz").read_bytes())
    )
    with closing(SqliteEvaluationRowStore(path)) as store:
        yield store


def test_a_released_format_opens_whole(released):
    runs = {run.name: run for run in released.list_experiments()}
    rows = {name: list(released.iter_rows(run.experiment_id)) for name, run in runs.items()}
    assert {name: len(found) for name, found in rows.items()} == {
        "test_sums": 8,
        "test_training": 1,
        "logged rows": 1,
        "test_killed": 1,
    }
    assert not any(row.model_extra for row in released.read())

    sums = runs["test_sums"]
    assert (sums.passed, sums.summary.score, sums.summary.errors) == (False, pytest.approx(2 / 3), 2)
    assert [row.get_score() for row in rows["test_sums"]] == [1, 1, 0, 0, 1, 1, None, None]
    assert rows["test_sums"][0].evaluation_result.agg_score == sums.summary.score
    assert rows["test_training"][0].get_turn_tokens()[0].logprobs == [-0.5, -0.25]
    assert rows["logged rows"][0].get_answer() == AWKWARD
    assert [message.content for message in rows["test_killed"][0].messages[1:]] == ["turn 0", "turn 1", "turn 2"]
    assert len(search(released, "five", sums.experiment_id)) == 2
    changes = released.changes()
    assert (len(changes.rollouts), len(changes.experiments), len(changes.deleted)) == (11, 4, 1)


@pytest.mark.parametrize("released", [2], indirect=True)
def test_version_2_has_its_calls_and_labels(released):
    assert [call.reply.content for call in next(released.iter_rows("killed")).get_calls()] == [
        "turn 0",
        "turn 1",
        "turn 2",
    ]
    [run] = released.list_experiments("logged rows")
    assert [label.note for label in labels_of(released, run.experiment_id).values()] == ["fine"]


def test_a_released_format_takes_new_rows(released):
    run = log_run(released, [1, 0])
    assert (released.find_experiment(run.experiment_id), len(released.read())) == (run, 13)


def test_a_released_format_ends_up_with_the_schema_of_a_new_store(released, store):
    query = "SELECT name, sql FROM sqlite_master WHERE name NOT LIKE 'rollout_text_%' ORDER BY name"
    assert sql(released.db_path, query) == sql(store.db_path, query)


@pytest.fixture
def old_path(tmp_path):
    path = tmp_path / "old.db"
    path.write_bytes(gzip.decompress((WRITTEN_BY_3285EA7 / "store.db.gz").read_bytes()))
    return path


def holds(new, old):
    """Whether JSON has all that older JSON has."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    return len(new) == len(old) and all(map(holds, new, old)) if isinstance(old, list) else new == old


@pytest.mark.parametrize("way", ["opened", "imported", "imported from its export"])
def test_what_3285ea7_stored_comes_back_whole(store, old_path, way):
    export, before = WRITTEN_BY_3285EA7 / "export.jsonl.gz", old_path.read_bytes()
    if way == "opened":
        store = SqliteEvaluationRowStore(old_path)
    else:
        import_file(store, old_path if way == "imported" else export)
        assert old_path.read_bytes() == before
    lines = [json.loads(line) for line in gzip.decompress(export.read_bytes()).splitlines()]
    assert len(store.read()) == len(lines) == 25
    for line in lines:
        if isinstance(run := line.pop("ep_run", None), dict) and run["status"] == "finished":
            assert holds(json.loads(store.get_experiment(run["experiment_id"]).to_json()), run)
        assert holds(store.read_rows(line["execution_metadata"]["rollout_id"])[0], line)
    paid = store.summarize(store.get_experiment("paid"))
    assert (paid.usage_by_role, paid.total_cost_dollars) == (
        {"policy": RoleUsage(total_tokens=14, cost_dollars=0.5)},
        0.5,
    )
    assert len(search(store, "東京")) == 1


@pytest.mark.parametrize("right", [True, False])
def test_a_baseline_of_3285ea7_still_gates(tmp_path, right):
    source = (WRITTEN_BY_3285EA7 / "test_gate.py.txt").read_text()
    (file := tmp_path / "test_gate.py").write_text(source if right else source.replace(" == ", " != "))
    test_gate = runpy.run_path(str(file))["test_gate"]
    [result] = run_evaluation(test_gate, settings=Settings(baseline=WRITTEN_BY_3285EA7 / "baseline.json"))
    assert (result.comparison.questions, result.comparison.score_a, result.experiment.passed) == (12, 1, right)


def test_a_reply_cache_of_3285ea7_misses_harmlessly_and_fills_again(db_path):
    cache = db_path.with_suffix(".replies.db")
    cache.write_bytes(gzip.decompress((WRITTEN_BY_3285EA7 / "replies.db.gz").read_bytes()))
    old = sql(cache, "SELECT * FROM replies")
    names = runpy.run_path(str(WRITTEN_BY_3285EA7 / "test_cached.py.txt"))

    for replayed in (0, 3):
        [result] = run_evaluation(names["test_cached"], settings=Settings.from_env(cache=True))
        assert (result.summary.score, result.summary.scored, len(names["ASKED"])) == (1, 3, 3)
        assert sum(call.cached for row in result.rows() for call in row.get_calls()) == replayed
    assert (len(old), sql(cache, "SELECT * FROM replies")[:3]) == (3, old)
