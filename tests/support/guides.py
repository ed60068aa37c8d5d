"""Following a guide of the manual word for word, as a new user would."""

import os
import re
import subprocess
import sys
from pathlib import Path

from tests.support.side_envs import ROOT

# The tests' environment stands for the first three, and the viewer runs until it is stopped.
_LEFT_OUT = ("pip install ", "sudo apt install ", "export ", "ep logs")


def _lines(page, language):
    blocks = re.findall(rf"^```{language}\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.MULTILINE | re.DOTALL)
    return [line for block in blocks for line in block.splitlines()]


def commands(page):
    return [line for line in _lines(page, "sh") if not line.startswith(_LEFT_OUT)]


def follow(page, folder, model_server, **env):
    """What each of the page's shell commands printed. One must fail if, and only if, its comment is `# fails`.

    `model_server` stands in for every hosted model.
    """
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    hosted = {"EP_LLM_BASE_URL": model_server.url, "OPENAI_API_KEY": "made-up-key"}
    env = os.environ | {"PATH": path, "HOME": str(folder), "COLUMNS": "160"} | hosted | env
    printed = []
    for command in commands(page):
        done = subprocess.run(["bash", "-c", command], cwd=folder, env=env, capture_output=True, text=True)
        printed.append(done.stdout + done.stderr)
        assert done.returncode == command.endswith("# fails"), f"{command}\n{printed[-1]}"
    return "".join(printed)


def not_printed(page, printed):
    """The lines of output that the page shows and its commands did not print. A line may end early, with `...`."""
    lines = [" ".join(line.removesuffix("...").split()) for line in _lines(page, "text")]
    return [line for line in lines if line not in " ".join(printed.split())]
