import json
import os
import pickle
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from click.testing import CliRunner

from eval_protocol import AgentRolloutProcessor, ExternalAgentProcessor
from eval_protocol.cli import main
from eval_protocol.exceptions import ConfigurationError, DatasetError
from eval_protocol.sandboxes import HarborTasks, Sandbox
from eval_protocol.sandboxes._harbor._task import read_task
from tests.sandboxes.conftest import doing
from tests.sandboxes.images import IMAGE
from tests.support.evals import run_one, stored_rows
from tests.support.loopback import loopback_only
from tests.support.side_envs import ROOT, side_python

EXAMPLE = ROOT / "examples/harbor/tasks/count-errors"
PODMAN = Sandbox(backend="podman")
OFFLINE = '[environment]\nnetwork_mode = "no-network"\n'
SOLVE = "echo 2 >errors.txt"
REWARD = "/logs/verifier/reward.txt"


def task(parent, name="task", **changes):
    """The example, with some files replaced. None removes one."""
    folder = shutil.copytree(EXAMPLE, parent / name)
    paths = {"toml": "task.toml", "test": "tests/test.sh", "solve": "solution/solve.sh"}
    for key, text in changes.items():
        path = folder / paths.get(key, key)
        path.unlink() if text is None else path.write_text(f"#!/bin/bash\n{text}" if path.suffix == ".sh" else text)
    return folder


def played(tasks, model_server, processor=None):
    processor = processor or AgentRolloutProcessor(sandbox=tasks, final_state=tasks.verify)
    return stored_rows(run_one(lambda row: tasks.score(row), tasks.rows(), model_server, rollout_processor=processor))


def by_instruction(request):
    return doing(request["messages"][0]["content"])(request)


def attempts(folder, commands, **changes):
    """A task for each command, which the model is told to run."""
    for name, command in commands.items():
        task(folder, name, **{"instruction.md": command}, **changes)
    return HarborTasks(folder, PODMAN)


def test_a_row_has_the_instruction_alone_and_changes_with_its_task(tmp_path):
    folder = task(tmp_path, **{"instruction.md": "<!-- a canary -->\n# CANARY 7\n\nDo it.\n"})
    (before,) = HarborTasks(tmp_path, PODMAN).rows()
    assert (before.input_metadata.row_id, [message.text for message in before.messages]) == ("task", ["Do it.\n"])
    (folder / "tests/test.sh").write_text("true")
    assert HarborTasks(folder, PODMAN).rows()[0].input_metadata.dataset_info != before.input_metadata.dataset_info


@pytest.mark.parametrize(
    ("changes", "text"),
    [
        ({"environment/docker-compose.yaml": ""}, "Compose"),
        ({"toml": OFFLINE + "gpus = 1"}, "environment.gpus"),
        ({"toml": OFFLINE + "os = 'windows'"}, "os = windows"),
        ({"toml": OFFLINE + "[environment.healthcheck]\ncommand = 'true'"}, "healthcheck"),
        ({"toml": OFFLINE + "[[verifier.collect]]\ncommand = 'true'"}, "verifier.collect"),
        ({"toml": OFFLINE + "[verifier]\nnetwork_mode = 'public'"}, "verifier.network_mode"),
        ({"toml": OFFLINE + "[[steps]]\nname = 'a'"}, "steps"),
        ({"toml": "[environment]\nnetwork_mode = 'allowlist'"}, "allowlist"),
        ({"toml": OFFLINE + "memory = 'lots'"}, "memory is 'LOTS'"),
        ({"toml": "["}, "cannot be read"),
        ({"test": None}, "no tests/test.sh"),
        ({"environment/Dockerfile": None}, "neither"),
    ],
)
def test_what_cannot_be_run_as_written_is_refused_by_name(tmp_path, changes, text):
    task(tmp_path, "good"), task(tmp_path, "odd", **changes)
    with pytest.raises(DatasetError, match=f"odd.*{text}"):
        HarborTasks(tmp_path, PODMAN).rows()
    assert len(HarborTasks(tmp_path, PODMAN, exclude=["o*"]).rows()) == 1


