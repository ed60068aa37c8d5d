"""`ep report` on six runs of 1,000 rows: `python -m benchmarks.viewer_report`. Needs Chromium on PATH."""

import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.viewer import FIRST_LINE, report
from benchmarks.viewer_store import WEIGHTS, WORDS, new_run, rows_of, write_run
from eval_protocol.dataset_logger import SqliteEvaluationRowStore
from tests.server.browser.chromium import chromium

RUNS = [f"run-{number}" for number in range(6)]
SCREENS = {
    "its figures": ("", "table.figures"),
    "its chart": ("", ".recharts-scatter-symbol"),
    "its transcripts": ("?tab=transcripts", "tr[aria-busy=false]"),
}


def long_rows(run, source):
    for row in rows_of(run, 1_000, source):
        row.messages[-1].content = " ".join(source.choices(WORDS, cum_weights=WEIGHTS, k=270))
        yield row


def time_opening(browser, address, selector):
    with browser.new_context(offline=True) as context:
        page = context.new_page()
        page.add_init_script(FIRST_LINE.replace("tr[aria-busy=false]", selector))
        page.goto(address, wait_until="commit")
        return page.evaluate("window.drawn")


def main(folder):
    store, source, file = SqliteEvaluationRowStore(folder / "runs.db"), random.Random(0), folder / "report.html"
    for key in RUNS:
        run = new_run(key, "test_report", f"openai/{key}")
        write_run(store, run, long_rows(run, source))
    store.close()
    started = time.perf_counter()
    command = [
        Path(sys.executable).with_name("ep"),
        "report",
        *RUNS,
        "--by",
        "topic",
        "--db",
        store.db_path,
        "-o",
        file,
    ]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    report("Writing the report", time.perf_counter() - started, "s")
    with chromium() as browser:
        for label, (query, selector) in SCREENS.items():
            times = [time_opening(browser, file.as_uri() + query, selector) for _ in range(3)]
            report(f"Opening {label}", statistics.median(times), "ms")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
