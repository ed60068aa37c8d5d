"""Real Ray. It probes outside addresses unless it is told not to, so it runs where there is only loopback."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support.loopback import loopback_only
from tests.support.side_envs import ROOT

pytestmark = pytest.mark.real

EVAL = """
import os
import threading
from pathlib import Path

import marking
import pytest

from eval_protocol import NoOpRolloutProcessor, create_rows_from_indices, evaluation_test

LOCK = threading.Lock()


@pytest.fixture
def weight(monkeypatch):
    monkeypatch.setenv("EP_SET_BY_A_FIXTURE", "yes")
    return 1


@evaluation_test(input_rows=[create_rows_from_indices(4)], rollout_processor=NoOpRolloutProcessor(), passed_threshold=1)
def test_eval(row, weight):
    assert os.environ["EP_SET_BY_A_FIXTURE"] == "yes"
    assert {check}
    with LOCK:
        return weight * marking.mark(Path("marks.txt"))
"""


def run_pytest(home, folder, *arguments):
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    # Ray's sockets are in its temporary folder, and their paths must be short.
    with tempfile.TemporaryDirectory(prefix="ray") as scratch:
        env = os.environ | {
            "HOME": str(home),
            "RAY_TMPDIR": scratch,
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            # By default a worker gives way to every other process, and takes minutes to start on a busy machine.
            "RAY_worker_niceness": "0",
            "IN_LOOPBACK_NAMESPACE": "1",
        }
        command = loopback_only([sys.executable, "-m", "pytest", "-q", "--tb=short", *arguments])
        done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, (done.stdout + done.stderr)[-8000:]
    return done.stdout


def project(folder: Path, check):
    (folder / "evals").mkdir(parents=True)
    (folder / "marks.txt").write_text("1")
    (folder / "evals" / "marking.py").write_text("def mark(path):\n    return int(path.read_text())\n")
    (folder / "evals" / "test_eval.py").write_text(EVAL.format(check=check))
    return folder


def test_on_two_nodes(tmp_path):
    run_pytest(tmp_path, ROOT, "tests/ray/test_running.py", "tests/ray/on_two_nodes.py")


def test_local_brings_its_own_home_for_ray_and_the_users_for_the_eval(tmp_path):
    raylet = 'Path(f"/proc/{os.getppid()}/environ").read_text()'
    folder = project(tmp_path / "project", f'"/ep-ray-" in {raylet} and os.environ["HOME"] == {str(tmp_path)!r}')

    assert "Ray: 1 of 1 workers started." in run_pytest(tmp_path, folder, "--ep-ray", "local", "--ep-ray-workers", "1")


def test_a_working_dir_carries_the_users_code_and_files(tmp_path):
    folder = project(tmp_path / "project", '"working_dir_files" in marking.__file__ and "working_dir" in os.getcwd()')
    (folder / "conftest.py").write_text(
        'import ray\n\nray.init("local", num_cpus=1, include_dashboard=False, runtime_env={"working_dir": "."})\n'
    )

    assert "Ray: 1 of 1 workers started." in run_pytest(tmp_path, folder, "--ep-ray", "auto")
