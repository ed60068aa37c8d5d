import json
import math
import sys

import pytest

from eval_protocol.data_loader import load_rows
from eval_protocol.dataset_logger import import_file
from eval_protocol.models import EvalMetadata, Experiment
from tests.dataset_logger.builders import AWKWARD, ep, log_run, make_old_database, make_row, run_python, sql
from tests.dataset_logger.test_changes import DIES_MIDWAY
from tests.dataset_logger.test_export import TOKENS, tool_episode


def contents(store):
    runs = sorted(store.list_experiments(), key=lambda run: run.created_at)
    return [
        (run.name, run.status, run.passed, run.summary, [row.to_json() for row in store.iter_rows(run.experiment_id)])
        for run in runs
    ]


@pytest.fixture
def varied(store):
    rows = [{"answer": AWKWARD, "tokens": TOKENS}, 0.1 + 0.2, math.nan, {"error": "HTTP 500"}]
    log_run(store, rows, passed=False)
    log_run(store, [1, 0], name="test_second", passed=True)
    for _ in range(2):
        by_hand = tool_episode(1, "four")
        by_hand.eval_metadata, by_hand.mine = EvalMetadata(name="mine", num_runs=1, aggregation_method="mean"), [1]
        store.log(by_hand)
    store.log(make_row(run=Experiment(name="test_without_a_record")))
    return [run.experiment_id for run in store.list_experiments()]


@pytest.mark.parametrize("name", ["runs.jsonl", "runs.jsonl.gz"])
def test_an_export_imported_again_gives_equal_rows_and_verdicts(store, other_store, varied, tmp_path, name):
    ep("export", *varied, "-o", tmp_path / name)
    [report] = json.loads(ep("import", tmp_path / name, "--db", other_store.db_path, "--json").stdout)
    assert (report["added"], len(report["runs"])) == (9, 4)
    assert contents(other_store) == contents(store)
    assert other_store.list_experiments("test_sums") == store.list_experiments("test_sums")
    cursor = other_store.last_change()
    assert "added 0 rows; 9 already stored" in ep("import", tmp_path / name, "--db", other_store.db_path).stdout
    assert other_store.last_change() == cursor


def test_another_store_is_merged_with_its_aborted_runs(store, other_store, varied, db_path):
    run_python(DIES_MIDWAY)
    assert import_file(other_store, db_path).added == 12
    assert contents(other_store) == contents(store)


def test_an_export_is_a_dataset(store, tmp_path):
    log_run(store, [1, 0])
    ep("export", "-o", tmp_path / "run.jsonl")
    assert [row.messages[0].content for row in load_rows(tmp_path / "run.jsonl")] == ["question 0", "question 1"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_export_saved_by_windows(store, other_store, varied, tmp_path, encoding):
    (file := tmp_path / "runs.jsonl").write_text(ep("export", *varied).stdout + "\n", encoding, newline="\r\n")
    import_file(other_store, file)
    assert contents(other_store) == contents(store)


def test_part_of_a_run_does_not_get_the_whole_runs_verdict(store, other_store, tmp_path):
    run = log_run(store, [0, 1, 1, 1], passed=True)
    whole = ep("export").stdout
    (file := tmp_path / "part.jsonl").write_text(whole.splitlines()[0])
    import_file(other_store, file)
    assert other_store.get_experiment(run.experiment_id).summary.score == 0
    file.write_text(whole)
    import_file(other_store, file)
    assert other_store.list_experiments() == [run]


def test_a_stored_rollout_is_replaced_only_by_one_that_got_further(store, tmp_path):
    for key, score in (("scored", 1), ("running", None)):
        store.log(make_row(score, rollout_id=key))
    (file := tmp_path / "rows.jsonl").write_text(
        "\n".join(make_row(0, rollout_id=key).to_json() for key in ("scored", "running"))
    )
    done = import_file(store, file)
    assert (done.added, done.kept) == (1, 1)
    assert [store.get_row(key).get_score() for key in ("scored", "running")] == [1, 0]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"messages": [', "this is not JSON"),
        ('{"question": "2+2"}', "this is not a stored rollout"),
        ("[1]", "this is not a stored rollout"),
        ('{"execution_metadata": {"rollout_id": "r"}, "messages": [{}]}', "messages.0.role: Field required"),
        ("[" * 100_000, "maximum recursion depth" if sys.version_info < (3, 14) else "Stack overflow"),
    ],
    ids=["cut", "dataset", "list", "invalid", "deep"],
)
def test_a_bad_line_is_named_and_nothing_is_imported(store, tmp_path, line, cause):
    (file := tmp_path / "bad.jsonl").write_text(f"{make_row().to_json()}\n{line}\n")
    assert f"{file}, line 2: {cause}" in ep("import", file, exit_code=1).stderr
    assert store.read() == []


def test_files_that_hold_no_rows(tmp_path):
    sql(tmp_path / "foreign.db", "CREATE TABLE invoices (total)")
    (tmp_path / "empty").touch()
    (tmp_path / "binary").write_bytes(b"\x80\x81")
    for name, cause in (("foreign.db", "has no rows"), ("empty", "has no rows"), ("binary", "cannot be read")):
        assert cause in ep("import", tmp_path / name, exit_code=1).stderr


def test_an_old_database_is_imported_and_left_as_it_was(store, tmp_path):
    rows = [make_row(score, run=Experiment(experiment_id="brave-otter-123456", name="test_old")) for score in (1, 0)]
    make_old_database(old := tmp_path / "logs.db", [*rows, ("cut", "{")])
    before = old.read_bytes()
    result = ep("import", old)
    assert result.stdout == f"{old}: added 2 rows to brave-otter-123456.\n"
    assert "left out 1 unreadable row, first cut" in result.stderr
    assert store.read() == rows[::-1]
    assert [(path, path.read_bytes()) for path in tmp_path.iterdir()] == [(old, before)]
