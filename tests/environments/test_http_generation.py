"""The generation whose clients all share one environment. The real one is in tests/pytest/test_openenv_echo.py."""

import httpx
import pytest
from fastapi import FastAPI, HTTPException

from eval_protocol.exceptions import UnavailableError
from eval_protocol.rollouts import OpenEnvRolloutProcessor
from tests.environments.support import make_row, play, play_all, replies, steps, texts
from tests.support.openenv_server import serve

pytestmark = pytest.mark.filterwarnings("ignore:The environment ignores the seed")


@pytest.fixture(scope="module")
def shared():
    app, state = FastAPI(), {"episode_id": 0}
    app.get("/health")(lambda: {"status": "healthy"})
    app.get("/state")(lambda: state)

    @app.post("/reset")
    def reset():
        state.update(episode_id=state["episode_id"] + 1, step_count=0)
        return {"observation": {"count": 0}, "reward": 0, "done": False}

    @app.post("/step")
    def step(body: dict):
        if "message" not in body["action"]:
            raise HTTPException(body["action"]["status"], "no")
        state["step_count"] += 1
        return {"observation": {"count": state["step_count"]}, "reward": True, "done": False}

    with serve(app) as url:
        yield url


class HTTPEnvClient:
    def __init__(self, base_url, request_timeout_s=15.0, default_headers=None):
        assert (request_timeout_s, default_headers) == (20, {"X-Team": "a"})
        self._base = base_url

    def reset(self):
        return httpx.post(f"{self._base}/reset", verify=False).json()

    def step(self, action):
        return httpx.post(f"{self._base}/step", json={"action": {"message": action.message}}, verify=False).json()


@pytest.mark.parametrize("client", [None, HTTPEnvClient])
async def test_episodes_take_turns(shared, model_server, client):
    processor = OpenEnvRolloutProcessor(
        env_base_url=shared, env_client_cls=client, request_timeout_s=20, default_headers={"X-Team": "a"}
    )
    with pytest.warns(UserWarning, match="ignores the seed: its reset takes none"):
        rows = await play_all(processor, model_server, [make_row(str(i)) for i in range(5)])
    assert [[step["observation"]["count"] for step in steps(row)] for row in rows] == [[1, 2, 3]] * 5


async def test_a_reset_by_another_process_is_noticed(shared, model_server):
    model_server.script = lambda request: str(httpx.post(f"{shared}/reset").status_code)
    with pytest.raises(UnavailableError, match="Another process reset"):
        await play(OpenEnvRolloutProcessor(env_base_url=shared), model_server)


async def test_a_422_is_feedback_and_a_bare_500_is_a_failure(shared, model_server):
    model_server.script = replies('{"status": 422}', "hello")
    row = await play(OpenEnvRolloutProcessor(env_base_url=shared), model_server)
    assert texts(row, "user")[1].startswith("The action was refused")

    model_server.script = replies('{"status": 500}')
    with pytest.raises(UnavailableError, match=r"HTTP 500.*action_parser"):
        await play(OpenEnvRolloutProcessor(env_base_url=shared), model_server)
