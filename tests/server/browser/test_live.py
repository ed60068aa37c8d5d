"""The page while things happen to it."""

import asyncio
import re
import signal
import subprocess
import sys
import threading

import pytest
from playwright.sync_api import expect

from eval_protocol.models import Message
from tests.server.browser.test_views import lines, panel, transcript
from tests.server.support import Viewer, add_run, make_row, start_run, write
from tests.support.model_server import add_numbers, last_text

pytestmark = pytest.mark.real

EVAL = """
from eval_protocol import EvaluateResult, EvaluationRow, Message, evaluation_test

ROWS = [EvaluationRow(messages=[Message(role="user", content=f"{{n}} + 1")], ground_truth=str(n + 1)) for n in range(6)]

@evaluation_test(input_rows=[ROWS], completion_params=[{params!r}], passed_threshold=1)
def test_sums(row: EvaluationRow) -> EvaluationRow:
    row.evaluation_result = EvaluateResult(score=row.get_answer() == row.ground_truth)
    return row
"""


@pytest.fixture
def held_eval(tmp_path, model_server):
    """pytest in another process. Its model answers four rows at once, and the last two when the event is set."""
    release = threading.Event()

    async def answer(request):
        while last_text(request)[0] in "45" and not release.is_set():
            await asyncio.sleep(0.02)
        return add_numbers(request)

    model_server.script = answer
    (tmp_path / "test_sums.py").write_text(EVAL.format(params=model_server.params()))
    started = []

    def start():
        command = [sys.executable, "-m", "pytest", "-q"]
        started.append(subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True))
        return started[0], release

    yield start
    for process in started:
        process.kill()
        process.communicate()


def test_rows_arrive_from_a_separate_pytest_process_which_links_to_its_run(page, held_eval):
    page.goto("/")
    expect(page.get_by_text("No runs yet")).to_be_visible()
    process, release = held_eval()
    expect(lines(page)).to_contain_text(re.compile("test_sums.*Running.*4 / 6"))
    page.get_by_role("table").get_by_role("link", name="test_sums").click()
    expect(lines(page).get_by_text("Running")).to_have_count(2)
    release.set()
    expect(panel(page, "Scored")).to_contain_text("6of 6 rollouts")
    expect(page.get_by_text("Passed")).to_be_visible()
    expect(lines(page).get_by_text("Running")).to_have_count(0)
    assert page.url in process.stdout.read()


def test_a_killed_run_turns_to_aborted(page, held_eval):
    process, _ = held_eval()
    page.goto("/runs/latest")
    expect(panel(page, "Scored")).to_contain_text("4of 6 rollouts")
    expect(lines(page).get_by_text("Running")).to_have_count(2)  # A row is stored once it has run for a moment.
    process.kill()
    process.wait()
    expect(lines(page).get_by_text("Aborted", exact=True)).to_have_count(2)
    expect(page.get_by_text("This run stopped before its end")).to_be_visible()


def test_an_open_transcript_grows_turn_by_turn(page, store):
    run = start_run(store)
    row = make_row(run, 0, None)
    write(store, row)
    page.goto("/runs/run?row=run-0-0")
    expect(transcript(page)).to_contain_text("Still running")
    for turn in range(1, 4):
        row.messages.append(Message(role="assistant", content=f"guess {turn}"))
        store.log_progress(row, turn)
        expect(transcript(page).get_by_role("article").last).to_contain_text(f"guess {turn}")
    write(store, make_row(run, 0, 1, reason="Solved"))
    expect(panel(page, "Result")).to_contain_text("Solved")
    expect(transcript(page)).not_to_contain_text("Still running")


def test_the_page_survives_a_restart_of_the_server_and_catches_up(page, store, viewer):
    run = start_run(store)
    write(store, make_row(run, 0))
    page.goto("/runs/run")
    expect(lines(page)).to_have_count(1)
    viewer.stop(signal.SIGKILL)
    expect(page.get_by_text("Disconnected")).to_be_visible()
    expect(lines(page)).to_have_count(1)
    write(store, make_row(run, 1))
    viewer.start()
    expect(lines(page)).to_have_count(2)
    expect(page.get_by_text("Live", exact=True)).to_be_visible()
    write(store, make_row(run, 2))
    expect(lines(page)).to_have_count(3)


def test_a_deleted_run_leaves_the_page(page, store):
    add_run(store, "run", [1])
    page.goto("/runs/run")
    expect(lines(page)).to_have_count(1)
    store.delete_experiment("run")
    expect(page.get_by_text("No run matches 'run'")).to_be_visible()


def test_the_printed_link_with_its_token_opens_a_live_page(browser, db_path, store):
    with Viewer(db_path, "--token", "a-token-that-is-long-enough") as viewer, browser.new_context() as context:
        page = context.new_page()
        page.goto(viewer.link)
        expect(page.get_by_text("Live", exact=True)).to_be_visible()
        assert page.url == f"{viewer.url}/"
        add_run(store, "run", [1])
        expect(lines(page)).to_have_count(1)
