"""In Chromium: links that list their own rows, states that say why, and the report from disk."""

import re
import signal

import pytest
from click.testing import CliRunner
from playwright.sync_api import expect

from eval_protocol.cli import main
from eval_protocol.models import Message
from tests.server.browser.test_views import HOSTILE, button, lines, panel, transcript
from tests.server.support import (
    Viewer,
    add_priced_run,
    add_run,
    add_steered_run,
    finish_run,
    make_row,
    start_run,
    write,
)
from tests.server.test_what_happened import RULES, with_calls

pytestmark = pytest.mark.real

FIGURES = "rows => rows.map(row => [...row.cells].map(cell => cell.textContent).join(' '))"


def figures_on(page):
    table = page.get_by_role("table", name="Standings")
    expect(table).to_be_visible()
    return [line.split() for line in table.locator("tbody tr").evaluate_all(FIGURES)]


def test_the_report_opens_from_disk_with_the_figures_of_the_terminal_and_the_viewer(browser, page, store, tmp_path):
    add_priced_run(store, "weak", [0] * 15 + [1] + ["HTTP 500"], dollars=0.000123)
    add_priced_run(store, "strong", [1] * 15 + [0] * 2, dollars=0.01)
    run = start_run(store, "unpriced", name=HOSTILE[0], model="<b>bold</b>")
    answer = "\n\n".join([*HOSTILE, "</script> a zebra, $x^2$"])
    finish_run(store, run, [make_row(run, i, float(i < 1), answer="no" if i else answer) for i in range(17)])
    file = tmp_path / "report.html"
    printed = (
        CliRunner().invoke(main, ["report", "weak", "strong", "unpriced", "--by", "topic", "-o", str(file)]).stdout
    )
    in_terminal = [
        line.split() for line in printed.partition("\nCost is")[0].splitlines() if line[:4] not in ("", "Run ")
    ]

    with browser.new_context(offline=True, viewport={"width": 1280, "height": 800}) as context:
        report, faults = context.new_page(), []
        report.on("pageerror", lambda error: faults.append(str(error)))
        report.on("console", lambda message: message.type == "error" and faults.append(message.text))
        report.on("request", lambda request: request.url.startswith(file.as_uri()) or faults.append(request.url))
        report.goto(file.as_uri())
        in_file = figures_on(report)
        assert in_file == in_terminal
        assert len(in_terminal) == 12
        expect(report.locator(".recharts-scatter-symbol")).to_have_count(2)
        button(report, "Transcripts").click()
        expect(lines(report).first).to_contain_text("HTTP 500")
        report.get_by_label("Search transcripts").fill("ZEBRA")
        expect(lines(report)).to_have_count(1)
        lines(report).click()
        report.reload()
        expect(transcript(report)).to_contain_text("</script> a zebra")
        expect(report.locator(".katex").last).to_be_visible()
        assert (report.evaluate("window.ran"), faults) == (None, [])

    page.goto("/choose?run=weak&run=strong&run=unpriced")
    page.get_by_label("Split by").select_option(label="dataset_info.topic")
    expect(page.get_by_text("dataset_info.topic = odd").last).to_be_visible()
    assert [line[1:] for line in figures_on(page)] == [line[1:] for line in in_file]


def test_a_bar_a_cause_and_a_cell_open_their_own_rows(page, store):
    run = start_run(store)
    rows = [make_row(run, i, score) for i, score in enumerate([1, 0, 0, *(f"Cause {n}" for n in range(10))])]
    for row, ending in zip(rows, "ABB", strict=False):
        row.input_metadata.dataset_info = {"prompt": RULES + ending}
    finish_run(store, run, rows)
    page.goto("/runs/run?show=unscored")
    button(page, "Score 0: 2 rows").click()
    expect(lines(page)).to_have_count(2)
    page.go_back()
    expect(lines(page)).to_have_count(10)
    button(page, "7 more causes").click()
    panel(page, "Scored").get_by_role("button", name="Cause 9").click()
    expect(lines(page)).to_have_count(1)

    page.goto("/table?show=failing")
    page.get_by_role("main").get_by_role("link", name="Pivot").click()
    cells = page.get_by_role("table", name="Pivot").get_by_role("cell")
    expect(cells).to_have_text([re.compile("2 rows")])
    page.goto("/pivot?rows=dataset_info.prompt&then_by=none&min_score=0")
    expect(page.get_by_role("rowheader")).to_have_text([re.compile(r"A$"), re.compile(r"B$")])
    cells.nth(1).get_by_role("link").click()
    expect(lines(page)).to_have_count(2)

    page.goto('/table?filterConfig=[{"filters":[{"field":"score","operator":"<","value":"0,9"}]}]')
    expect(page.get_by_role("alert")).to_contain_text("needs a number")
    expect(button(page, "Export")).to_be_disabled()


