"""Labelling by keyboard."""

import re
import signal

import pytest
from playwright.sync_api import expect

from eval_protocol.dataset_logger import labels_of
from tests.server.browser.test_live import held_eval as held_eval
from tests.server.support import finish_run, make_row, start_run

pytestmark = pytest.mark.real


def bar(page):
    return page.get_by_role("region", name="Your label")


def write_note(page, text):
    page.keyboard.press("n")
    page.keyboard.press("End")
    page.keyboard.type(text)


def stored(store, run="run"):
    return {key: (label.passed, label.note, label.drawn_at_random) for key, label in labels_of(store, run).items()}


def test_the_queue_is_blind_outlasts_a_restart_and_feeds_the_report(page, viewer, store):
    run = start_run(store)
    finish_run(store, run, [make_row(run, index, reason="Looks right") for index in range(3)])
    page.goto("/runs/run?tab=label")
    queue, wanted = page.get_by_role("region", name="Queue"), {}

    def shown():
        expect(bar(page)).to_contain_text("No label")
        expect(page.get_by_text("Looks right")).to_have_count(0)
        return f"run-{re.search(r'Question (.)', queue.inner_text())[1]}-0"

    wanted[shown()] = (False, "just <b>wrong</b>", True)
    page.keyboard.press("j")
    write_note(page, "just <b>wrong</b>")
    page.keyboard.press("Enter")
    page.keyboard.press("f")
    expect(queue).to_contain_text("Looks right")
    page.keyboard.press("j")

    second = shown()
    viewer.stop(signal.SIGKILL)
    page.keyboard.press("p")
    expect(bar(page)).to_contain_text("was not saved")
    viewer.start()
    expect(page.locator(".connection")).to_have_text("Live")
    expect(queue).to_contain_text("1 label, 1 drawn at random")
    page.keyboard.type("pj")
    wanted[second] = (True, "", True)

    expect(queue).to_contain_text("2 labels")
    wanted[shown()] = (True, "", True)
    page.keyboard.type("pj")
    expect(queue).to_contain_text("No scored row is left")
    assert (stored(store), len(wanted)) == (wanted, 3)

    page.get_by_role("button", name="Agreement").click()
    expect(page.get_by_role("region", name="Confusion matrix").locator("tbody td")).to_have_text(["2", "0", "1", "0"])
    expect(page.get_by_role("region", name="Disagreements")).to_contain_text("just <b>wrong</b>")
    page.get_by_text("Dataset", exact=True).click()
    with page.expect_download() as download:
        page.get_by_text("Failing questions").click()
    assert len(download.value.path().read_text().splitlines()) == 1


def test_two_tabs_and_a_running_eval_lose_nothing(page, get, store, held_eval):
    process, release = held_eval()
    page.goto("/")
    expect(page.get_by_text("test_sums").first).to_be_visible(timeout=120_000)
    page.goto("/runs/latest?tab=label")
    expect(bar(page)).to_contain_text("No label")
    page.keyboard.press("p")
    expect(bar(page)).to_contain_text("Saved, not drawn at random")
    run = get("runs/latest")["experiment_id"]
    (first,) = stored(store, run)

    other = page.context.new_page()
    other.goto(f"/runs/{run}?row={first}")
    expect(bar(other)).to_contain_text("Saved")
    write_note(page, "mine")
    write_note(other, "theirs")
    other.keyboard.press("Enter")
    other.keyboard.press("f")
    expect(bar(page).get_by_role("button", name="Fail")).to_have_attribute("aria-pressed", "true")
    page.keyboard.press("Enter")
    expect(bar(page)).to_contain_text("labelled fail elsewhere, with the note 'theirs'")
    expect(bar(page).get_by_label("Note")).to_have_value("mine")
    assert stored(store, run) == {first: (False, "theirs", False)}
    page.keyboard.press("p")
    expect(bar(other).get_by_label("Note")).to_have_value("mine")

    rest = [row["rollout_id"] for row in get("rows", run=run, min_score=1)["rows"] if row["rollout_id"] != first]
    other.goto(f"/rows/{rest[0]}")
    expect(bar(other)).to_contain_text("No label")
    release.set()
    other.keyboard.press("f")
    expect(bar(other)).to_contain_text("Saved, not drawn at random")
    assert process.wait(120) == 0
    assert stored(store, run) == {first: (True, "mine", False), rest[0]: (False, "", False)}
    assert [row["score"] for row in get("rows", run=run)["rows"]] == [1] * 6