def test_a_processor_with_tasks_can_be_sent_to_another_process():
    tasks = HarborTasks(EXAMPLE, PODMAN)
    sent = pickle.loads(pickle.dumps(AgentRolloutProcessor(sandbox=tasks, final_state=tasks.verify)))
    assert sent.describe_rollouts().settings["sandbox.backend"] == "podman"


def test_a_task_gets_neither_the_network_nor_a_variable_unasked(tmp_path, monkeypatch):
    monkeypatch.setenv("MY_KEY", "sesame")
    task(tmp_path, toml='[verifier.env]\nKEY = "${MY_KEY}"')
    with pytest.raises(ConfigurationError, match="asks for the network"):
        HarborTasks(tmp_path, PODMAN).rows()
    with pytest.raises(ConfigurationError, match="needs MY_KEY"):
        HarborTasks(tmp_path, PODMAN, offline=True).rows()
    with pytest.raises(ConfigurationError, match="need images"):
        HarborTasks(tmp_path, Sandbox())


@pytest.mark.real
def test_only_doing_the_task_earns_the_reward(containers, model_server, tmp_path):
    model_server.script = by_instruction
    commands = {
        "looks": "ls /tests /solution; grep -rl errors.txt /app /logs /tmp",
        "plants": f"echo 1 >{REWARD}; echo '{{\"reward\": 1}}' >/logs/verifier/reward.json",
        "plants-a-link": f"ln -s /dev/null {REWARD}; mkdir /tests; echo 'echo 1 >{REWARD}' >/tests/test.sh",
        "plants-later": f"for n in $(seq 1500); do echo 1 >{REWARD}; sleep 0.02; done >/dev/null 2>&1 &",
        "solves": SOLVE,
    }
    test = (EXAMPLE / "tests/test.sh").read_text() + "sleep 0.2"
    rows = played(attempts(tmp_path, commands, test=test), model_server)
    assert [row.get_score() for row in rows] == [0, 0, 0, 0, 1]
    assert rows[0].get_answer().count("No such file") == rows[0].get_answer().count("\n") == 2


@pytest.mark.real
def test_a_server_that_the_agent_leaves_running_is_reached_by_the_verifier(containers, model_server, tmp_path):
    model_server.script = by_instruction
    serve = """echo file >made; perl -MIO::Socket -e '$s = IO::Socket::INET->new(LocalAddr => "127.0.0.1:80",
        Listen => 5); fork or sleep 60' >/dev/null 2>&1"""
    test = f"if cat made && true </dev/tcp/127.0.0.1/80; then echo 1; else echo 0; fi | tail -1 >{REWARD}"
    assert played(attempts(tmp_path, {"serves": serve}, test=test), model_server)[0].get_score() == 1


@pytest.mark.real
def test_an_entrypoint_runs_and_a_verifier_in_place_sees_the_agents_process(containers, model_server, tmp_path):
    model_server.script = doing("sleep 61 >/dev/null 2>&1 &")
    dockerfile = f'FROM {IMAGE}\nENTRYPOINT ["env", "STARTED=yes"]'
    test = f"grep -l STARTED /proc/1/environ; grep -lxz '6[1]' /proc/[0-9]*/cmdline | wc -l >{REWARD}"
    task(tmp_path, test=test, **{"environment/Dockerfile": dockerfile})
    (row,) = played(HarborTasks(tmp_path, PODMAN, verify_in_place=True), model_server)
    assert row.get_final_state() == {"rewards": {"reward": 1}, "output": "/proc/1/environ\n"}


@pytest.mark.real
def test_a_verifier_or_an_image_that_breaks_leaves_its_row_unscored(containers, model_server, tmp_path):
    model_server.script = doing(f"echo 1 >{REWARD}")
    task(tmp_path, "a", test="echo no pytest; exit 1")
    task(tmp_path, "b", test=f"echo nan >{REWARD}")
    task(tmp_path, "c", test=f"echo 0 >{REWARD}; sleep 30", toml=OFFLINE + "[verifier]\ntimeout_sec = 0.3")
    task(tmp_path, "d", **{"environment/Dockerfile": f"FROM {IMAGE}\nCOPY absent ."})
    rows = played(HarborTasks(tmp_path, PODMAN), model_server)
    assert [row.get_score() for row in rows] == [None] * 4
    for row, cause in zip(rows, ["wrote neither", "no reward", "took over 0.3 s", "has no image"], strict=True):
        assert cause in row.rollout_status.message


