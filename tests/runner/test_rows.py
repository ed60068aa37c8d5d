"""What the runner puts on rows, and where it puts them."""

import json
import os
import re
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import pytest
from packaging.version import Version

from eval_protocol import Message, SingleTurnRolloutProcessor, run_evaluation
from eval_protocol._spec._provenance import _git_version
from eval_protocol.dataset_logger import DatasetLogger, default_logger, logger_for
from eval_protocol.exceptions import StoreError
from eval_protocol.rollouts import RolloutProcessor
from eval_protocol.runner import Settings
from tests.support.evals import is_right, make_eval, question, run_one, stored_rows, sums


def test_ids_and_metadata(model_server):
    def documented(row):
        """Adds up."""
        return is_right(row)

    result = run_one(documented, sums(2), model_server, num_runs=2, passed_threshold=0.5)
    rows = stored_rows(result)
    executions = [row.execution_metadata for row in rows]
    names = ("invocation_id", "experiment_id", "run_id", "rollout_id")
    assert [len({getattr(execution, name) for execution in executions}) for name in names] == [1, 1, 2, 4]
    assert re.fullmatch(r"[a-z]+-[a-z]+-\d{6}", executions[0].rollout_id)
    row = rows[0]
    assert (row.eval_metadata.name, row.eval_metadata.description, row.eval_metadata.passed) == (
        "documented",
        "Adds up.",
        True,
    )
    assert (row.pid, row.input_metadata.session_data, row.evaluation_result.agg_score) == (
        os.getpid(),
        {"mode": "pointwise"},
        1,
    )
    assert (executions[0].usage.total_tokens, executions[0].finish_reason, executions[0].tool_call_count) == (
        9,
        "stop",
        0,
    )
    assert executions[0].experiment_duration_seconds >= executions[0].rollout_duration_seconds > 0
    assert [r.to_json() for r in result.rows()] == [r.to_json() for r in rows]


def test_the_version_comes_from_git(tmp_path):
    def git(*arguments):
        subprocess.run(
            ["git", "-c", "user.name=t", "-c", "user.email=t@example.com", *arguments], cwd=tmp_path, check=True
        )

    version = _git_version.__wrapped__
    assert version(tmp_path) == "0.0.0"
    git("init", "-q")
    git("commit", "-q", "--allow-empty", "-m", "First")
    assert Version(version(tmp_path)).local.startswith("g")
    git("tag", "v1.2.0")
    assert Version(version(tmp_path)).public == "1.2.0"


def test_each_request_has_its_own_runs_parameters(model_server):
    params = [model_server.params(temperature=temperature) for temperature in (0.01, 1.0)]
    results = run_evaluation(make_eval(is_right, sums(2), model_server, completion_params=params))
    assert [request["temperature"] for request in model_server.requests] == [0.01, 0.01, 1.0, 1.0]
    recorded = [row.input_metadata.completion_params["temperature"] for r in results for row in stored_rows(r)]
    assert recorded == [0.01, 0.01, 1.0, 1.0]


def test_a_processor_that_edits_its_parameters_does_not_change_the_next_run():
    class Editing(RolloutProcessor):
        async def rollout(self, row, config):
            config.completion_params["extra_body"]["edits"] += 1
            row.ground_truth = config.completion_params["extra_body"]["edits"]
            return row

    params = [{"extra_body": {"edits": 0}}]
    evaluation = make_eval(lambda row: row.ground_truth, sums(1), rollout_processor=Editing(), completion_params=params)
    assert [run_evaluation(evaluation)[0].summary.score for _ in "ab"] == [1, 1]


def test_single_turn_sends_the_prompt_and_tools_without_the_old_answer(model_server):
    row = question("What is 1+1?", "2", answer="stale")
    row.tools = [{"type": "function", "function": {"name": "add", "parameters": {}}}]
    run_one(is_right, [row], model_server, completion_params=[model_server.params(system_prompt="Be brief.")])
    run_one(
        is_right,
        [row],
        model_server,
        rollout_processor=SingleTurnRolloutProcessor(drop_trailing_assistant_messages=False),
    )
    first, second = model_server.requests
    assert [message["content"] for message in first["messages"]] == ["Be brief.", "What is 1+1?"]
    assert (first["tools"], "system_prompt" in first) == (row.tools, False)
    assert second["messages"][-1]["content"] == "stale"


def test_a_row_without_messages_is_an_error(model_server):
    row = question("x")
    row.messages = []
    assert "no messages" in next(iter(run_one(is_right, [row], model_server).summary.causes))


def test_half_a_surrogate_pair_and_a_nul_survive_another_turn(model_server, db_path):
    class TwoTurns(SingleTurnRolloutProcessor):
        async def rollout(self, row, config):
            await super().rollout(row, config)
            row.messages.append(Message(role="user", content="Again \udc00"))
            return await super().rollout(row, config)

    model_server.script = lambda request: "2 \ud83d\x00"
    settings = Settings(report=db_path.with_name("report.md"))
    result = run_one(is_right, sums(1), model_server, settings, rollout_processor=TwoTurns(), passed_threshold=1)
    assert (result.summary.scored, len(model_server.requests)) == (1, 2)
    assert stored_rows(result)[0].messages[2].content == "Again \udc00"


