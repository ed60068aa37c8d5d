"""Evals on the Echo that `openenv init` writes, by URL and by Hub id, on every generation of OpenEnv."""

import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from eval_protocol import OpenEnvRolloutProcessor, evaluation_test, run_evaluation
from tests.support.openenv_server import UNTRACED, serve_command
from tests.support.side_envs import ROOT, side_python

pytestmark = pytest.mark.real
GENERATIONS = ["openenv", "openenv-core-0.3", "openenv-core-0.1"]


@evaluation_test(
    input_dataset=[Path(__file__).parent / "data/echo.jsonl"],
    rollout_processor=OpenEnvRolloutProcessor(env_base_url="http://127.0.0.1:8000"),
    steps=2,
    num_runs=2,
    passed_threshold=1,
)
def echoes(row):
    """The row's own text comes back, and is paid by its length at each of two steps."""
    wanted = row.get_first_user_message().text.removeprefix("Repeat: ")
    extra = row.execution_metadata.extra
    return (
        extra["last_observation"]["echoed_message"] == wanted
        and extra["step_rewards"] == [pytest.approx(len(wanted) / 10)] * 2
    )


echoes.__test__ = False


def repeat(request):
    return next(message["content"] for message in request["messages"] if message["role"] == "user").removeprefix(
        "Repeat: "
    )


@pytest.fixture(scope="module", params=GENERATIONS)
def echo(request, tmp_path_factory):
    python = sys.executable if request.param == "openenv" else side_python(request.param)
    folder = tmp_path_factory.mktemp("echo")
    # With uv on PATH, it would ask a package index for a lock file.
    init = [Path(python).with_name("openenv"), "init", "echo_env", "--output-dir", folder]
    subprocess.run(init, env={**os.environ, **UNTRACED, "PATH": ""}, check=True, capture_output=True)
    command = [python, "-m", "uvicorn", "echo_env.server.app:app", "--host", "127.0.0.1", "--port", "{port}"]
    with serve_command(command, PYTHONPATH=os.pathsep.join([str(folder), str(folder / "echo_env")])) as url:
        yield SimpleNamespace(url=url, python=python, folder=folder, generation=request.param)


def check(processor, model_server):
    model_server.script = repeat
    (result,) = run_evaluation(echoes, rollout_processor=processor, completion_params=[model_server.params()])
    assert (result.passed, result.summary.scored, result.summary.score) == (True, 6, 1)


def test_echo_by_base_url(echo, model_server, recwarn):
    check(OpenEnvRolloutProcessor(env_base_url=echo.url), model_server)
    # Only the oldest generation has no way to pass a seed.
    assert sum("ignores the seed" in str(warning.message) for warning in recwarn) == (
        echo.generation == "openenv-core-0.1"
    )


@pytest.mark.filterwarnings("ignore:The environment ignores the seed")
def test_echo_by_hub_id(echo, model_server, monkeypatch):
    monkeypatch.setenv("EP_HUB_SPACE_URL", echo.url)
    check(OpenEnvRolloutProcessor(hub_repo_id="openenv/echo_env"), model_server)


def test_echo_through_that_generations_own_clients(echo, model_server):
    model_server.script = repeat
    script = [echo.python, ROOT / "tests/environments/servers/typed_clients.py", echo.url, model_server.url]
    done = subprocess.run(
        script, env={**os.environ, "PYTHONPATH": str(echo.folder)}, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    played = json.loads(done.stdout)
    assert len(played) >= 3
    assert played == {way: [["a", "a"], ["bb", "bb"], ["ccc", "ccc"]] for way in played}
