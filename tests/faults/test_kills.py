"""SIGKILL at random moments, each time followed by --ep-resume. All hundred: pytest tests/faults -m real -s"""

import random
import shutil
import signal
import sqlite3
import tempfile
import time
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path

import pytest

from eval_protocol.dataset_logger import SqliteEvaluationRowStore
from tests.faults import runs
from tests.faults.forked import ForkedPytest


def wait_for_a_moment(chance, process, folder, requests, requests_left):
    """Events lead to the narrow moments, which a random delay alone would seldom hit."""
    midway = chance.randint(1, max(requests_left, 1))
    moments = [
        (lambda: True, 0.3 if isinstance(process, ForkedPytest) else 0.7),
        (runs.store_path(folder).exists, 0.03),
        (lambda: len(requests()) >= midway, 0.05),
        (lambda: len(requests()) >= requests_left, 0.12),
    ]
    ((has_come, longest_delay),) = chance.choices(moments, weights=(1, 1, 6, 2))
    while not has_come() and process.poll() is None:
        time.sleep(0.001)
    time.sleep(chance.uniform(0, longest_delay))


def committed_scores(folder):
    """As another process sees them while the run is alive. Reading must not create the store."""
    address = f"{runs.store_path(folder).as_uri()}?mode=ro"
    with suppress(sqlite3.OperationalError), closing(sqlite3.connect(address, uri=True)) as db:
        return dict(db.execute("SELECT rollout_id, score FROM rollouts WHERE outcome = 'scored'"))
    return {}


def finished_rollouts(folder):
    """From a copy, so that it is the resumed run that meets the files as the kill left them."""
    if not runs.store_path(folder).exists():
        return {}
    with tempfile.TemporaryDirectory() as scratch:
        shutil.copytree(folder / "store", Path(scratch, "store"))
        with closing(SqliteEvaluationRowStore(runs.store_path(Path(scratch)))) as store:
            rows = store.read()
            with closing(store.connect()) as db:
                assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    assert "running" not in {row.get_outcome() for row in rows}
    return {row.execution_metadata.rollout_id: row for row in rows if row.rollout_status.is_finished()}


def kill_and_resume(chance, folder, server, kills, forked):
    """Kill up to `kills` runs of one eval, then let it finish. Returns how much was done at each kill."""
    finished, progress = {}, []
    for number in range(kills + 1):
        caller = f"{folder.name}-{number}"
        process = runs.start(folder, server, *["--ep-resume"] * (number > 0), caller=caller, forked=forked)
        seen = {}
        if number < kills:
            left = 2 * (runs.QUESTIONS * runs.RUNS - len(finished))
            wait_for_a_moment(chance, process, folder, lambda caller=caller: runs.requests_of(server, caller), left)
            seen = committed_scores(folder)
            process.kill()
        status, output = runs.finish(process)
        assert status in (0, -signal.SIGKILL), output

        before, finished = finished, finished_rollouts(folder)
        assert {key: finished[key].get_score() for key in seen} == seen
        assert all(finished[key].created_at == row.created_at for key, row in before.items())
        begun = Counter(map(runs.question_of, filter(runs.is_first_turn, runs.requests_of(server, caller))))
        kept = Counter(int(row.input_metadata.row_id) for row in before.values())
        assert max((begun + kept).values(), default=0) <= runs.RUNS, "A finished rollout was generated again."
        if status == 0:
            break
        progress.append(len(finished))
    return progress


@pytest.mark.parametrize("kills", [3, pytest.param(100, marks=pytest.mark.real)])
def test_killed_runs_resume_to_the_results_of_an_undisturbed_one(server, undisturbed, tmp_path, kills):
    chance, progress = random.Random(kills), []
    while len(progress) < kills:
        folder = Path(tempfile.mkdtemp(dir=tmp_path))
        progress += kill_and_resume(chance, folder, server, min(3, kills - len(progress)), forked=kills == 100)
        assert runs.results(folder) == undisturbed
        server.requests.clear()
        server.headers.clear()

    total = runs.QUESTIONS * runs.RUNS
    stages = Counter("none" if done == 0 else "all" if done == total else "some" for done in progress)
    print(f"\n{len(progress)} kills. Rollouts that were in the store at the time: {dict(stages)}")
    assert kills < 100 or min(stages["none"], stages["some"], stages["all"]) > 0
