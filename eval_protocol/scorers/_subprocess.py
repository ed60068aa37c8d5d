"""Running the harness in its own process group, folder and environment."""

import asyncio
import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import IO

from eval_protocol.exceptions import ConfigurationError, DatasetError, InternalError

_HARNESS = Path(__file__).with_name("_harness.py")
_POLL_SECONDS = 0.005
_START_SECONDS = 60


@dataclass(frozen=True)
class Job:
    setup: str
    code: str
    tests: str
    entry_point: str | None
    timeout: float
    memory_mb: int | None
    output_kb: int


async def run_job(job: Job) -> str | None:
    """Why the code failed, or None when it passed. Raises when the fault is not the code's."""
    if os.name != "posix":
        raise ConfigurationError("scorers.code_tests needs the process limits of Linux or macOS. On Windows, use WSL.")
    cancelled = threading.Event()
    try:
        return await asyncio.get_running_loop().run_in_executor(_workers(os.getpid()), _run, job, cancelled)
    finally:
        cancelled.set()


@cache
def _workers(pid: int) -> ThreadPoolExecutor:
    """One program per core: with more, right answers would run out of time waiting for one. A fork gets its own."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return ThreadPoolExecutor(max(cores, 2), thread_name_prefix="eval-protocol-code")


def _run(job: Job, cancelled: threading.Event) -> str | None:
    # Only a report with this token counts, so neither an exit status nor anything printed can pass for success.
    token = os.urandom(16).hex()
    # Files, since a pipe would stay open for as long as any child that the code left behind.
    with (
        tempfile.TemporaryDirectory(prefix="eval-protocol-", ignore_cleanup_errors=True) as folder,
        tempfile.TemporaryFile() as request,
        tempfile.TemporaryFile() as output,
        tempfile.TemporaryFile() as report,
    ):
        request.write(json.dumps({**asdict(job), "token": token, "report": report.fileno()}).encode())
        request.seek(0)
        process = subprocess.Popen(
            [sys.executable, "-I", "-B", "-X", "utf8", _HARNESS],
            stdin=request,
            stdout=output,
            stderr=output,
            pass_fds=[report.fileno()],
            cwd=folder,
            env={"PATH": os.defpath, "HOME": folder, "TMPDIR": folder, "OMP_NUM_THREADS": "1"},
            start_new_session=True,
        )
        try:
            ended = _wait(process, report, job.timeout, cancelled)
        finally:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        return _failure(job, _reports(report, token), output, process.returncode if ended else None)


def _wait(process: subprocess.Popen[bytes], report: IO[bytes], timeout: float, cancelled: threading.Event) -> bool:
    """Whether it ended in time. The clock starts with its first report, once Python and the setup are loaded."""
    deadline, started = time.monotonic() + _START_SECONDS, False
    while process.poll() is None:
        if not started and _size(report):
            deadline, started = time.monotonic() + timeout, True
        if cancelled.wait(_POLL_SECONDS) or time.monotonic() > deadline:
            return process.poll() is not None
    return True


def _size(file: IO[bytes]) -> int:
    return os.fstat(file.fileno()).st_size


def _reports(report: IO[bytes], token: str) -> dict[str, str]:
    report.seek(0)
    lines = (line.split(" ", 2) for line in report.read().decode(errors="replace").split("\n"))
    return {line[1]: line[2] for line in lines if len(line) == 3 and line[0] == token}


def _failure(job: Job, reports: dict[str, str], output: IO[bytes], status: int | None) -> str | None:
    if "started" not in reports:
        output.seek(max(0, _size(output) - 300))
        last_words = output.read().decode(errors="replace").strip().rpartition("\n")[2]
        raise InternalError(
            f"The tests could not start, so check their imports, setup and memory_mb: {last_words or 'no output'}"
        )
    if _size(output) >= job.output_kb * 1024:
        return f"The code wrote more than {job.output_kb} kB"
    if "unchecked" in reports:
        raise DatasetError("No assert of the tests ran. If they define check(candidate), pass entry_point=.")
    if "passed" in reports:
        return None
    if "failed" in reports:
        return reports["failed"]
    if status is None:
        return f"The code took longer than {job.timeout:g} s"
    how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
    return f"The code {how} before the tests finished"