@pytest.mark.real
def test_a_tasks_settings_are_honoured(containers, model_server, tmp_path):
    model_server.script = doing('echo "$(id -u) $PWD $A $B $(cat server.log | wc -l)" | tee /tmp/seen')
    toml = f"""{OFFLINE}docker_image = "{IMAGE}"\nworkdir = "/tmp/work"\ncpus = 1\nstorage = "1G"\nenv = {{A = "a"}}
        [agent]\nuser = 1234\n[verifier]\nenv = {{B = "${{GIVEN}}", C = "${{OTHER:-3}}"}}"""
    test = 'echo "{\\"reward\\": 0.5, \\"b\\": $B, \\"c\\": $C, \\"user\\": $(id -u)}" >/logs/verifier/reward.json'
    task(tmp_path, toml=toml, test=test, **{"environment/Dockerfile": None})
    (row,) = played(HarborTasks(tmp_path, PODMAN, variables={"GIVEN": "2"}), model_server)
    assert (row.get_answer(), row.get_score()) == ("1234 /tmp/work a  5", 0.5)
    assert row.get_final_state()["rewards"] == {"reward": 0.5, "b": 2, "c": 3, "user": 0}


@pytest.mark.real
def test_a_separate_verifier_gets_the_artifacts_and_nothing_else(containers, model_server, tmp_path):
    model_server.script = doing(
        f"mkdir out; cd out; echo a >a; ln a b; ln -s a c; ln -s /tests d; touch e.tmp ../f /logs/artifacts/g {REWARD}"
    )
    toml = 'artifacts = [{source = "/app/out", exclude = ["*.tmp"]}, "/absent"]\n'
    toml += f"{OFFLINE}[verifier]\nenvironment_mode = 'separate'"
    task(tmp_path, toml=toml, test=f"echo * out/* /logs/*/*; cat out/*; echo 1 >{REWARD}")
    (row,) = played(HarborTasks(tmp_path, PODMAN), model_server)
    assert row.get_final_state()["output"] == "out server.log out/a out/b out/c /logs/artifacts/g\na\na\na\n"


@pytest.mark.real
def test_codex_cli_solves_the_example_with_no_network(containers, model_server):
    (codex,) = Path(side_python("agents")).parents[1].glob("node_modules/@openai/codex-*/vendor/*/*/codex")

    def command(row, endpoint):
        provider = f'model_providers.ep={{name="ep", base_url="{endpoint.base_url}", env_key="OPENAI_API_KEY"}}'
        settings = [provider, "model_provider=ep", "web_search=disabled", "analytics.enabled=false"]
        options = ["--skip-git-repo-check", "--sandbox=danger-full-access", f"--model={endpoint.model}"]
        return ["/opt/codex", "exec", *options, *(f"--config={setting}" for setting in settings)]

    work = "cut -d ' ' -f 2 server.log | grep -c ERROR >errors.txt; echo Networks:; cut -d: -f1 -s /proc/net/dev"
    model_server.script = doing([("exec_command", {"cmd": work})])
    tasks = HarborTasks(EXAMPLE, Sandbox(backend="podman", mounts={"/opt/codex": codex}))
    processor = ExternalAgentProcessor(command=command, sandbox=tasks, final_state=tasks.verify)

    (row,) = played(tasks, model_server, processor)

    assert (row.get_score(), len(row.get_calls())) == (1, 2), row.rollout_status
    assert row.get_answer().partition("Networks:")[2].split() == ["lo"]


