"""Each guide, word for word in an empty folder. The agent's is in tests/agents/real_cases.py, beside its framework."""

import shutil
import subprocess
import sys

import pytest

from tests.support.guides import follow, not_printed
from tests.support.side_envs import ROOT
from tests.support.stand_ins import coder, shop_judge

pytestmark = pytest.mark.real


def test_a_first_eval(tmp_path, model_server):
    printed = follow("first-eval.md", tmp_path, model_server)
    assert not_printed("first-eval.md", printed) == []
    assert (tmp_path / "report.html").exists()


def test_gating_a_pull_request(tmp_path, model_server):
    printed = follow("gate-a-prompt-change.md", tmp_path, model_server)
    assert "The score fell from" in printed
    assert "(down)" in (tmp_path / "report.md").read_text()
    assert "evals/baseline.json" in (tmp_path / ".github/workflows/evals.yml").read_text()

    # The example's own baseline, which the first release saved, still fits the unchanged prompt.
    shutil.copy(ROOT / "examples/prompt_gate/baseline.json", tmp_path / "evals")
    command = [sys.executable, "-m", "pytest", "--ep-rescore=latest~1", "--ep-baseline=evals/baseline.json"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, "The gate covered 40" in done.stdout) == (0, True), done.stdout


def test_a_coding_agent(tmp_path, model_server):
    model_server.script = coder
    printed = follow("coding-agent.md", tmp_path, model_server)
    assert not_printed("coding-agent.md", printed) == []
    assert "0.667 [" in printed


def test_checking_a_judge(tmp_path, model_server):
    model_server.script = shop_judge
    printed = follow("check-a-judge.md", tmp_path, model_server)
    assert not_printed("check-a-judge.md", printed) == []
    assert "Agreement rose" in printed
