"""What the viewer and `ep compare` say of real runs: their calls, their cases, and what changed between them."""

import json
import subprocess
import sys

import pytest
from click.testing import CliRunner

from eval_protocol import Message, evaluation_test
from eval_protocol.cli import main
from eval_protocol.models import CallDelta, MetricResult, Status
from eval_protocol.rollouts import NoOpRolloutProcessor
from eval_protocol.runner import run_evaluation
from eval_protocol.server import _socket, running_viewer_url
from eval_protocol.server._address import announced
from tests.server.support import add_run, finish_run, make_row, start_run, write
from tests.support.side_envs import ROOT

RULES = "Follow the house rules at all times. " * 30


def ep(*arguments):
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def with_calls(row, turns):
    """A chat with a simulated user, in which the policy's calls continue each other."""
    row.messages[1:], calls = [], []
    for turn in range(turns):
        row.messages += [Message(role="user", content="Yes please.")] * bool(turn)
        reply, before = Message(role="assistant", content=f"{turn} {RULES}"), turn - 1 if turn else None
        calls.append(
            CallDelta(parent=before, shares=before, reused=2 * turn, new_messages=row.messages[-1:], reply=reply)
        )
        row.messages.append(reply)
    row.execution_metadata.calls = calls
    return row


def test_calls_point_at_the_messages_and_the_question_is_the_first_turn(store, get, client):
    write(store, with_calls(make_row(start_run(store)), 40))
    detail = get("rows/run-0-0")
    assert [call["reply"] for call in detail["row"]["execution_metadata"]["calls"]] == list(range(1, 80, 2))
    assert len(client.get("/api/rows/run-0-0").text) < 1.5 * 40 * len(RULES)
    assert detail["summary"]["question"] == "Question 0?"


def test_a_row_keeps_its_numbers_and_names_its_limit(store, get):
    run = start_run(store)
    rows = [make_row(run, index, finish_reason="length") for index in range(2)]
    rows[0].ground_truth = {"907": 12345678901234567890, "15": RULES}
    rows[0].input_metadata.completion_params = {"max_tokens": 16}
    rows[1].rollout_status = Status.rollout_finished("time_limit")
    write(store, *rows)
    assert get("rows/run-0-0")["summary"]["expected"] == json.dumps(rows[0].ground_truth)
    assert '{"907":12345678901234567890,"15"' in get("text/run-0-0")["text"]
    assert [get(f"rows/run-{index}-0")["limit"] for index in range(2)] == ["max_tokens = 16", "max_episode_seconds"]


@pytest.mark.parametrize(("score", "recorded", "shown"), [("failed", None, 0), (1, None, None), (1, 0, 0), (1, 2, 2)])
def test_only_a_trainer_says_what_is_in_the_loss(store, get, score, recorded, shown):
    training = {"step": 1, "group_id": "g", "tokens_in_loss": recorded}
    tokens = [{"new_prompt_ids": [5], "completion_ids": [7, 8]}]
    write(store, make_row(start_run(store), 0, score, training=training, tokens=tokens))
    assert get("tokens/run-0-0")["in_loss"] == shown


@pytest.mark.parametrize(
    ("execution", "field", "said"),
    [
        ({"token_error": "The prompt holds an image.", "training": {"tokens_in_loss": 9}}, "note", "It was trained on"),
        ({"training": {"tokens_in_loss": 0, "replaced": True}}, "masked", "dynamic sampling"),
    ],
)
def test_tokens_say_why_they_are_not_shown_or_not_trained_on(store, get, execution, field, said):
    training = {"step": 1, "group_id": "g", **execution["training"]}
    write(store, make_row(start_run(store), **execution | {"training": training}))
    assert said in get("tokens/run-0-0")[field]


def test_search_finds_a_row_whose_process_was_killed(db_path, request):
    script = f"""import os
from eval_protocol.dataset_logger import SqliteEvaluationRowStore
from tests.server.support import Message, make_row, start_run, write
store = SqliteEvaluationRowStore({str(db_path)!r})
write(store, row := make_row(start_run(store), 0, None, question="A zebra?"))
row.messages.append(Message(role="assistant", content="An okapi."))
write(store, row)
os.kill(os.getpid(), 9)"""
    assert subprocess.run([sys.executable, "-c", script], cwd=ROOT).returncode == -9
    get = request.getfixturevalue("get")  # A viewer looks for dead processes as it starts, and then now and then.
    for word in ("zebra", "okapi"):
        assert [row["outcome"] for row in get("rows", q=word)["rows"]] == ["aborted"]


