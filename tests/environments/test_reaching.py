"""Getting to an environment's server: one that sleeps, one behind NO_PROXY, and a command written on Windows."""

import pytest
from fastapi import FastAPI, Response

from eval_protocol.environments import _program
from eval_protocol.environments._openenv import _server
from eval_protocol.exceptions import UnreachableError
from eval_protocol.rollouts import OpenEnvRolloutProcessor
from tests.environments.support import make_row, play_all, steps
from tests.support.openenv_server import serve

pytestmark = pytest.mark.filterwarnings("ignore:The environment ignores the seed")


@pytest.fixture
def space(monkeypatch):
    """It answers 503 to as many requests as `asleep` says."""
    app, state = FastAPI(), {"asleep": 0}
    app.get("/health")(lambda: {"status": "healthy"})
    app.post("/reset")(lambda: {"observation": {"text": "Go."}})
    app.post("/step")(lambda: {"observation": {}, "reward": 1, "done": True})

    @app.middleware("http")
    async def sleeping(request, answer):
        state["asleep"] -= 1
        return Response("Starting", 503) if state["asleep"] >= 0 else await answer(request)

    monkeypatch.setattr(_server, "_WAKING_POLL_SECONDS", 0.002)
    with serve(app) as url:
        monkeypatch.setenv("EP_HUB_SPACE_URL", url)
        yield state


async def test_a_sleeping_space_is_waited_for_and_uses_no_try(space, model_server):
    space["asleep"] = 10
    rows = await play_all(OpenEnvRolloutProcessor(hub_repo_id="a/b"), model_server, [make_row(n) for n in "123"])
    assert [len(steps(row)) for row in rows] == [1, 1, 1]


async def test_a_space_that_never_wakes_names_the_setting(space, model_server):
    space["asleep"] = 10**6
    processor = OpenEnvRolloutProcessor(hub_repo_id="a/b", startup_timeout_s=0.05)
    with pytest.raises(UnreachableError, match=r"did not wake in 0\.05 s.*startup_timeout_s"):
        await play_all(processor, model_server, [make_row()])


@pytest.mark.parametrize(("host", "proxied"), [("10.1.2.3", False), ("11.1.2.3", True), ("[fd00::1]", False)])
async def test_no_proxy_ranges(monkeypatch, host, proxied):
    monkeypatch.setenv("no_proxy", "example.test, 10.0.0.0/8,fd00::/8")
    async with _server.Server(f"http://{host}:8000", None, None).http() as unused:
        assert unused.trust_env is proxied


@pytest.mark.parametrize(
    ("platform", "command", "words"),
    [
        (
            "win32",
            r"C:\Users\O" "'" r'Neil\python.exe "D:\my env\app.py" #1',
            [r"C:\Users\O'Neil\python.exe", r"D:\my env\app.py", "#1"],
        ),
        ("linux", r"python my\ env/app.py 'a b' #1", ["python", "my env/app.py", "a b", "#1"]),
    ],
)
def test_a_command_is_split_as_its_system_would(monkeypatch, platform, command, words):
    monkeypatch.setattr(_program, "platform", platform)
    assert _program.split_command(command) == words
