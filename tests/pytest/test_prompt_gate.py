"""The steps of docs/gate-a-prompt-change.md, on the real model."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "prompt_gate"


@pytest.mark.real
def test_a_prompt_change_is_caught(tmp_path):
    def run(program, *arguments):
        return subprocess.run(
            [Path(sys.executable).with_name(program), *arguments], cwd=tmp_path, capture_output=True, text=True
        )

    shutil.copytree(EXAMPLE, tmp_path, dirs_exist_ok=True)
    unchanged = run("pytest", "--ep-baseline", "baseline.json", "--ep-save-baseline", "baseline.json")
    assert (unchanged.returncode, "Saved the baseline" in unchanged.stdout) == (0, True), unchanged.stdout

    (tmp_path / "prompt.txt").write_text("You are a patient tutor. Explain each step.\n")
    changed = run("pytest", "--ep-baseline", "baseline.json", "--ep-report", "report.md")
    assert (changed.returncode, "The score fell" in changed.stdout) == (1, True), changed.stdout
    assert "(down)" in (tmp_path / "report.md").read_text()

    comparison = json.loads(run("ep", "compare", "latest~1", "latest", "--json").stdout)
    assert (comparison["verdict"], comparison["regressed"] > 15) == ("worse", True)
