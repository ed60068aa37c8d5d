"""A real model server as a child process on loopback."""

import contextlib
import os
import signal
import subprocess
import time

import httpx
import pytest

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@contextlib.contextmanager
def served(command, port, log_path, *, env=None, startup_seconds=420):
    """Runs `command` until the block ends, and yields its base URL once /health answers."""
    with open(log_path, "wb") as log:
        process = subprocess.Popen(
            command, env=os.environ | (env or {}), stdout=log, stderr=subprocess.STDOUT, start_new_session=True
        )
    try:
        deadline = time.monotonic() + startup_seconds
        while not _is_healthy(port):
            if process.poll() is not None or time.monotonic() > deadline:
                pytest.fail(f"The server did not start:\n{log_path.read_text(errors='replace')[-4000:]}", pytrace=False)
            time.sleep(0.5)
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        # The group is the server and its workers, and nothing else, since it has a session of its own.
        for ending in (signal.SIGTERM, signal.SIGKILL):
            with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(process.pid, ending)
                process.wait(15)


def _is_healthy(port):
    try:
        return httpx.get(f"http://127.0.0.1:{port}/health", trust_env=False).is_success
    except httpx.TransportError:
        return False
