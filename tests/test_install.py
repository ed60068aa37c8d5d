"""The core as users get it: from a wheel and from a git URL, away from the checkout, without Node or torch."""

import json
import re
import shutil
import subprocess
import sys

import httpx
import pytest

from tests.support.side_envs import ROOT

pytestmark = pytest.mark.real


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree, committed."""
    folder = tmp_path_factory.mktemp("repository")
    for name in ("eval_protocol", "examples"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for command in (["init"], ["add", "."], [*author, "commit", "--message=All"]):
        run("git", *command, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    folder = tmp_path_factory.mktemp("venv")
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    return folder / "bin"


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_outside_agent_is_evaluated_viewed_and_reported(source, repository, venv, tmp_path, model_server):
    pip = [sys.executable, "-m", "pip", "--python", venv / "python"]
    requirement = f"eval-protocol @ git+{repository.as_uri()}"
    if source == "wheel":
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, repository)
        (requirement,) = tmp_path.glob("*.whl")
    run(*pip, "uninstall", "--yes", "eval-protocol")
    run(*pip, "install", "--no-compile", "--constraint", ROOT / "requirements/constraints.txt", requirement)
    packages = [package["name"] for package in json.loads(run(*pip, "list", "--format=json"))]
    assert (len(packages) <= 50, "torch" in packages) == (True, False), packages

    # Nothing but the new environment is on the path.
    env = {"PATH": str(venv), "HOME": str(tmp_path), "EP_LLM_BASE_URL": model_server.url}
    as_a_user = {"cwd": tmp_path, "env": env}
    run("ep", "init", **as_a_user)
    assert "1 passed" in run("pytest", "evals", **as_a_user)
    assert "pip install torch" in run("ep", "init", "training", "--template", "train", **as_a_user)

    readme = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    (tmp_path / "test_capitals.py").write_text(readme)
    model_server.script = lambda request: "Paris, Tokyo or Lima."
    assert "0.750 [" in run("pytest", "test_capitals.py", "--ep-input-param", "model=openai/scripted", **as_a_user)
    assert "4 shared questions" in run("ep", "report", "-o", "report.html", **as_a_user)
    assert (tmp_path / "report.html").stat().st_size > 100_000

    with subprocess.Popen(["ep", "logs", "--port", "0"], stdout=subprocess.PIPE, text=True, **as_a_user) as viewer:
        try:
            url = re.search(r"http://127\.0\.0\.1:\d+", viewer.stdout.readline())[0]
            with httpx.Client(base_url=url, timeout=60, trust_env=False) as client:
                script = re.search(r'<script[^>]* src="([^"]+)"', client.get("/").text)[1]
                assert "javascript" in client.get(script).headers["content-type"]
                assert "capital of Bhutan" in client.get("/api/rows?run=latest").text
        finally:
            viewer.terminate()
