import subprocess

import pytest

from tests.support.side_envs import ROOT, side_python


@pytest.mark.real
def test_the_fallback_with_real_litellm():
    command = [side_python("agents"), "-m", "pytest", "tests/policies/litellm_cases.py", "-q", "-m", ""]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stdout + result.stderr
