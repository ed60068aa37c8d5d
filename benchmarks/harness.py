"""Timing a whole process in a scratch folder, and checking that it did the work."""

import json
import os
import shutil
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from benchmarks.scripted_server import answer

HERE = Path(__file__).parent
PYTEST = ["-m", "pytest", "-q", "-p", "no:cacheprovider", "--ep-summary-json", "summary.json"]


class Cost(NamedTuple):
    seconds: float
    cpu: float
    megabytes: float
    bytes_written: float
    bytes_stored: float = 0


def python_of(name):
    return HERE.parent / ".venvs" / f"bench-{name}" / "bin" / "python"


def median(costs):
    return Cost(*map(statistics.median, zip(*costs, strict=True)))


def scripted_server():
    return serving("scripted_server.py")


@contextmanager
def serving(script):
    with subprocess.Popen([sys.executable, HERE / script], stdout=subprocess.PIPE, text=True) as server:
        try:
            yield f"http://127.0.0.1:{int(server.stdout.readline())}"
        finally:
            server.kill()


@contextmanager
def scratch():
    with tempfile.TemporaryDirectory(prefix="ep-benchmark-") as folder:
        yield Path(folder)


def measure(command, folder, **variables):
    """`folder` is also HOME, so that each contender stores where it does by default, and finds no key or cache."""
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    env = {
        "PATH": os.environ["PATH"],
        "HOME": str(folder),
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        "EP_NO_UPLOAD": "1",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        **{name: str(value) for name, value in variables.items()},
    }
    with tempfile.TemporaryFile() as output:
        started = time.perf_counter()
        process = subprocess.Popen(command, cwd=folder, env=env, stdout=output, stderr=subprocess.STDOUT)
        os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
        seconds = time.perf_counter() - started
        # Sockets are written with send(), which this leaves out.
        counters = dict(line.split(": ") for line in Path(f"/proc/{process.pid}/io").read_text().splitlines())
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            output.seek(0)
            sys.exit(f"{' '.join(map(str, command))} failed:\n{output.read().decode(errors='replace')[-4000:]}")
    return Cost(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, int(counters["wchar"]))


def run(
    server, python, workload, rows, *, flags=(), at_once=64, latency=0, turns=1, speakers=1, stores=False, **variables
):
    """One run of a file in workloads/. It must make every request, and report the score that the script implies."""
    with scratch() as folder:
        shutil.copy(HERE / "workloads" / workload, folder)
        right = _write_rows(folder / "rows.jsonl", rows)
        is_test = "evaluation_test" in (folder / workload).read_text()
        command = [python, *(PYTEST if is_test else ()), workload, *flags]
        cost = measure(command, folder, MODEL_URL=f"{server}/{latency}/v1", AT_ONCE=at_once, TURNS=turns, **variables)
        summary = json.loads((folder / "summary.json").read_text())
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(server) as response:
            requests = json.load(response)
        found = summary["rows"], round(summary["agg_score"] * rows, 3), requests
        if found != (due := (rows, right, rows * turns * speakers)):
            sys.exit(f"{workload} on {python}: the rows, right answers and requests are {found}, not {due}.")
        if stores and (stored := _stored(folder)) != (rows, right):
            sys.exit(f"{workload}: the store's rows and right answers are {stored}, not {rows, right}.")
        return cost._replace(bytes_stored=_bytes_in_use(folder)) if stores else cost


def _write_rows(path, count):
    right = 0
    with path.open("w") as file:
        for number in range(count):
            question, truth = f"What is {number} + 7? Reply with the number alone.", str(number + 7)
            file.write(json.dumps({"messages": [{"role": "user", "content": question}], "ground_truth": truth}) + "\n")
            right += answer(question) == truth
    return right


def _stored(folder):
    with closing(sqlite3.connect(folder / ".eval_protocol" / "rollouts.db")) as db:
        return db.execute("SELECT count(score), sum(score) FROM rollouts").fetchone()


def _bytes_in_use(folder):
    """Tables and indexes. Free pages are left out, since the next run fills them."""
    with closing(sqlite3.connect(folder / ".eval_protocol" / "rollouts.db")) as db:
        pages, free, size = (
            db.execute(f"PRAGMA {name}").fetchone()[0] for name in ("page_count", "freelist_count", "page_size")
        )
    return (pages - free) * size
