import asyncio
import contextlib
import gc
import json
import sqlite3
import sys
import tempfile
import threading
import weakref
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from aiohttp import web

from eval_protocol import ExternalAgentProcessor
from eval_protocol.dataset_logger import DatasetLogger
from eval_protocol.exceptions import ConfigurationError
from eval_protocol.runner import Settings
from tests.agents.client import achat, chat, one_call, play, said, user
from tests.support.evals import question, sums
from tests.support.loopback import free_port
from tests.support.model_server import ModelServer

ASK = """
import json, os, socket, sys
def ask(text):
    _, _, address, path = os.environ["OPENAI_BASE_URL"].split("/", 3)
    body = json.dumps({"messages": [{"role": "user", "content": text}]})
    head = f"POST /{path}/chat/completions HTTP/1.0\\r\\nx-api-key: {os.environ['OPENAI_API_KEY']}\\r\\n"
    connection = socket.create_connection(tuple(address.split(":")))
    connection.sendall(f"{head}content-length: {len(body)}\\r\\n\\r\\n{body}".encode())
    return json.loads(connection.makefile().read().partition("\\n\\n")[2])["choices"][0]["message"]["content"]
"""
# Its tool leaves for a session of its own, and loses its parent.
LEAVES_A_PROCESS = """
import subprocess
subprocess.run("sleep 600 & echo pid $!", shell=True, start_new_session=True)
"""


def python(code):
    return [sys.executable, "-S", "-c", ASK + code]


def is_gone(text):
    return not psutil.pid_exists(int(text.partition("pid ")[2].split()[0]))


@pytest.mark.parametrize(
    ("returned", "answers"),
    [(None, ["5"]), (" 5\n", ["5"]), ("It is 5.", ["5", "It is 5."]), ({"sum": 5}, ["5", '{"sum":5}'])],
)
def test_the_answer_is_what_the_agent_returns(model_server, returned, answers):
    (row,) = play(lambda row, endpoint: one_call(row, endpoint) and returned, model_server)

    assert [message.text for message in row.get_assistant_messages()] == answers
    assert row.get_answer() == answers[-1]


def test_an_async_agent_may_use_a_blocking_client(model_server):
    async def agent(row, endpoint):
        return one_call(row, endpoint)

    assert [row.get_answer() for row in play(agent, model_server, sums(3))] == ["1", "2", "3"]


def test_an_answer_in_the_dataset_is_not_shown_to_the_agent(model_server):
    def agent(row, endpoint):
        one_call(row, endpoint)
        return str(said(row))

    (row,) = play(agent, model_server, [question("1+1", answer="two")])

    assert row.get_answer() == "[('user', '1+1')]"


def test_an_agent_that_never_calls_is_not_scored_as_the_model(model_server):
    (row,) = play(lambda row, endpoint: "5", model_server)
    (unlabelled,) = play(lambda row, endpoint: "5", None)

    assert "never called its endpoint" in row.get_unscored_cause()
    assert (unlabelled.get_score(), unlabelled.get_answer()) == (1, "5")


@pytest.mark.parametrize("error", [KeyError("oops"), SystemExit("oops")])
@pytest.mark.parametrize("is_async", [False, True])
def test_a_crash_keeps_its_calls(model_server, error, is_async):
    def blocking(row, endpoint):
        one_call(row, endpoint)
        raise error

    async def awaiting(row, endpoint):
        blocking(row, endpoint)

    (row,) = play(awaiting if is_async else blocking, model_server)

    assert ("oops" in row.get_unscored_cause(), len(row.get_calls()), row.get_answer()) == (True, 1, "5")


def test_calls_are_logged_as_they_happen(model_server):
    class Watching(DatasetLogger):
        def __init__(self):
            self.seen = []

        def log(self, row):
            self.seen.append((len(row.get_calls()), len(row.messages), row.rollout_status.is_running()))

        def read(self, rollout_id=None):
            return []

    def agent(row, endpoint):
        first = chat(endpoint, [user("1+1")])
        chat(endpoint, [user("aside")])
        chat(endpoint, [user("1+1"), first, user("2+2")])

    play(agent, model_server, logger=(logger := Watching()))

    assert [(calls, messages) for calls, messages, running in logger.seen if running and calls] == [
        (1, 2),
        (2, 2),
        (3, 4),
    ]


