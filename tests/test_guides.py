"""Each guide, word for word in an empty folder. The agent's is in tests/agents/real_cases.py, beside its framework."""

import json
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


def test_a_baseline_of_the_first_release_still_gates(tmp_path):
    shutil.copytree(ROOT / "examples/prompt_gate", tmp_path, dirs_exist_ok=True)
    command = [sys.executable, "-m", "pytest", "--ep-baseline", "baseline.json", "--ep-summary-json", "summary.json"]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert json.loads((tmp_path / "summary.json").read_text())["passed"] is True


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
