"""An agent eval against a real MCP server, collected and gated by pytest like a user's."""

import json
import sys
from pathlib import Path

from tests.environments import solvers
from tests.support.side_envs import ROOT

EVAL = """
from eval_protocol import scorers
from eval_protocol.pytest import evaluation_test
from eval_protocol.pytest.default_agent_rollout_processor import AgentRolloutProcessor


@evaluation_test(
    input_dataset=[{dataset!r}],
    completion_params=[{params!r}],
    rollout_processor=AgentRolloutProcessor(),
    mcp_config_path="mcp.json",
    passed_threshold=1,
)
def test_totals(row):
    assert row.execution_metadata.tool_call_count == 3
    return scorers.numeric(row)
"""


def test_each_row_has_a_server_of_its_own(pytester, model_server):
    model_server.script = solvers.note_taker
    server = {"command": sys.executable, "args": [str(ROOT / "tests/environments/servers/notes_mcp.py")]}
    pytester.makefile(".json", mcp=json.dumps({"mcpServers": {"notes": server}}))
    pytester.makepyfile(
        EVAL.format(dataset=str(Path(__file__).parent / "data/mcp_notes.jsonl"), params=model_server.params())
    )

    pytester.runpytest_subprocess().assert_outcomes(passed=1)
    assert sorted(
        request["messages"][-1]["content"] for request in model_server.requests if len(request["messages"]) == 6
    ) == ["42", "7"]