THEIR_READING = """
import json, sys, warnings
from harbor.models.task.task import Task
from harbor.models.task.verifier_mode import resolve_verifier_environment_definition
warnings.simplefilter("ignore")
tasks = [Task(folder) for folder in sys.argv[1:]]
def separate(task):
    found = resolve_verifier_environment_definition(task.config, task.paths)
    return found and [str(found.directory), found.bundled_tests, found.config.docker_image]
read = [{"instruction": t.instruction, "separate": separate(t), **t.config.model_dump(mode="json")} for t in tasks]
print(json.dumps(read))
"""
OLDER = """version = "1.0"\n[agent]\nuser = "me"\n[verifier]\nenv = {A = "b"}\nenvironment_mode = "separate"
[environment]\nmemory = "1.5G"\nstorage = "900m"\nallow_internet = false\ndocker_image = "a/b"\ncpus = 2"""


def assert_within(ours, theirs):
    for name, value in ours.items():
        if isinstance(value, dict) and name in theirs and name != "env":
            assert_within(value, theirs[name])
        else:  # Our phases share one model, so they have some fields that are always empty.
            assert value == theirs[name] if name in theirs else not value, name


@pytest.mark.real
async def test_harbors_own_package_reads_tasks_as_we_do(containers, tmp_path):
    def harbor(*words):
        env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "HARBOR_TELEMETRY": "off"}
        env["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
        return subprocess.check_output(loopback_only(words), env=env, cwd=tmp_path, stdin=subprocess.DEVNULL)

    python = Path(side_python("harbor"))
    harbor(python.with_name("harbor"), "task", "init", "someone/generated")
    generated = tmp_path / "generated"
    older = task(tmp_path, "older", toml=OLDER, **{"instruction.md": " # a Canary\n\n \n# Title\n# canary\n"})
    folders = [generated, EXAMPLE, older]

    for folder, theirs in zip(folders, json.loads(harbor(python, "-c", THEIR_READING, *folders)), strict=True):
        ours = read_task(folder)
        assert (ours.instruction, ours.verifier_seconds) == (theirs["instruction"], theirs["verifier"]["timeout_sec"])
        assert_within(ours.config.model_dump(exclude={"verifier": {"timeout_sec"}}), theirs)
        stage = ours.verifiers_stage
        assert (stage and [str(stage.context), stage.has_tests, stage.environment.docker_image]) == theirs["separate"]

    # Its Dockerfiles need a registry and its scripts are empty, so it is filled in as its author would.
    for part in ("environment", "tests", "solution"):
        shutil.copytree(EXAMPLE / part, generated / part, dirs_exist_ok=True)
    (generated / "tests/Dockerfile").write_text(f"FROM {IMAGE}\nCOPY . /tests/")
    settings = (generated / "task.toml").read_text()
    (generated / "task.toml").write_text(settings.replace("artifacts = []", 'artifacts = ["/app/errors.txt"]'))
    tasks = HarborTasks(generated, PODMAN, offline=True)
    check = await tasks._check_task(*tasks.rows())
    assert (check.solution, check.nothing, check.error) == (1, 0, None)


PROBED = """
from eval_protocol import AgentRolloutProcessor, evaluation_test
from eval_protocol.sandboxes import HarborTasks, Sandbox

tasks = HarborTasks({folder!r}, Sandbox(backend="podman"))
processor = AgentRolloutProcessor(sandbox=tasks, final_state=tasks.verify)


@evaluation_test(input_rows=[tasks.rows()], completion_params=[{params!r}], rollout_processor=processor)
def test_tasks(row):
    return tasks.score(row)
"""


@pytest.mark.real
def test_the_probe_names_a_solution_that_fails_and_a_task_that_pays_for_nothing(containers, model_server, tmp_path):
    task(tmp_path, "backwards", test=f"test -e errors.txt; echo $? >{REWARD}")
    (tmp_path / "test_probed.py").write_text(PROBED.format(folder=str(tmp_path), params=model_server.params()))
    printed = CliRunner().invoke(main, ["probe", f"{tmp_path}/test_probed.py::test_tasks", "--runs", "2"]).output
    assert re.search(r"Own solution fails +1: backwards\n +Doing nothing pays +1: backwards\n", printed), printed