def test_calls_words_and_exact_text(page, store):
    for name, language in (("a", "French"), ("b", "German")):
        run = start_run(store, name)
        row = with_calls(make_row(run, 0, float(name == "a"), question=f"{RULES}In {language}."), 2)
        row.execution_metadata.calls[1].duration_seconds = 1.5
        row.messages.append(Message(role="tool", content='{"907":"3x4 ->","15":1}'))
        finish_run(store, run, [row, make_row(run, 1, 1 if name == "a" else "HTTP 500")])
    page.goto("/compare")
    page.get_by_role("combobox", name="B").select_option("b")
    page.get_by_role("combobox", name="A").select_option("a")
    expect(panel(page, "What changed").locator("del, ins")).to_have_text(["French", "German"])
    expect(lines(page)).to_have_text([re.compile("Question 1.*Error")])
    button(page, "Regressed").click()
    expect(lines(page)).to_contain_text(["Follow the house"])
    lines(page).click()
    button(page, "What changed").click()
    expect(transcript(page).locator("ins").last).to_have_text("German")

    page.goto("/runs/a?row=a-0-0&view=calls")
    page.get_by_role("link", name="Open as a page").click()
    branch = panel(page, "Branch 1, the main one")
    branch.get_by_role("button", name="1.5s").click()
    expect(branch.locator(".turn")).to_have_count(4)
    button(page, "Plain").click()
    expect(page.locator("pre")).to_have_text('{"907":"3x4 ->","15":1}')
    expect(page.locator("pre")).to_have_css("font-feature-settings", '"calt" 0, "liga" 0')


def test_training_draws_its_curves_and_keeps_to_the_steps_that_it_has(page, store):
    run = add_steered_run(store)
    calls = [{"new_prompt_ids": [5], "completion_ids": [7, 8]}, {"new_prompt_ids": [6], "completion_ids": [9]}]
    training = {"step": 3, "group_id": "g3", "tokens_in_loss": 3}
    write(store, make_row(run, 3, training=training, tokens=calls))
    page.goto("/runs/run?step=999")
    expect(page.get_by_text("This run has no step 999")).to_be_visible()
    button(page, "Go to its latest").click()
    for title in ("Reward by step", "Groups with no variance", "Parts of the reward", "Mistakes of a rollout"):
        expect(panel(page, title).locator(".recharts-line")).to_have_count(2)
    page.get_by_role("slider").click(position={"x": 2, "y": 8})
    expect(lines(page).first).to_contain_text("Replaced, not trained on")
    page.keyboard.press("]")
    expect(page.get_by_role("heading", name="Step 2")).to_be_visible()
    page.get_by_role("link", name="Open validation").click()
    expect(page.get_by_role("link", name="Validation of run")).to_be_visible()
    expect(lines(page)).to_have_text([re.compile("Question 2")])
    expect(page.get_by_text("No variance")).to_have_count(0)
    page.goto("/rows/run-3-0?view=tokens")
    expect(page.locator(".facts div", has_text=re.compile("Samples|In the loss"))).to_have_text(
        ["Samples2", "In the loss3"]
    )


def test_a_stopped_run_counts_what_never_began_and_a_chart_tells_its_bars_apart(page, store):
    run = start_run(store, "stopped", name="test_other", total=10, status="aborted")
    write(store, make_row(run, 0), make_row(run, 1, "HTTP 500"))
    page.goto("/runs/stopped")
    expect(panel(page, "Scored")).to_contain_text("Never began8")
    expect(page.get_by_text("so far")).to_have_count(0)

    for number, score in enumerate([0, "HTTP 500", *[1] * 10]):
        add_run(store, f"run{number}", [score], model=f"openai/model-{number}")
    page.goto("/pivot?rows=name&then_by=none&columns=model")
    bars = page.locator(".recharts-bar-rectangle path")
    # The score of 0 has a sliver, and the run with no score has no bar.
    expect(bars).to_have_count(12)
    drawn = bars.evaluate_all("bars => bars.map(bar => [getComputedStyle(bar).fill, bar.getBBox().height])")
    assert len({colour for colour, _ in drawn}) == 12
    assert 0 < min(height for _, height in drawn) < 5


def test_next_goes_on_when_the_open_row_is_far_out_of_view(page, store):
    add_run(store, "run", [1] * 600)
    page.goto("/runs/run?row=run-0-0&at=0")
    expect(lines(page).first).to_contain_text("Question 0?")
    page.locator(".grid").evaluate("grid => grid.scrollTo(0, grid.scrollHeight)")
    expect(page.get_by_text("Question 599?")).to_be_attached()
    button(page, "Next (j)").click()
    expect(transcript(page)).to_contain_text("Question 1?")


def test_the_page_says_when_the_token_is_wrong_or_the_server_is_frozen(browser, db_path):
    with Viewer(db_path, "--token", "a" * 16) as viewer, browser.new_context() as context:
        page = context.new_page()
        page.goto(viewer.url)
        expect(page.get_by_role("heading", name="This viewer needs its token")).to_be_visible()
        page.goto(viewer.link)
        expect(page.locator(".connection")).to_have_text("Live")
        viewer.process.send_signal(signal.SIGSTOP)
        try:
            expect(page.locator(".connection")).to_have_text("Not answering")
        finally:
            viewer.process.send_signal(signal.SIGCONT)
        expect(page.locator(".connection")).to_have_text("Live")
        viewer.stop()
        viewer._arguments = ("--token", "b" * 16)
        viewer.start()
        expect(page.locator(".connection")).to_have_text("Token needed")