@pytest.mark.parametrize("is_async", [False, True])
def test_each_episode_has_its_own_world_on_one_thread(model_server, is_async):
    def blocking(row, endpoint):
        endpoint.world.execute(f"PRAGMA user_version = {one_call(row, endpoint)}")

    async def awaiting(row, endpoint):
        blocking(row, endpoint)

    options = {
        "world": lambda row: contextlib.closing(sqlite3.connect(":memory:")),
        "final_state": lambda row, database: database.execute("PRAGMA user_version").fetchone(),
    }
    rows = play(awaiting if is_async else blocking, model_server, sums(3), options=options)

    assert [row.get_final_state() for row in rows] == [[1], [2], [3]]


def test_a_command_gets_the_prompt_and_no_real_key(model_server, monkeypatch):
    for name, value in {"GEMINI_API_KEY": "real-1", "MY_GATEWAY": "real-key-2", "SEARCH_API_KEY": "a tool's"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("EP_INPUT_PARAMS_JSON", '{"api_key": "real-key-2"}')
    monkeypatch.setenv("EP_LLM_BASE_URL", "http://me:real-3@127.0.0.1:1/v1")
    code = "open('out', 'w').write(json.dumps(dict(os.environ))); print('Sum:', ask(sys.stdin.read()))"
    processor = ExternalAgentProcessor(
        command=python(code),
        env={"MODE": "quick"},
        world=lambda row: tempfile.TemporaryDirectory(),
        final_state=lambda row, folder: json.loads(Path(folder, "out").read_text()),
    )

    (row,) = play(processor, model_server, completion_params=[model_server.params(api_key="real-key-2")])

    env = row.get_final_state()
    assert (row.get_answer(), env["MODE"], env["SEARCH_API_KEY"]) == ("Sum: 5", "quick", "a tool's")
    assert env["ANTHROPIC_BASE_URL"] + "/v1" == env["OPENAI_BASE_URL"]
    assert not {"GEMINI_API_KEY", "MY_GATEWAY", "EP_INPUT_PARAMS_JSON", "EP_LLM_BASE_URL"} & env.keys()


def test_a_key_that_a_command_is_given_stays_out_of_its_stored_output(model_server):
    command = python("sys.exit('refused: ' + os.environ['SEARCH_API_KEY'])")

    (row,) = play(ExternalAgentProcessor(command=command, env={"SEARCH_API_KEY": "from-a-vault"}), model_server)

    assert row.get_unscored_cause().endswith("refused: [redacted]")
    assert "from-a-vault" not in row.to_json()


def test_a_command_that_crashes_is_reported_and_leaves_nothing(model_server):
    command = python(f"print('x' * 10**6, flush=True){LEAVES_A_PROCESS}sys.exit('out of cheese')")

    (row,) = play(ExternalAgentProcessor(command=command), model_server)

    cause = row.get_unscored_cause()
    assert cause.startswith("The agent exited with status 1.")
    assert "out of cheese" in cause
    assert is_gone(cause)


def test_a_command_that_a_limit_ends_leaves_nothing(model_server):
    (row,) = play(
        ExternalAgentProcessor(command=python(f"{LEAVES_A_PROCESS}while True: ask('1')")), model_server, steps=1
    )

    assert row.rollout_status.get_termination_reason() == "max_steps"
    assert is_gone(row.execution_metadata.extra["agent_output"])


@pytest.mark.real
@pytest.mark.parametrize("limit", ["idle_timeout_s", "max_episode_seconds"])
def test_a_command_that_hangs_is_reported_with_its_output(model_server, limit):
    processor = ExternalAgentProcessor(command=["sh", "-c", "echo pid $$; exec sleep 600"], **{limit: 2})

    (row,) = play(processor, model_server)

    assert limit in row.get_unscored_cause()
    assert is_gone(row.get_unscored_cause())


@pytest.mark.real
def test_running_out_of_time_after_a_reply_is_a_result(model_server):
    stopped = threading.Event()

    async def agent(row, endpoint):
        await achat(endpoint, [user("1+1")])
        try:
            await asyncio.Event().wait()
        finally:
            stopped.set()

    (row,) = play(agent, model_server, options={"max_episode_seconds": 1})

    assert (row.rollout_status.get_termination_reason(), row.get_answer(), stopped.is_set()) == (
        "time_limit",
        "2",
        True,
    )


def test_a_service_is_posted_the_task(model_server):
    async def service(task):
        endpoint = SimpleNamespace(base_url=task["model_base_url"], api_key=task["api_key"])
        reply = await achat(endpoint, task["messages"])
        return (
            web.Response(status=500, text="it broke") if reply["content"] == "2" else {"answer": f"{reply['content']}!"}
        )

    port = free_port()
    with ModelServer(service) as agent:
        processor = ExternalAgentProcessor(
            url=f"{agent.url}/chat/completions", listen=f"127.0.0.1:{port}", public_url=f"http://localhost:{port}"
        )
        params = model_server.params(api_key="the-real-key", temperature=0)
        first, second = play(processor, model_server, sums(2), completion_params=[params])

    assert (first.get_answer(), "it broke" in second.get_unscored_cause()) == ("1!", True)
    assert agent.requests[0]["completion_params"] == {"model": "openai/scripted", "temperature": 0}
    assert agent.requests[0]["model_base_url"].startswith(f"http://localhost:{port}/")
    assert {task["metadata"]["row_id"] for task in agent.requests} == {"q0", "q1"}


def test_a_rescore_keeps_the_calls_and_the_final_state(model_server):
    options = {"final_state": lambda row, world: row.get_answer()}
    (first,) = play(one_call, model_server, options=options)

    settings = Settings(rescore=first.execution_metadata.experiment_id)
    (again,) = play(one_call, model_server, options=options, settings=settings)

    assert again.execution_metadata.experiment_id != first.execution_metadata.experiment_id
    assert (again.get_calls(), again.get_final_state(), len(model_server.requests)) == (first.get_calls(), "5", 1)


def test_an_agent_cannot_spend_past_the_budget(model_server):
    def agent(row, endpoint):
        for _ in range(10):
            with contextlib.suppress(RuntimeError):
                one_call(row, endpoint)

    params = model_server.params(input_cost_per_token=0, output_cost_per_token=0.5)
    (row,) = play(agent, model_server, completion_params=[params], settings=Settings(max_cost=2))

    assert (row.get_outcome(), len(model_server.requests)) == ("aborted", 2)


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ({}, "exactly one"),
        ({"function": one_call, "url": "http://localhost:1"}, "exactly one"),
        ({"function": lambda row: 1}, r"\(row, endpoint\)"),
        ({"function": ["python", "agent.py"]}, "command="),
        ({"command": "python agent.py"}, r"\['python', 'agent.py'\]"),
        ({"url": "localhost:8000"}, "not a URL"),
        ({"url": "http://agent.invalid/run"}, "listen="),
        ({"function": one_call, "listen": "0.0.0.0:8100"}, "public_url"),
        ({"function": one_call, "listen": "host:port"}, "Give a host"),
        ({"function": one_call, "world": {}}, "function of the row"),
        ({"function": one_call, "user": "rude"}, "SimulatedUser"),
        ({"function": one_call, "max_episode_seconds": 0}, "positive"),
    ],
)
def test_bad_arguments_are_refused(arguments, advice):
    with pytest.raises(ConfigurationError, match=advice):
        ExternalAgentProcessor(**arguments)


def test_a_missing_command_stops_the_run(model_server):
    with pytest.raises(ConfigurationError, match="'no-such-agent' was not found"):
        play(ExternalAgentProcessor(command=["no-such-agent"]), model_server)


def test_nothing_of_an_episode_outlives_it(model_server):
    sessions, alive = [], []

    class Watching(ExternalAgentProcessor):
        async def _open_place(self, row, door, world, closing):
            sessions.append(weakref.ref(door.session))
            return await super()._open_place(row, door, world, closing)

        async def acleanup(self):
            gc.collect()
            alive.extend(session() is not None for session in sessions)
            await super().acleanup()

    play(Watching(one_call), model_server, sums(5), max_concurrent_rollouts=1)

    assert alive[:-1] == [False] * 4
