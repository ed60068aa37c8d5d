import sys

import pytest

from tests.support.agents import run_cut_off
from tests.support.side_envs import side_python

pytestmark = pytest.mark.real


def test_frameworks_and_coding_agents(tmp_path):
    run_cut_off(side_python("agents"), ["tests/agents/real_cases.py"], tmp_path)


def test_an_agent_on_smollm2_in_process(tmp_path):
    from huggingface_hub import snapshot_download

    from tests.agents.smollm_cases import MODEL

    snapshot_download(MODEL, allow_patterns=["*.json", "*.txt", "model.safetensors"], ignore_patterns=["*/*"])
    run_cut_off(sys.executable, ["tests/agents/smollm_cases.py"], tmp_path)
