"""Servers that the processor starts. Docker and the Hub are followed up to their boundary."""

import asyncio
import json
import os
import shlex
import subprocess
import sys

import psutil
import pytest

from eval_protocol.environments._openenv._launch import CommandServer
from eval_protocol.environments._openenv._server import space_url
from eval_protocol.exceptions import ConfigurationError
from eval_protocol.rollouts import OpenEnvRolloutProcessor
from tests.environments.support import make_config, make_row, play, play_all, until
from tests.support.loopback import free_port
from tests.support.side_envs import ROOT

SERVER = ROOT / "tests/environments/servers/task_server.py"
COMMAND = [sys.executable, SERVER, "{port}"]


@pytest.fixture(autouse=True)
def _untraced_servers(monkeypatch):
    monkeypatch.delenv("COVERAGE_PROCESS_CONFIG", raising=False)


def seen(row):
    return row.execution_metadata.extra["first_observation"]


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize(
    "source",
    [{"env_command": shlex.join([sys.executable, str(SERVER)])}, {"env_app": SERVER}, {"env_app": "task_server:app"}],
    ids=["command", "file", "module"],
)
async def test_one_server_serves_an_experiment_and_is_then_stopped(model_server, source, monkeypatch):
    monkeypatch.chdir(SERVER.parent)
    rows = await play_all(OpenEnvRolloutProcessor(**source, env_vars={"TASK": 7}), model_server, [make_row()] * 4)

    (pid,) = {seen(row)["pid"] for row in rows}
    assert (seen(rows[0])["task"], is_running(pid)) == ("7", False)


async def test_the_task_follows_the_row_and_a_fixed_port_is_shared_in_turn(model_server, docker):
    rows = [make_row("3"), make_row("0"), make_row("1"), make_row("x")]
    rows[3].input_metadata.dataset_info["task"] = "a"
    processor = OpenEnvRolloutProcessor(docker_image="game", tasks=["a", "b"], task_var="TASK", docker_port=free_port())
    rows = await play_all(processor, model_server, rows)

    assert [(seen(row)["task"], row.execution_metadata.extra["task"]) for row in rows] == [
        (task, task) for task in "baba"
    ]
    assert [words[0] for words in docker()] == ["ps", "images", "run", "rm", "run", "rm"]


@pytest.mark.filterwarnings("ignore:The environment ignores the seed")
async def test_a_server_that_dies_is_started_again(model_server):
    said = iter(["die", *["hi"] * 9])
    model_server.script = lambda request: next(said)
    row = await play(OpenEnvRolloutProcessor(env_command=COMMAND), model_server, tries=200)
    assert f"pid: {seen(row)['pid']}" != model_server.requests[0]["messages"][-1]["content"]


@pytest.mark.parametrize(
    ("source", "text"),
    [
        ({"env_command": [sys.executable, "-c", "import no_such_game"]}, r"(?s)exited with status 1.*No module named"),
        ({"env_command": ["sleep", "600"], "startup_timeout_s": 0.1}, "did not answer.*startup_timeout_s"),
        ({"env_command": "no-such-program"}, "Cannot start the environment with 'no-such-program'"),
        ({"env_app": "nowhere.py:app"}, r"nowhere\.py, which does not exist"),
    ],
)
async def test_a_server_that_cannot_start_stops_the_run_with_the_cause(model_server, source, text):
    before = set(psutil.Process().children())
    with pytest.raises(ConfigurationError, match=text):
        await play_all(OpenEnvRolloutProcessor(**source), model_server, [make_row()] * 3)
    assert set(psutil.Process().children()) <= before


async def test_cancelling_during_the_start_leaves_nothing_running(model_server):
    before = set(psutil.Process().children())
    episode = asyncio.create_task(play(OpenEnvRolloutProcessor(env_command=["sleep", "600"]), model_server))
    await until(lambda: set(psutil.Process().children()) - before)
    episode.cancel()
    await asyncio.wait([episode])
    assert set(psutil.Process().children()) <= before


def test_by_hand_the_server_lasts_across_loops_until_cleanup(model_server):
    async def by_hand():
        return seen(await processor([make_row()], make_config(model_server.params()))[0])["pid"]

    processor = OpenEnvRolloutProcessor(env_command=COMMAND)
    (pid,) = {asyncio.run(by_hand()) for _ in range(2)}
    processor.cleanup()
    assert not is_running(pid)


async def test_a_killed_run_leaves_no_server_behind():
    script = (
        "from eval_protocol.environments._openenv._launch import CommandServer\n"
        "server = CommandServer(['sleep', '600'], {}); server.start(); print(server._process.pid, flush=True); input()"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as run:
        pid = int(run.stdout.readline())
        assert is_running(pid)
        run.kill()
    await until(lambda: not is_running(pid))


@pytest.fixture
def docker(tmp_path, monkeypatch):
    """A `docker` that records its arguments, and runs the task server on the published port."""
    log, program = tmp_path / "calls.jsonl", tmp_path / "docker"
    program.write_text(
        f"#!{sys.executable}\nimport json, os, sys\n"
        f"print(json.dumps(sys.argv[1:]), file=open({str(log)!r}, 'a'), flush=True)\n"
        "if sys.argv[1] == 'run':\n"
        "    port = sys.argv[sys.argv.index('--publish') + 1].split(':')[1]\n"
        f"    os.execv(sys.executable, [sys.executable, {str(SERVER)!r}, port])\n"
    )
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    return lambda: [json.loads(line) for line in log.read_text().splitlines()]


async def test_a_container_is_published_on_loopback_and_removed(model_server, docker):
    processor = OpenEnvRolloutProcessor(hub_repo_id="Some_One/echo.env", env_vars={"API_KEY": "sesame-3"})
    assert seen(await play(processor, model_server))["key"] == "sesame-3"

    *_, run, remove = docker()
    assert run[run.index("--publish") + 1].startswith("127.0.0.1:")
    assert run[-3:] == ["--env", "API_KEY", "registry.hf.space/some-one-echo-env:latest"]
    assert remove == ["rm", "--force", "--volumes", run[run.index("--name") + 1]]


async def test_without_docker_the_error_says_so(model_server, monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(ConfigurationError, match="needs Docker"):
        await play(OpenEnvRolloutProcessor(docker_image="game"), model_server)


async def test_a_provider_runs_each_tasks_container(model_server):
    class Provider:
        def start_container(self, image, env_vars):
            self.server = CommandServer(COMMAND, env_vars | {"API_KEY": image})
            self.server.start()
            return self.server.url

        def wait_for_ready(self, base_url, timeout_s):
            assert (base_url, timeout_s) == (self.server.url, 300)

        def stop_container(self):
            self.server.stop()

    processor = OpenEnvRolloutProcessor(docker_image="game", provider=Provider(), tasks=["a", "b"], task_var="TASK")
    rows = await play_all(processor, model_server, [make_row("0"), make_row("1")])
    assert [(seen(row)["task"], seen(row)["key"], is_running(seen(row)["pid"])) for row in rows] == [
        ("a", "game", False),
        ("b", "game", False),
    ]


def test_a_space_id_maps_to_its_subdomain(monkeypatch):
    monkeypatch.delenv("EP_HUB_SPACE_URL", raising=False)
    assert space_url("Some_One/echo.env") == "https://some-one-echo-env.hf.space"
    monkeypatch.setenv("EP_HUB_SPACE_URL", "http://127.0.0.1:9/{subdomain}")
    assert space_url("a/b") == "http://127.0.0.1:9/a-b"
