"""Running the harness: in a sandbox, or else in its own process group, folder and environment."""

import asyncio
import contextlib
import json
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

from eval_protocol._clock import waiting
from eval_protocol.exceptions import ConfigurationError, DatasetError, InternalError
from eval_protocol.sandboxes import Sandbox
from eval_protocol.scorers._code_harness import MOST_SECONDS_FORGIVEN, fingerprint

_HERE = Path(__file__).parent
_INSIDE = "/tmp/.eval-protocol"
_PYTHON_OPTIONS = ["-I", "-B", "-X", "utf8", "-c"]
_START = "import sys; sys.path.append(sys.argv.pop()); from _code_harness import main; sys.path.pop(); main()"
_POLL_SECONDS = 0.005
# The harness keeps the time. This is for starting each run, and only matters if the harness itself hangs.
_SPARE_SECONDS = 90


@dataclass(frozen=True, kw_only=True)
class Job:
    setup: str
    blocks: list[str]
    tests: str
    inputs: list[str]
    """The code is run as a program on each. What it should print never enters its process."""
    entry_point: str | None
    subjects: list[str]
    protected: list[str]
    modules: dict[str, tuple[str, list[str]]]
    timeout: float
    memory_mb: int | None
    output_kb: int

    @property
    def longest(self) -> float:
        return _SPARE_SECONDS + (self.timeout + MOST_SECONDS_FORGIVEN + 1) * max(1, len(self.inputs))


async def run_job(job: Job, outputs: list[str], sandbox: Sandbox | None) -> str | None:
    """Why the code failed, or None when it passed. Raises when the fault is not the code's."""
    token, cancelled = os.urandom(16).hex(), threading.Event()
    request = json.dumps({**asdict(job), "token": token}).encode()
    work = partial(_run_in, sandbox) if sandbox else _run_here
    loop = asyncio.get_running_loop()

    def start() -> str:
        loop.call_soon_threadsafe(queueing.close)
        return work(job, request, cancelled)

    try:
        with contextlib.ExitStack() as queueing:
            queueing.enter_context(waiting())
            said = await loop.run_in_executor(_workers(os.getpid()), start)
    finally:
        cancelled.set()
    lines = [json.loads(line[len(token) :]) for line in said.split("\n") if line.startswith(token)]
    if not lines:
        lines = [{"broken": said.strip()[-300:].rpartition("\n")[2]}]
    return _failure(job, outputs, [line for line in lines if line is not None])


@cache
def _workers(pid: int) -> ThreadPoolExecutor:
    """One program per core: with more, right answers would run out of time waiting for one. A fork gets its own."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return ThreadPoolExecutor(max(cores, 2), thread_name_prefix="eval-protocol-code")


def _run_here(job: Job, request: bytes, cancelled: threading.Event) -> str:
    with (
        tempfile.TemporaryDirectory(prefix="eval-protocol-", ignore_cleanup_errors=True) as folder,
        tempfile.TemporaryFile() as given,
        tempfile.TemporaryFile() as output,
    ):
        given.write(request)
        given.seek(0)
        process = subprocess.Popen(
            [sys.executable, *_PYTHON_OPTIONS, _START, _HERE],
            stdin=given,
            stdout=output,
            stderr=output,
            cwd=folder,
            env={"PATH": os.defpath, "HOME": folder, "TMPDIR": folder, "OMP_NUM_THREADS": "1"},
            start_new_session=True,
        )
        deadline = time.monotonic() + job.longest
        try:
            while process.poll() is None and time.monotonic() < deadline and not cancelled.wait(_POLL_SECONDS):
                pass
        finally:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        output.seek(0)
        return output.read().decode(errors="replace")


def _run_in(sandbox: Sandbox, job: Job, request: bytes, cancelled: threading.Event) -> str:
    async def run() -> str:
        python, prepared = _with_python(sandbox, job)
        async with prepared as world:
            await world.copy_in(
                {f"{_INSIDE}/_code_harness/{file.name}": file for file in _HERE.glob("_code_harness/*.py")}
            )
            command = shlex.join([python, *_PYTHON_OPTIONS, _START, _INSIDE])
            done = await world.exec(f"exec {command}", stdin=request, env={"OMP_NUM_THREADS": "1"}, timeout=job.longest)
        if done.returncode == 127:
            raise ConfigurationError(f"code_tests needs python3, 3.10 or later, in the sandbox: {done.stderr.strip()}")
        return f"{done.stdout}\n{done.stderr}"

    async def run_until_cancelled() -> str:
        running = asyncio.create_task(run())
        while not (await asyncio.wait([running], timeout=0.05))[0]:
            if cancelled.is_set() and not running.cancelling():
                running.cancel()
        return "" if running.cancelled() else running.result()

    return asyncio.run(run_until_cancelled())


def _with_python(sandbox: Sandbox, job: Job) -> tuple[str, Sandbox]:
    """An image has its own. bubblewrap is shown this one, so that the code has the same packages as without it."""
    sandbox = sandbox._with(output_kb=64 + 3 * len(job.inputs))
    if sandbox.backend != "bubblewrap":
        return "python3", sandbox
    homes = {sys.prefix, sys.base_prefix, str(Path(sys.executable).resolve().parents[1])}
    if link := os.path.islink(sys.executable) and os.readlink(sys.executable):
        homes |= {str(Path(link).parents[1])} if os.path.isabs(link) else set()
    shown = {home: home for home in homes if Path(home).parts[:2] not in (("/",), ("/", "usr"))}
    return sys.executable, sandbox._with(mounts={**shown, **sandbox._mounted()})


def _failure(job: Job, outputs: list[str], endings: list[dict[str, Any]]) -> str | None:
    for index in range(max(1, len(outputs))):
        ending = endings[index] if index < len(endings) else {"failed": "The code stopped the process that tests it"}
        problem = _problem(job, ending)
        if outputs and not problem and ending["fingerprint"] != fingerprint(outputs[index]):
            problem = f"The code printed {ending['printed']!r} and not {outputs[index][:200]!r}"
        if problem:
            return f"{problem}, in test {index + 1}" if outputs else problem
    return None


def _problem(job: Job, ending: dict[str, Any]) -> str | None:
    if "broken" in ending:
        raise InternalError(
            f"The tests could not start, so check their imports, setup and memory_mb: {ending['broken'] or 'no output'}"
        )
    if "unlimited" in ending:
        warnings.warn(f"This system refuses memory_mb={job.memory_mb}, so code_tests goes on without it.", stacklevel=1)
    if "flooded" in ending:
        return f"The code wrote more than {job.output_kb} kB"
    if "failed" in ending:
        return str(ending["failed"])
    if "unchecked" in ending:
        raise DatasetError("No assert of the tests ran. If they define check(candidate), pass entry_point=.")
    if "passed" in ending:
        return None
    if (status := ending["status"]) is None:
        return f"The code took longer than {job.timeout:g} s"
    how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
    return f"The code {how} before the tests finished"
