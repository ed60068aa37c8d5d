"""Sandboxes under the processors and the code scorer."""

import shutil
import signal
import socket

import pytest

from eval_protocol import AgentRolloutProcessor, ExternalAgentProcessor, run_evaluation
from eval_protocol.exceptions import ConfigurationError
from eval_protocol.rollouts import OpenEnvRolloutProcessor
from eval_protocol.runner import Settings
from eval_protocol.sandboxes import Sandbox
from eval_protocol.scorers import code_tests
from tests.environments.support import make_row, play, play_all
from tests.sandboxes.conftest import doing
from tests.sandboxes.images import IMAGE, podman
from tests.scorers.rows import answered
from tests.support.evals import make_eval, question, run_one, stored_rows
from tests.support.side_envs import ROOT


def with_files(name, **files):
    row = question("Mend it.", row_id=name)
    row.input_metadata.dataset_info = {"files": files}
    return row


def results(row):
    return [message.text for message in row.messages if message.role == "tool"]


async def run_it(row, world):
    return (await world.exec("sh add.sh")).stdout


def test_a_model_mends_its_rows_files_and_tests_run_afterwards(sandbox, model_server):
    edit = {"path": "add.sh", "old": " - ", "new": " + "}
    model_server.script = doing(
        "sh add.sh; echo oh >&2; exit 3",
        [("edit_file", edit), ("read_file", {"path": "add.sh"}), ("edit_file", edit), ("read_file", {"path": "no"})],
        [("write_file", {"path": "new/b", "content": "c"}), ("bash", {"command": "cat new/b"}), ("bash", {})],
    )
    rows = [with_files(str(n), **{"add.sh": f"expr {n} - 1"}) for n in (2, 5)]
    processor = AgentRolloutProcessor(sandbox=sandbox(), final_state=run_it)

    result = run_one(lambda row: int(row.get_final_state()), rows, model_server, rollout_processor=processor)

    first, second = stored_rows(result)
    assert (first.get_score(), second.get_score()) == (3, 6)
    assert results(first)[:-1] == [
        "1\noh\n[Exit status 3]",
        "Edited add.sh",
        "expr 2 + 1",
        "Error: The text occurs 0 times in add.sh, and must occur once",
        "Error: There is no file no",
        "Wrote new/b",
        "c",
    ]
    assert "Wrong arguments" in results(first)[-1]


async def test_a_long_file_is_read_in_parts(model_server):
    model_server.script = doing("seq 400 >a", *([("read_file", {"path": "a", "start_line": n})] for n in (1, 284)))
    row = await play(AgentRolloutProcessor(sandbox=Sandbox(output_kb=1)), model_server, make_row(task="Go"), steps=9)
    assert results(row)[1].endswith("\n283\n[More follows from start_line=284]")
    assert results(row)[2].split() == [str(n) for n in range(284, 401)]


async def test_running_out_of_time_is_the_models_result(model_server):
    model_server.script = doing(*["sleep 9"] * 3)
    processor = AgentRolloutProcessor(sandbox=Sandbox(timeout=0.05, total_timeout=0.09), tool_timeout_s=0.04)
    row = await play(processor, model_server, make_row(task="Go"), steps=9)
    assert (results(row)[0], row.get_steps(), row.is_truncated()) == ("[Stopped after 0.05 s]", 2, True)


def test_a_sandbox_that_dies_is_retried_and_then_unscored(model_server):
    worlds = []

    class Noted(Sandbox):
        async def for_row(self, row):
            worlds.append(await super().for_row(row))
            return worlds[-1]

    def script(request):
        signal.pidfd_send_signal(worlds[-1]._running._first, signal.SIGKILL)
        return doing("sleep 9")(request)

    model_server.script = script
    result = run_one(
        lambda row: 1, [question("Go")], model_server, rollout_processor=AgentRolloutProcessor(sandbox=Noted())
    )
    (row,) = stored_rows(result)
    assert (row.get_score(), len(worlds), "died" in row.get_unscored_cause()) == (None, 3, True)


def test_a_run_is_not_resumed_in_another_sandbox(model_server):
    def run(memory_mb, resume):
        processor = AgentRolloutProcessor(sandbox=Sandbox(memory_mb=memory_mb))
        evaluation = make_eval(lambda row: 1, [question("Go")], model_server, rollout_processor=processor)
        return run_evaluation(evaluation, settings=Settings.from_env(resume=resume))

    run(100, resume=False), run(100, resume=True)
    assert len(model_server.requests) == 1
    with pytest.raises(ConfigurationError, match=r"sandbox\.memory_mb"):
        run(200, resume=True)


