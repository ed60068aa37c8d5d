"""The viewer on a million rows: `python -m benchmarks.viewer [STORE]`. Needs Chromium on PATH.

The store (about 3 GB) is built on first use and kept. Timings are medians, from `ep logs` in its own process.
"""

import json
import multiprocessing
import os
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path

import httpx
import psutil
from websockets.sync.client import connect

from benchmarks.viewer_store import build, new_run, rows_of
from eval_protocol.dataset_logger import SqliteEvaluationRowStore
from tests.server.browser.chromium import chromium
from tests.server.support import Viewer

INVOCATION = '[{"filters":[{"field":"$.execution_metadata.invocation_id","operator":"==","value":"large"}]}]'
TOPIC = '[{"filters":[{"field":"$.input_metadata.dataset_info.topic","operator":"==","value":"topic 3"}]}]'
PAGES = {
    "the list of 1,004 runs": "runs",
    "a run of 300": "rows?run=small-500",
    "the run of 500,000": "rows?run=large",
    "  its last page": "rows?run=large&offset=499900",
    "  by score, halfway down": "rows?run=large&sort=score&offset=250000",
    "  by question, with repeats": "runs/large/questions",
    "  by question, last page": "runs/large/questions?offset=124900",
    "  unscored": "rows?run=large&show=unscored",
    "  filtered on a JSON path": f"rows?run=large&filterConfig={TOPIC}",
    "  histogram and causes": "runs/large/breakdown",
    "  a transcript": "rows/large-062500-1",
    "  search, a word in nearly every row": "rows?run=large&q=w1",
    "  search, a word in 2% of rows": "rows?run=large&q=w300",
    "  search, a word in 0.3% of rows": "rows?run=large&q=w1800",
    "  search, a phrase": 'rows?run=large&q="w2 w3"',
    "all rows": "rows",
    "  the last page": "rows?offset=999900",
    "  a link to an invocation": f"rows?filterConfig={INVOCATION}",
    "  search, a word in nearly every row ": "rows?q=w1",
    "  search, two rare words": "rows?q=w19000 w300",
    "a training step": "runs/training/steps/400",
}
# These read every row of their run or store. They are timed once, since the server keeps most of their results.
WHOLE = {
    "count the matches of the commonest word": "count?q=w1",
    "sort 500,000 rows by tokens": "rows?run=large&sort=total_tokens",
    "sort 125,000 questions by mean score": "runs/large/questions?sort=score",
    "reward by step, 100,000 rollouts": "runs/training/steps",
    "compare two runs of 50,000": "compare/medium-a/medium-b",
    "pivot 1,000,000 rows by eval and model": "pivot?rows=name&columns=model",
}
SCREENS = {"Runs": "/", "The run of 500,000": "/runs/large", "Table": "/table"}
LIVE_SECONDS = 10
FIRST_LINE = """window.drawn = new Promise(done => new MutationObserver(() => {
    if (document.querySelector('tr[aria-busy=false]')) requestAnimationFrame(() => done(performance.now()));
}).observe(document, {childList: true, subtree: true, attributes: true}))"""
FRAMES = """seconds => new Promise(done => {
    const times = [], figures = new Set();
    requestAnimationFrame(function frame(now) {
        times.push(now);
        figures.add(document.querySelector('output')?.textContent);
        if (now - times[0] < seconds * 1000) requestAnimationFrame(frame);
        else done([times.slice(1).map((time, i) => time - times[i]), figures.size]);
    });
})"""


def report(label, value, unit, target=None, note=""):
    verdict = "" if target is None else f"{'under' if value < target else 'OVER'} {target:,}"
    print(f"{label:<46}{value:>9,.1f} {unit:<3} {verdict:<12}{note}", flush=True)


def percentile(values, share):
    return sorted(values)[int(share * (len(values) - 1))]


def time_requests(viewer, server, requests, repeats, target):
    with httpx.Client(base_url=f"{viewer.url}/api/", timeout=120, trust_env=False) as client:
        for label, path in requests.items():
            cpu = cpu_seconds(server)
            times = [client.get(path).raise_for_status().elapsed.total_seconds() * 1000 for _ in range(repeats)]
            cpu = (cpu_seconds(server) - cpu) * 1000 / repeats
            report(label, statistics.median(times), "ms", target, f"first {times[0]:,.0f} ms, CPU {cpu:,.0f} ms")


