"""Stores that users already have. If these fail, write a migration; do not make the file again."""

import gzip
from contextlib import closing
from pathlib import Path

import pytest

from eval_protocol.dataset_logger import SqliteEvaluationRowStore
from tests.dataset_logger.builders import AWKWARD, log_run, search, sql


@pytest.fixture
def released(tmp_path):
    path = tmp_path / "released.db"
    path.write_bytes(gzip.decompress((Path(__file__).with_name("fixtures") / "version-1.db.gz").read_bytes()))
    with closing(SqliteEvaluationRowStore(path)) as store:
        yield store


def test_version_1_opens_whole(released):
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


def test_version_1_takes_new_rows(released):
    run = log_run(released, [1, 0])
    assert (released.find_experiment(run.experiment_id), len(released.read())) == (run, 13)


def test_version_1_ends_up_with_the_schema_of_a_new_store(released, store):
    query = "SELECT name, sql FROM sqlite_master WHERE name NOT LIKE 'rollout_text_%' ORDER BY name"
    assert sql(released.db_path, query) == sql(store.db_path, query)