class ListLogger(DatasetLogger):
    def __init__(self):
        self.rows = []

    def log(self, row):
        self.rows.append(row.model_copy(deep=True))

    def read(self):
        return self.rows


def test_a_custom_logger_hears_four_times_and_the_default_one_never(model_server):
    logger = ListLogger()
    run_one(is_right, sums(1), model_server, logger=logger, passed_threshold=1)
    stages = [(len(row.messages), row.get_score(), row.eval_metadata.passed) for row in logger.read()]
    assert stages == [(1, None, None), (2, None, None), (2, 1, None), (2, 1, True)]
    assert default_logger.read() == []


def test_a_logger_that_fails_fails_the_run():
    class Full(ListLogger):
        def log(self, row):
            if len(self.rows) > 3:
                raise StoreError("The disk is full.")
            super().log(row)

    with pytest.raises(StoreError, match="disk is full"):
        run_one(is_right, sums(5), logger=Full())


def test_storage_can_be_switched_off(monkeypatch, db_path):
    monkeypatch.setenv("DISABLE_EP_SQLITE_LOG", "1")
    assert run_one(lambda row: 1.0, sums(1)).passed
    assert not db_path.exists()


def test_results_file_is_in_dataset_order_and_gives_no_score_to_a_failure(db_path):
    result = run_one(lambda row: 1 / (int(row.ground_truth) - 2), sums(3))
    path = db_path.parent / "experiment_results" / f"{result.experiment.experiment_id}.jsonl"
    lines = [json.loads(line) for line in path.read_text().splitlines()]
    assert [line["evals"]["score"] for line in lines] == [-1, None, 1]
    assert [line["eval_details"]["is_score_valid"] for line in lines] == [True, False, True]


def test_the_runner_works_in_a_script_without_pytest(tmp_path):
    script = """
import sys
from contextlib import closing
sys.modules["pytest"] = None
from eval_protocol import EvaluationRow, NoOpRolloutProcessor, evaluation_test, run_evaluation
@evaluation_test(input_rows=[[EvaluationRow()]], rollout_processor=NoOpRolloutProcessor())
def half(row):
    return 0.5
print(run_evaluation(half)[0].summary.score)
"""
    done = subprocess.run([sys.executable, "-W", "error", "-c", script], capture_output=True, text=True, cwd=tmp_path)
    assert (done.stdout, done.stderr) == ("0.5\n", "")


def test_a_format_check_sees_the_think_block_and_the_answer_leaves_it_out(model_server):
    model_server.script = lambda request: "<think>0, or 1?</think>\n1"
    result = run_one(
        lambda row: row.messages[-1].content.startswith("<think>") and is_right(row), sums(1), model_server
    )
    assert result.summary.score == 1


def test_a_custom_logger_may_hold_a_connection_of_the_main_thread(model_server):
    class OwnTable(ListLogger):
        def log(self, row):
            db.execute("REPLACE INTO rows VALUES (?, ?)", (row.execution_metadata.rollout_id, row.get_score()))

    with closing(sqlite3.connect(":memory:")) as db:
        db.execute("CREATE TABLE rows (id PRIMARY KEY, score)")
        run_one(is_right, sums(3), model_server, logger=OwnTable())
        assert db.execute("SELECT score FROM rows").fetchall() == [(1,)] * 3


def test_keys_that_a_processor_puts_on_the_row_stay_out_of_the_results_file(db_path):
    class Recording(RolloutProcessor):
        async def rollout(self, row, config):
            row.input_metadata.completion_params = dict(config.completion_params)
            return row

    params = {"api_key": "sk-recorded-1", "azure_key": "sk-recorded-2", "headers": [("X-Id", "sk-recorded-3")]}
    run_one(is_right, sums(1), rollout_processor=Recording(), completion_params=[params])
    assert [path for path in db_path.parent.rglob("*.*") if b"sk-recorded" in path.read_bytes()] == []


def test_a_stage_that_lasts_is_stored_as_it_was_before_the_scorer_had_the_row(model_server):
    def stored_while(condition):
        deadline = time.monotonic() + 20
        while not (rows := [row for row in logger_for().store.read() if condition(row)]):
            assert time.monotonic() < deadline
            time.sleep(0.01)
        return rows[0]

    def edits_and_waits(row):
        row.messages.clear()
        return stored_while(lambda stored: stored.rollout_status.is_finished()).get_answer() == "running"

    model_server.script = lambda request: stored_while(lambda stored: True).get_outcome()
    assert run_one(edits_and_waits, sums(1), model_server).summary.score == 1
