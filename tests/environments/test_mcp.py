"""AgentRolloutProcessor against real MCP servers."""

import asyncio
import importlib.metadata
import json
import os
import subprocess
import sys

import pytest

from eval_protocol.exceptions import ConfigurationError, DeadlineExceededError, UnavailableError, UnreachableError
from eval_protocol.rollouts import AgentRolloutProcessor
from tests.environments.support import calls, make_row, play, replies, texts, until
from tests.support.loopback import free_port
from tests.support.model_server import last_text
from tests.support.openenv_server import serve_command
from tests.support.side_envs import ROOT, side_python

NOTES = str(ROOT / "tests/environments/servers/notes_mcp.py")
# The server may have the other version of the SDK than the client.
STDIO = {"command": os.environ.get("MCP_SERVER_PYTHON", sys.executable), "args": [NOTES]}


@pytest.fixture
def ask(model_server, tmp_path):
    async def ask(server, *turns, tools=(), **settings):
        model_server.script = turns[0] if turns and callable(turns[0]) else replies(*turns or ["Hi"])
        config = tmp_path / "mcp.json"
        config.write_text(server if isinstance(server, str) else json.dumps({"mcpServers": {"notes": server}}))
        return await play(
            AgentRolloutProcessor(tools, **settings), model_server, make_row(task="Go."), mcp_config_path=config
        )

    return ask


@pytest.fixture(scope="module")
def http():
    with serve_command([STDIO["command"], NOTES, "{port}"]) as url:
        yield {"url": f"{url}/mcp", "authorization": "Bearer ${NOTES_KEY}"}


def is_running(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


async def test_stdio(ask, monkeypatch):
    def double(number: int):
        return number * 2

    monkeypatch.setenv("GIVEN", "yes")
    monkeypatch.setenv("WITHHELD", "no")
    variables = [("variable", {"name": name}) for name in ("pid", "GIVEN", "WITHHELD")]
    first = calls(*variables, ("note", {"number": "many"}), ("note", {"number": 4}), ("double", {"number": 4}))
    row = await ask(
        {**STDIO, "env": ["GIVEN"]}, first, calls(("total", {}), ("picture", {})), "4", tools=[double], images=True
    )

    pid, given, withheld, wrong, *rest = texts(row, "tool")
    assert (given, withheld[:6], wrong[:6], rest) == ("yes", "Error:", "Error:", ["Noted.", "8", "4", "[image]"])
    assert row.messages[-2].content[1].image_url["url"].startswith("data:image/png;base64,")
    note = row.tools[1]["function"]
    assert (note["name"], note["description"], note["parameters"]["required"]) == (
        "note",
        "Write a number down.",
        ["number"],
    )
    assert not is_running(int(pid))


async def test_a_server_that_dies_is_a_failure_with_its_last_words(ask):
    with pytest.raises(UnavailableError, match=r"(?s)'notes' failed.*Out of paper"):
        await ask(STDIO, calls(("crash", {})))


async def test_cancelling_ends_the_server(ask, model_server):
    def script(request):
        return calls(("hang", {})) if last_text(request).isdigit() else calls(("variable", {"name": "pid"}))

    episode = asyncio.create_task(ask(STDIO, script))
    await until(lambda: len(model_server.requests) == 2)
    episode.cancel()
    await asyncio.wait([episode])
    assert not is_running(int(last_text(model_server.requests[1])))


async def test_streamable_http(ask, http, monkeypatch):
    monkeypatch.setenv("NOTES_KEY", "sesame-2")
    row = await ask(http, calls(("note", {"number": 1})), "Done")
    assert texts(row, "tool") == ["Noted."]
    with pytest.raises(DeadlineExceededError, match="The tool hang"):
        await ask(http, calls(("hang", {})), tool_timeout_s=0.3)

    monkeypatch.setenv("NOTES_KEY", "wrong-key")
    with pytest.raises(ConfigurationError, match=r"HTTP 401.*authorization") as refused:
        await ask(http)
    assert "wrong-key" not in str(refused.value)


async def test_a_server_that_does_not_come_up(ask):
    with pytest.raises(UnreachableError, match="did not come up"):
        await ask({"url": f"http://127.0.0.1:{free_port()}/mcp"})
    with pytest.raises(UnreachableError, match=r"(?s)did not come up.*no licence"):
        await ask({"command": sys.executable, "args": ["-c", "raise SystemExit('no licence')"]})


@pytest.mark.parametrize(
    ("server", "text"),
    [
        ("{", "cannot be read"),
        ("[]", "should look like"),
        ({}, 'either "command" or "url"'),
        ({"command": "x", "arg": []}, "has arg"),
        ({"command": "x", "args": "a b"}, 'a list for "args"'),
        ({"command": "x", "env": ["NOT_SET_ANYWHERE"]}, "needs the environment variable NOT_SET_ANYWHERE"),
        ({"url": "http://127.0.0.1", "authorization": "$NOT_SET_ANYWHERE"}, "NOT_SET_ANYWHERE"),
        ({"url": "http://127.0.0.1", "type": "sse"}, "old SSE transport"),
        ({"command": "no-such-program"}, "cannot be started with 'no-such-program'"),
    ],
)
async def test_a_bad_config_stops_the_run_with_the_cause(ask, server, text):
    with pytest.raises(ConfigurationError, match=text):
        await ask(server)


async def test_a_missing_config_or_sdk_is_an_error_and_not_an_agent_without_tools(ask, model_server, monkeypatch):
    with pytest.raises(ConfigurationError, match=r"nowhere\.json"):
        await play(AgentRolloutProcessor(), model_server, make_row(task="Go."), mcp_config_path="nowhere.json")
    monkeypatch.setitem(sys.modules, "mcp", None)
    with pytest.raises(ConfigurationError, match="pip install mcp"):
        await ask(STDIO)


async def test_a_result_of_over_a_mebibyte(ask, http, monkeypatch):
    monkeypatch.setenv("NOTES_KEY", "sesame-2")
    row = await ask(http, calls(("picture", {}), ("picture", {"padding": 1_500_000})), "Seen.")
    small, large = texts(row, "tool")
    assert (large, row.get_answer()) == (small, "Seen.")


async def test_a_server_without_initialize(ask):
    server = {"command": sys.executable, "args": [NOTES.replace("notes_mcp", "newest_only_mcp")]}
    if importlib.metadata.version("mcp").startswith("1."):
        with pytest.raises(ConfigurationError, match=r"newer protocol.*mcp>=2"):
            await ask(server)
    else:
        assert texts(await ask(server, calls(("total", {})), "Done."), "tool") == ["7"]


@pytest.mark.real
@pytest.mark.parametrize(("client", "server"), [(2, 2), (2, 1), (1, 2)])
def test_both_versions_of_the_sdk(client, server):
    pythons = {1: sys.executable, 2: side_python("mcp-2")}
    for major, python in pythons.items():
        version = subprocess.check_output(
            [python, "-c", "import importlib.metadata as m; print(m.version('mcp'))"], text=True
        )
        assert version.startswith(f"{major}.")
    command = [pythons[client], "-m", "pytest", __file__, "-q", "-p", "no:cacheprovider"]
    done = subprocess.run(
        command, env={**os.environ, "MCP_SERVER_PYTHON": pythons[server]}, capture_output=True, text=True, cwd=ROOT
    )
    assert done.returncode == 0, done.stdout
