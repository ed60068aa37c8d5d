"""Running agents that others wrote: with a scratch home, made-up keys, no telemetry and no network."""

import os
import subprocess
from pathlib import Path

from tests.support.loopback import loopback_only
from tests.support.side_envs import ROOT, side_python

_QUIET = {
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LANGSMITH_TRACING": "false",
    "OTEL_SDK_DISABLED": "true",
    "DO_NOT_TRACK": "1",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "HF_HUB_OFFLINE": "1",
    "OMP_NUM_THREADS": "1",
}


def program(name):
    folder = Path(side_python("agents")).parents[1]
    return str(folder / ("node_modules/.bin" if name == "codex" else "bin") / name)


def run_cut_off(python, cases, home):
    """Runs pytest on `cases`, which see nothing of this process's variables."""
    kept = {name: os.environ[name] for name in ("PATH", "HF_HOME", "COVERAGE_PROCESS_CONFIG") if name in os.environ}
    env = {**kept, **_QUIET, "HOME": str(home), "OPENAI_API_KEY": "made-up-key", "ANTHROPIC_API_KEY": "made-up-key"}
    command = loopback_only([python, "-m", "pytest", *cases, "-q", "--tb=short", "-p", "no:cacheprovider"])
    done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