def test_search_finds_what_the_table_cuts_short(store, get):
    run = start_run(store)
    rows = [make_row(run, index) for index in range(3)] + [make_row(run, 3, answer="東京都に住んでいます")]
    rows[0].ground_truth = f"{RULES} zebra"
    rows[1].evaluation_result.metrics = {"tone": MetricResult(score=1, reason="okapi")}
    finish_run(store, run, rows)
    for index, word in enumerate(["zebra", "okapi", "q2", "住んで"]):
        assert [row["row_index"] for row in get("rows", q=word)["rows"]] == [index]


def test_a_late_change_to_a_prompt_is_shown_as_its_words(store, get):
    for name, language, suffix in (("a", "French", ""), ("b", "German", " Think first.")):
        run = start_run(store, name, fingerprint={"completion_params.system_prompt": f'"{RULES[:59]}... ({name})'})
        rows = [make_row(run, index, question=f"Question {index}?{suffix}") for index in range(3)]
        for row in rows:
            row.messages.insert(0, Message(role="system", content=f"{RULES}Answer in {language}."))
        finish_run(store, run, rows)
    found = get("compare/a/b")
    assert found["changes"] == ["completion_params.system_prompt has changed"]
    assert [(words["subject"], words["where"]) for words in found["wordings"]] == [
        ("System prompt", "3 of 3 questions"),
        ("Prompt", "3 of 3 questions"),
    ]
    for printed in (ep("compare", "a", "b"), ep("compare", "a", "b", "--markdown")):
        assert "Answer in [-French-]{+German+}." in printed
        assert "Question 0?{+ Think first.+}" in printed


def test_questions_that_broke_in_b_are_listed(store, get):
    add_run(store, "a", [1, 1, 1, 1])
    add_run(store, "b", [1, "HTTP 500", "HTTP 500"])
    found = get("compare/a/b")
    assert (found["broke"], [warning[:24] for warning in found["warnings"]]) == (
        2,
        ["B failed on 2 questions ", "B has no result for 1 qu"],
    )
    assert [pair["b"]["rows"][0]["cause"] for pair in get("compare/a/b/pairs", show="broke")["pairs"]] == [
        "HTTP 500"
    ] * 2
    assert "B failed on 2 of the 4 questions that A scored:\n  q1  Question 1?  (HTTP 500)" in ep("compare", "a", "b")


def test_an_evals_datasets_name_its_cases(tmp_path, get):
    files = [tmp_path / "easy.csv", tmp_path / "hard.csv"]
    for file in files:
        file.write_text(f"id,question\n1,{file.stem}\n")
    run_evaluation(
        evaluation_test(input_dataset=files, combine_datasets=False, rollout_processor=NoOpRolloutProcessor())(
            lambda row: 1
        )
    )
    assert [run["fingerprint"]["_dataset"] for run in get("runs")["runs"]] == ["hard.csv", "easy.csv"]
    assert len(get("runs", q="hard.csv")["runs"]) == 1
    assert "(hard.csv)" in ep("report")


def test_an_exported_csv_has_the_datasets_fields_and_reads_back_as_a_dataset(store, client, tmp_path):
    run = start_run(store)
    rows = [make_row(run, 0, 0, question="=1+1", answer="no"), make_row(run, 1)]
    rows[0].messages.insert(0, Message(role="system", content="Be brief."))
    rows[0].input_metadata.dataset_info = {"topic": "sums", "score": "high", "prompt": "other"}
    rows[1].input_metadata.dataset_info = {"topic": "words", "late": "yes"}
    finish_run(store, run, rows)
    (file := tmp_path / "rows.csv").write_bytes(client.get("/api/export?run=run&format=csv").content)
    read = []
    run_evaluation(
        evaluation_test(input_dataset=[file], rollout_processor=NoOpRolloutProcessor())(
            lambda row: read.append(row) or 1
        )
    )
    for row, again in zip(rows, sorted(read, key=lambda row: row.input_metadata.row_id), strict=True):
        assert (again.messages, again.ground_truth) == (row.messages[:-1], "yes")
        assert again.input_metadata.dataset_info == row.input_metadata.dataset_info


def test_the_first_message_is_bounded_by_size(store, client, monkeypatch):
    monkeypatch.setattr(_socket, "_CHARACTERS_AT_FIRST", 25_000)
    run = start_run(store)
    write(store, *(make_row(run, index, answer="A" * 10_000) for index in range(5)))
    with client.websocket_connect("ws://localhost:8000/ws") as connection:
        first = connection.receive_json()
    assert ([row["input_metadata"]["row_id"] for row in first["logs"]], first["more"]) == (["q4", "q3"], True)


def test_a_link_has_the_viewers_port_and_token_which_only_its_owner_can_read(db_path):
    with announced(db_path, "http://127.0.0.1:9", "t" * 16):
        assert running_viewer_url(db_path, "/runs/a") == f"http://127.0.0.1:9/runs/a?token={'t' * 16}"
        assert db_path.with_name(f"{db_path.name}.viewer").stat().st_mode & 0o077 == 0
