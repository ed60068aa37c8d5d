"""Whole pytest runs of one small eval: two-turn episodes, each question twice, a third of the answers wrong."""

import asyncio
import json
import os
import re
import subprocess
import sys
from contextlib import closing

from eval_protocol.dataset_logger import SqliteEvaluationRowStore
from tests.faults.forked import ForkedPytest

QUESTIONS, RUNS = 40, 2
EVAL = f"""
import os
import time

from eval_protocol import EnvironmentRolloutProcessor, create_rows_from_indices, evaluation_test
from eval_protocol.dataset_logger import _sql
from eval_protocol.rollouts import BackoffConfig, ExceptionHandlerConfig

_sql.BUSY_SECONDS = float(os.environ.get("BUSY_SECONDS", _sql.BUSY_SECONDS))


class Twice:
    async def reset(self, row):
        self.number, self.turns = int(row.input_metadata.row_id), 0
        return f"Question {{self.number}}"

    async def step(self, reply):
        self.turns += 1
        return "Again", float(reply.startswith("right")), self.turns == 2


@evaluation_test(
    input_rows=[create_rows_from_indices({QUESTIONS})],
    completion_params=[{{"model": "openai/m", "base_url": os.environ["URL"], "api_key": os.environ["CALLER"]}}],
    rollout_processor=EnvironmentRolloutProcessor(Twice),
    exception_handler_config=ExceptionHandlerConfig(backoff_config=BackoffConfig(base_delay=0.001)),
    num_runs={RUNS},
    max_concurrent_rollouts=8,
    passed_threshold=0.5,
)
def test_twice(row):
    time.sleep(0.002)
    return row.get_total_reward() / 2
"""


def question_of(request):
    return int(re.search(r"Question (\d+)", json.dumps(request["messages"]))[1])


def is_first_turn(request):
    return all(message["role"] != "assistant" for message in request["messages"])


async def reply(request):
    await asyncio.sleep(0.01)
    return "right" if question_of(request) % 3 else "wrong"


def start(folder, server, *flags, caller="first", prefix=(), forked=False, **variables):
    """`caller` is the key that the run sends, by which the server tells runs apart."""
    folder.mkdir(exist_ok=True)
    (folder / "test_twice.py").write_text(EVAL)
    env = os.environ | {
        "URL": server.url,
        "CALLER": f"key-of-{caller}",
        "EP_DB_PATH": str(store_path(folder)),
        "EP_OUTPUT_DIR": str(folder),
        "EP_SUMMARY_JSON": str(folder / "summary.json"),
        # It makes each start quicker.
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        **variables,
    }
    arguments = ["-q", "-p", "eval_protocol.pytest.plugin", *flags]
    if forked:
        return ForkedPytest(arguments, folder, env)
    command = [*prefix, sys.executable, "-m", "pytest", *arguments]
    return subprocess.Popen(command, cwd=folder, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def finish(process):
    try:
        output = process.communicate(timeout=180)[0]
    finally:
        process.kill()
    return process.returncode, output


def store_path(folder):
    return folder / "store" / "rollouts.db"


def requests_of(server, caller):
    pairs = zip(list(server.requests), list(server.headers), strict=False)
    return [request for request, headers in pairs if headers["authorization"] == f"Bearer key-of-{caller}"]


def transcript(row):
    return [(message.role, message.text) for message in row.messages]


def results(folder):
    """All that a finished run leaves, but for ids, times and failed attempts."""
    with closing(SqliteEvaluationRowStore(store_path(folder))) as store:
        (experiment,) = store.list_experiments()
        rows = list(store.iter_rows(experiment.experiment_id))
    lines = (folder / "experiment_results" / f"{experiment.experiment_id}.jsonl").read_text().splitlines()
    summary = json.loads((folder / "summary.json").read_text())
    # What failed attempts used is listed apart from every role's.
    for usage_by_role in (summary["usage_by_role"], experiment.summary.usage_by_role):
        usage_by_role.pop("discarded", None)
    return {
        "verdict": (experiment.status, experiment.passed, experiment.summary),
        "rows": [(row.input_metadata.row_id, row.get_score(), transcript(row)) for row in rows],
        "run ids": len({row.execution_metadata.run_id for row in rows}),
        "file": [json.loads(line)["evals"]["score"] for line in lines],
        "summary": {name: value for name, value in summary.items() if name not in ("timestamp", "experiment_id")},
    }
