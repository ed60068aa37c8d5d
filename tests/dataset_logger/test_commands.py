import json

import pytest

from eval_protocol.models import Experiment, Message, MetricResult, ToolCall
from tests.dataset_logger.builders import AWKWARD, ep, id_of, log_run, make_row


@pytest.mark.parametrize("command", [["runs"], ["show"], ["export"], ["delete", "latest"]])
def test_a_mistyped_store_is_not_created(command, tmp_path):
    assert "There is no store at" in ep(*command, "--db", tmp_path / "typo.db", exit_code=1).stderr
    assert list(tmp_path.iterdir()) == []


def test_runs(store):
    assert ep("runs").stdout.startswith("No runs in")
    failed = log_run(store, [1, 0, {"error": "HTTP 500"}], passed=False)
    nothing = log_run(store, [{"error": "HTTP 500"}], name="test_other")
    store.log_experiment(live := Experiment(name="test_live", total=9))
    store.log(make_row(run=live))
    store.flush()
    _, *lines = [line.split() for line in ep("runs").stdout.splitlines()]
    assert [(line[0], line[5], *line[-2:]) for line in lines] == [
        (live.experiment_id, "1.000", "1/9", "running"),
        (nothing.experiment_id, "none", "0/1", "finished"),
        (failed.experiment_id, "0.500", "2/3", "failed"),
    ]
    assert [Experiment(**run) for run in json.loads(ep("runs", "test_sums", "--json").stdout)] == [failed]
    limited = ep("runs", "-n", 1)
    assert (len(limited.stdout.splitlines()), "older runs" in limited.stderr) == (2, True)
    assert len(json.loads(ep("runs", "-n", 0, "--json").stdout)) == 3


def test_show_a_run(store):
    run = log_run(store, [1] * 12 + [0, {"error": "HTTP 500"}], passed=False, failures=["1 row ended in an error"])
    ids = [score.rollout_id for score in store.iter_scores(run.experiment_id)]
    text = ep("show").stdout
    for part in ("failed", "1 row ended in an error", "0.923 [", "13/14, errors: 1", "1 x HTTP 500", "10 worst"):
        assert part in text
    assert [word for word in text.split() if word in ids] == [ids[13], ids[12], *ids[:8]]
    assert [word for word in ep("show", run.experiment_id[:5], "--all").stdout.split() if word in ids] == ids
    report = json.loads(ep("show", "latest", "--json").stdout)
    assert (report["run"]["summary"]["errors"], [row["score"] for row in report["rows"][-2:]]) == (1, [0, None])
    assert "No run matches 'nope'" in ep("show", "nope", exit_code=1).stderr


def test_show_a_rollout(store):
    row = make_row(0.5, answer=None, usage={"prompt_tokens": 7, "completion_tokens": 2})
    row.evaluation_result.metrics["style"] = MetricResult(score=0, reason="unreadable", is_score_valid=False)
    call = ToolCall(function={"name": "add", "arguments": "{}"})
    row.messages += [
        Message(role="assistant", reasoning_content="hmm", tool_calls=[call], control_plane_step={"reward": 0}),
        Message(role="tool", name="add", content=[{"type": "image_url", "image_url": {"url": "data:,"}}]),
        Message(role="assistant", content="four\nuser"),
    ]
    store.log(row)
    store.flush()
    facts, *messages = ep("show", id_of(row)).stdout.split("\n\n")
    assert all(part in facts for part in ("0.500", "style invalid  unreadable", "7 in, 2 out"))
    assert messages == [
        "user\n  question 0",
        "assistant\n  [reasoning] hmm\n  [call] add({})\n  [reward] 0",
        "tool add\n  [image]",
        "assistant\n  four\n  user\n",
    ]
    assert json.loads(ep("show", id_of(row), "--json").stdout) == json.loads(row.to_json())


def test_stored_text_cannot_drive_the_terminal(store):
    text = f"\x1b]0;title\x07\x1b[2J\x9b\u202e[red] {AWKWARD}"
    run = log_run(store, [{"question": text, "answer": text, "error": text}], name=text, model=text)
    [score] = store.iter_scores(run.experiment_id)
    for command in (["runs"], ["show"], ["show", score.rollout_id]):
        output = ep(*command, color=True).stdout.replace("\x1b[1m", "").replace("\x1b[22m", "").replace("\x1b[0m", "")
        assert "]0;title" in output
        assert not set(output) & set("\x1b\x07\x9b\u202e\0")


def test_delete(store):
    oldest, *_ = [log_run(store, [1, 0]) for _ in range(3)]
    ep("delete", "latest", input="n\n", exit_code=1)
    ep("delete", "latest", exit_code=1)
    ep("delete", "latest", "nope", "--yes", exit_code=1)
    assert len(store.read()) == 6
    assert ep("delete", "latest", "latest~1", input="y\n").stdout.endswith("Deleted 2 runs with 4 rows.\n")
    assert (store.list_experiments(), len(store.read())) == ([oldest], 2)


def test_a_running_run_is_not_deleted_by_accident(store):
    store.log_experiment(run := Experiment(name="test_live"))
    store.flush()
    assert "still running" in ep("delete", "latest", "-y", exit_code=1).stderr
    assert json.loads(ep("delete", "latest", "-y", "--force", "--json").stdout) == {
        "runs": [run.experiment_id],
        "rows": 0,
    }


def test_export_reports_what_it_wrote_and_left_out(store, tmp_path):
    run = log_run(store, [1, 0, {"error": "HTTP 500"}])
    piped = ep("export", "-f", "sft")
    assert json.loads(piped.stdout)["completion"] == [{"role": "assistant", "content": "four"}]
    assert piped.stderr == "1 x rows left out: scored below 1 (--min-score)\n1 x rows left out: unscored (error)\n"
    file = tmp_path / "new" / "rows.CSV"
    report = json.loads(ep("export", "-o", file, "--json").stdout)
    assert report == {"file": str(file), "format": "csv", "runs": [run.experiment_id], "records": 3, "notes": {}}
    assert len(file.read_text().splitlines()) == 4
    assert "Wrote 3 records" in ep("export", "-o", "/dev/null").stderr


def test_export_refuses_a_kind_of_file_that_it_cannot_write(store, tmp_path):
    log_run(store, [1])
    result = ep("export", "-o", tmp_path / "rows.XLSX", exit_code=2)
    assert not (tmp_path / "rows.XLSX").exists()
    assert "cannot write a .xlsx file. Use rows.csv" in result.stderr


def test_two_runs_make_preference_pairs(store):
    log_run(store, [{"score": 1, "answer": "four"}])
    log_run(store, [{"score": 0, "answer": "five"}])
    assert json.loads(ep("export", "latest", "latest~1", "-f", "preference").stdout)["rejected"][0]["content"] == "five"


def test_an_export_that_fails_leaves_the_old_file(store, tmp_path, db_path):
    log_run(store, [0])
    (file := tmp_path / "data.jsonl").write_text("old")
    assert "nothing to export" in ep("export", "-f", "sft", "-o", file, exit_code=1).stderr
    assert "no export format" in ep("export", "-f", "xml", "-o", file, exit_code=1).stderr
    assert "cannot be written" in ep("export", "-o", file / "below", exit_code=1).stderr
    assert "the store itself" in ep("export", "-o", db_path, exit_code=2).stderr
    assert "needs --output" in ep("export", "--json", exit_code=2).stderr
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("data.jsonl", "old")]
