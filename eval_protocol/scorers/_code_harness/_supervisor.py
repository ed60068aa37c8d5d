"""The parent process. It runs none of the answer, so it can keep the time and say how each run ended."""

import contextlib
import hashlib
import json
import os
import resource
import select
import signal
import sys
import tempfile
import time
import traceback
from typing import IO, Any

from ._run import run

_START_SECONDS = 60
_SHOWN = 200
MOST_SECONDS_FORGIVEN = 60
"""Of the time that a run is kept from a core."""


def main() -> None:
    job = json.load(sys.stdin)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for name in [name for name in sys.modules if name.partition(".")[0] == __package__]:
        del sys.modules[name]
    for stdin in job["inputs"] or [None]:
        ending = _run_once(job, stdin)
        # Only a line with the token counts, so neither an exit status nor anything printed can pass for success.
        print(f"\n{job['token']} {json.dumps(ending)}", flush=True)
        if "passed" not in ending:
            break


def fingerprint(output: str) -> str:
    """Equal for outputs that differ only in the white space at the end of their lines."""
    lines = (line.rstrip() for line in output.rstrip().split("\n"))
    return hashlib.sha256("\n".join(lines).encode(errors="replace")).hexdigest()


def _run_once(job: dict[str, Any], stdin: str | None) -> dict[str, Any]:
    # Files, since a pipe would stay open for as long as any child that the code left behind.
    with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        given.write((stdin or "").encode(errors="replace"))
        given.seek(0)
        reading, writing = os.pipe()
        if not (child := os.fork()):
            for number, file in enumerate([given, stdout, stderr]):
                os.dup2(file.fileno(), number)
            _be_the_child(job, writing, as_program=stdin is not None)
        os.close(writing)
        ending = _watch(child, reading, job)
        os.close(reading)
        if "started" not in ending:
            stderr.seek(max(0, _size(stderr) - 300))
            return {"broken": stderr.read().decode(errors="replace").strip().rpartition("\n")[2]}
        if _size(stdout) + _size(stderr) >= job["output_kb"] * 1024:
            return {"flooded": True}
        stdout.seek(0)
        printed = stdout.read().decode(errors="replace")
        return {**ending, "printed": printed[:_SHOWN], "fingerprint": fingerprint(printed)}


def _be_the_child(job: dict[str, Any], channel: int, *, as_program: bool) -> None:
    token, write, end, own_id, current_id = job.pop("token"), os.write, os._exit, os.getpid(), os.getpid

    def report(event: str, detail: str = "") -> None:
        # Copies of this process could each try another answer.
        if current_id() == own_id:
            write(channel, f"\n{token} {event} {detail}\n".encode(errors="replace"))
        if event not in ("unlimited", "started"):
            end(0)  # Threads and exit handlers that the code left behind would only use up the time.

    try:
        if not _limit(job):
            report("unlimited")
        run(job, report, as_program=as_program)
    except BaseException:  # noqa: BLE001 - it must never return to the parent's code
        traceback.print_exc()
    finally:
        end(1)


def _limit(job: dict[str, Any]) -> bool:
    """Whether memory is limited as asked."""
    for kind, limit in {resource.RLIMIT_CORE: 0, resource.RLIMIT_FSIZE: int(job["output_kb"] * 1024)}.items():
        with contextlib.suppress(ValueError):  # A lower one is in force.
            resource.setrlimit(kind, (limit, limit))
    try:
        if job["memory_mb"]:
            resource.setrlimit(resource.RLIMIT_AS, (int(job["memory_mb"] * 2**20),) * 2)
    except (ValueError, OSError):  # macOS refuses a limit below the many gigabytes that every process maps.
        return False
    return True


def _watch(child: int, channel: int, job: dict[str, Any]) -> dict[str, Any]:
    """The child's reports, and its status if it ended in time. The clock starts once the setup is loaded."""
    heard, deadline, started = b"", time.monotonic() + _START_SECONDS, False
    ended = status = 0
    queued_before = 0.0
    while True:
        more = os.read(channel, 65536) if select.select([channel], [], [], 0 if ended else 0.01)[0] else None
        heard = (heard + (more or b""))[: 2**17]
        if not started and b" started " in heard:
            deadline, started = time.monotonic() + job["timeout"], True
            queued_before = _seconds_queued(child)
            print(f"\n{job['token']} null", flush=True)  # From here on, a death of this process is the code's doing.
        late = time.monotonic() - deadline
        if ended or (late > 0 and late > min(_seconds_queued(child) - queued_before, MOST_SECONDS_FORGIVEN)):
            break
        if more == b"":
            time.sleep(0.0005)
        ended, status = os.waitpid(child, os.WNOHANG)
    if not ended:
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
    lines = (line.split(" ", 2) for line in heard.decode(errors="replace").split("\n"))
    reports: dict[str, Any] = {line[1]: line[2] for line in lines if len(line) == 3 and line[0] == job["token"]}
    code = os.waitstatus_to_exitcode(status) if ended else None
    # A program is judged by what it prints, so it may end as it likes.
    if job["inputs"] and code == 0 and "failed" not in reports:
        reports["passed"] = ""
    return {**reports, "status": code}


def _seconds_queued(pid: int) -> float:
    """How long it has been ready to run while others had the cores, as a trainer may. Only Linux says."""
    try:
        with open(f"/proc/{pid}/schedstat") as figures:
            return int(figures.read().split()[1]) / 1e9
    except (OSError, IndexError, ValueError):
        return 0.0


def _size(file: IO[bytes]) -> int:
    return os.fstat(file.fileno()).st_size