def cpu_seconds(process):
    return sum(process.cpu_times()[:2])


def time_first_screens(viewer, browser):
    for label, path in SCREENS.items():
        times, cpu = [], []
        for _ in range(5):
            with browser.new_context() as context:  # Nothing is cached.
                page = context.new_page()
                page.add_init_script(FIRST_LINE)
                page.goto(viewer.url + path)
                times.append(page.evaluate("window.drawn"))
                devtools = context.new_cdp_session(page)
                devtools.send("Performance.enable")
                metrics = devtools.send("Performance.getMetrics")["metrics"]
                cpu += [metric["value"] * 1000 for metric in metrics if metric["name"] == "ProcessTime"]
        report(
            f"First screen: {label}",
            statistics.median(times),
            "ms",
            1_000,
            f"tab's CPU {statistics.median(cpu):.0f} ms",
        )


def time_write_to_socket(viewer, store):
    run, times = new_run("live", "test_live"), []
    store.log_experiment(run)
    with connect(f"{viewer.socket_url}?cursor={store.last_change()}", proxy=None) as connection:
        for row in rows_of(run, 50, random.Random(0)):
            time.sleep(random.uniform(0, 0.1))
            started = time.perf_counter()
            store.log(row)
            assert json.loads(connection.recv(30))["type"] == "log"
            times.append((time.perf_counter() - started) * 1000)
    report("From log() to a socket", statistics.median(times), "ms", 150, f"p95 {percentile(times, 0.95):.0f} ms")


def write_steadily(path, stop):
    store, run = SqliteEvaluationRowStore(path), new_run("flood", "test_live")
    store.log_experiment(run)
    started = time.perf_counter()
    for count, row in enumerate(rows_of(run, 10**6, random.Random(0))):
        store.log(row)
        if count % 20 == 0 and stop.wait(max(0, started + count / 1_000 - time.perf_counter())):
            break
    store.close()
    report("  rows written a second", count / (time.perf_counter() - started), "")


def time_frames(viewer, browser, path):
    processes = multiprocessing.get_context("spawn")
    stop = processes.Event()
    writer = processes.Process(target=write_steadily, args=(path, stop))
    writer.start()
    try:
        with browser.new_context() as context:
            page = context.new_page()
            page.goto(f"{viewer.url}/runs/flood?sort=-index")  # The newest rows first, so that every line changes.
            page.wait_for_selector("output")
            gaps, updates = page.evaluate(FRAMES, LIVE_SECONDS)
        note = f"p99 gap {percentile(gaps, 0.99):.0f} ms, {updates} updates"
        report("Frames a second while rows pour in", len(gaps) / LIVE_SECONDS, "", note=note)
    finally:
        stop.set()
        writer.join()


def time_running_figures(viewer, server, store):
    finished = store.get_experiment("large")
    store.log_experiment(finished.model_copy(update={"status": "running", "summary": None, "pid": os.getpid()}))
    store.flush()
    try:
        time_requests(viewer, server, {"figures so far of a running run of 500,000": "runs/large/progress"}, 1, None)
    finally:
        store.log_experiment(finished)
        store.flush()


def measure_idle(viewer, server):
    with connect(f"{viewer.socket_url}?watch=true", proxy=None):
        time.sleep(1)
        before = cpu_seconds(server)
        time.sleep(10)
        report("Idle CPU, with a page open", (cpu_seconds(server) - before) * 10, "%", 2)
    report("Memory", server.memory_info().rss / 1e6, "MB", 200)


def main(path):
    if not path.exists():
        print(f"Building {path}, which takes a few minutes.", flush=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            build(Path(folder) / path.name)
            (Path(folder) / path.name).rename(path)
    store = SqliteEvaluationRowStore(path)
    for run in ("live", "flood"):
        store.delete_experiment(run)
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}, store {path.stat().st_size / 1e9:.1f} GB")
    with Viewer(path) as viewer:
        server = psutil.Process(viewer.process.pid)
        with chromium() as browser:
            time_first_screens(viewer, browser)
            time_frames(viewer, browser, path)
        time_requests(viewer, server, PAGES, 7, 100)
        time_write_to_socket(viewer, store)
        time_requests(viewer, server, WHOLE, 1, None)
        time_running_figures(viewer, server, store)
        measure_idle(viewer, server)
    print(f"load {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else f"{tempfile.gettempdir()}/ep-viewer-benchmark.db"))