ASK = r"""
address=${OPENAI_BASE_URL#http://} body="{\"model\":\"m\",\"messages\":[{\"role\":\"user\",\"content\":\"$(cat)\"}]}"
exec 3<>/dev/tcp/127.0.0.1/$(echo "$address" | cut -d/ -f1 | cut -d: -f2)
printf 'POST /%s/chat/completions HTTP/1.0\r\nAuthorization: Bearer %s\r\nContent-Length: %s\r\n\r\n%s' \
  "${address#*/}" "$OPENAI_API_KEY" "${#body}" "$body" >&3
grep -o '"content": *"[0-9]*' <&3 | tr -dc 0-9 | tee answer
true 2>/dev/null </dev/tcp/127.0.0.1/$OUTSIDE && echo " and the server outside"
exit 0
"""


def test_an_outside_agent_reaches_its_endpoint_and_not_a_server_outside(sandbox, model_server):
    with socket.create_server(("127.0.0.1", 0)) as outside:
        processor = ExternalAgentProcessor(
            command=["bash", "-c", ASK],
            env={"OUTSIDE": outside.getsockname()[1]},
            sandbox=sandbox(),
            final_state=lambda row, world: world.read("answer"),
        )
        result = run_one(lambda row: 1, [question("2+3"), question("4+4")], model_server, rollout_processor=processor)
    found = [(row.get_answer(), row.get_final_state(), len(row.get_calls())) for row in stored_rows(result)]
    assert found == [("5", "5", 1), ("8", "8", 1)]


@pytest.mark.real
def test_an_outside_agent_is_stopped_at_the_sandboxs_time_and_still_verified(sandbox, model_server):
    processor = ExternalAgentProcessor(
        command=["bash", "-c", ASK.replace("exit 0", "sleep 30; rm answer")],
        sandbox=sandbox(total_timeout=2),
        final_state=lambda row, world: world.read("answer"),
    )
    (row,) = stored_rows(run_one(lambda row: 1, [question("2+3")], model_server, rollout_processor=processor))
    assert (row.is_truncated(), row.get_final_state()) == (True, "5")


async def test_an_agent_that_is_not_in_the_sandbox_stops_the_run(model_server):
    with pytest.raises(ConfigurationError, match="'/opt/agent' is not in the sandbox"):
        await play(ExternalAgentProcessor(command=["/opt/agent"], sandbox=Sandbox()), model_server, make_row(task="Go"))
    with pytest.raises(ConfigurationError, match="sandbox= is for command="):
        ExternalAgentProcessor(lambda row, endpoint: "", sandbox=Sandbox())


@pytest.mark.real
async def test_scored_code_has_its_rows_files_and_not_ours(sandbox, tmp_path):
    (tmp_path / "mine").write_text("5")
    tests, hidden = "assert int(read()) == 5", sandbox()
    mine, its_own = (f"read = open({str(path)!r}).read" for path in (tmp_path / "mine", "given"))

    assert (await code_tests(answered(mine), tests)).score == 1
    assert "FileNotFoundError" in (await code_tests(answered(mine), tests, sandbox=hidden)).reason
    assert (await code_tests(answered(its_own, files={"given": "5"}), tests, sandbox=hidden)).score == 1
    slow = await code_tests(answered("while 1: pass"), [{"input": "", "output": ""}], sandbox=hidden, timeout=0.2)
    assert slow.reason == "The code took longer than 0.2 s, in test 1"


@pytest.mark.real
async def test_an_openenv_image_runs_on_a_real_container(containers, model_server, tmp_path):
    for package in ("uvicorn", "websockets", "click", "h11"):
        shutil.copytree(__import__(package).__path__[0], tmp_path / package)
    shutil.copy(ROOT / "tests/environments/servers/task_server.py", tmp_path)
    command = "python3 -m uvicorn task_server:app --host 0.0.0.0 --port 8000 --ws websockets-sansio"
    (tmp_path / "Dockerfile").write_text(f"FROM {IMAGE}\nCOPY . /app\nWORKDIR /app\nCMD exec {command}\n")
    podman("build", "--tag", "localhost/game", tmp_path)
    processor = OpenEnvRolloutProcessor(docker_image="localhost/game", tasks=["a", "b"], task_var="TASK")

    rows = await play_all(processor, model_server, [make_row("0"), make_row("1")])

    assert ["task: a" in rows[0].messages[-2].text, "task: b" in rows[1].messages[-2].text] == [True, True]
