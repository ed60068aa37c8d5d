"""Each view, in Chromium, against the real server."""

import csv
import json
import re
from urllib.parse import quote

import pytest
from playwright.sync_api import expect

from eval_protocol.models import Message, MetricResult
from tests.server.support import add_run, finish_run, make_row, start_run, write

pytestmark = pytest.mark.real

PIXEL = "data:image/gif;base64,R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7"


def lines(page):
    return page.locator(".grid tbody tr")


def panel(page, name):
    return page.get_by_role("region", name=name, exact=True)


def button(page, name):
    return page.get_by_role("button", name=name)


def transcript(page):
    return page.get_by_role("complementary", name="Transcript")


def test_runs_show_their_figures_and_trend_and_lead_to_a_comparison(page, store):
    add_run(store, "old", [1] * 14 + [0] * 6, passed=True)
    add_run(store, "other", [1], name="test_other")
    add_run(store, "new", [1] * 6 + [0] * 12 + ["HTTP 500"] * 2, passed=False)
    page.goto("/")
    expect(lines(page)).to_have_count(3)
    expect(lines(page).first).to_contain_text(re.compile(r"Failed0\.333.*0\.\d+ to 0\.\d+18 / 202 unscored"))
    expect(panel(page, "Trend of test_math").locator(".recharts-scatter-symbol")).to_have_count(2)
    page.get_by_role("navigation", name="Evals").get_by_role("link", name="test_math").click()
    expect(lines(page)).to_have_count(2)
    for key in "jxjx":
        page.keyboard.press(key)
    page.get_by_role("link", name="Compare these two").click()
    expect(page).to_have_url("/compare/old/new")


def test_a_run_is_sorted_filtered_searched_and_exported(page, store):
    run = start_run(store)
    scores = [1, 0, "HTTP 500", 0, 1]
    finish_run(store, run, [make_row(run, i, score, answer=f"=reply{i}") for i, score in enumerate(scores)])
    page.goto("/runs/run")
    expect(panel(page, "Score")).to_contain_text("0.500")
    expect(panel(page, "Scored")).to_contain_text("4of 5 rollouts")

    def shows(*numbers):
        expect(lines(page)).to_have_text([re.compile(rf"Question {number}\?") for number in numbers])

    shows(0, 1, 2, 3, 4)
    page.get_by_role("columnheader", name="Score").get_by_role("button").click()
    shows(1, 3, 0, 4, 2)
    panel(page, "Scored").get_by_role("button", name="HTTP 500").click()
    shows(2)
    button(page, "Remove filter: HTTP 500").click()
    button(page, "Score 0: 2 rows").click()
    shows(1, 3)
    page.keyboard.press("/")
    page.keyboard.type("reply3")
    shows(3)
    page.reload()
    shows(3)

    page.get_by_text("Export").click()
    with page.expect_download() as download:
        page.get_by_role("link", name="CSV").click()
    with open(download.value.path(), encoding="utf-8-sig") as file:
        assert [line["answer"] for line in csv.DictReader(file)] == ["'=reply3"]

    page.get_by_text("Filter", exact=True).click()
    page.get_by_label("Field", exact=True).fill("answer")
    page.get_by_label("Value").fill("nothing")
    page.keyboard.press("Enter")
    expect(page.get_by_text("No rows match")).to_be_visible()
    button(page, "Clear the search and filters").click()
    shows(1, 3, 0, 4, 2)


def test_repeats_unfold_and_the_keyboard_walks_through_transcripts(page, store):
    add_run(store, "run", [[1, 0], [0, 0]])
    page.goto("/runs/run")
    expect(lines(page)).to_have_count(2)
    expect(lines(page).first).to_contain_text("0.5")
    page.keyboard.press("j")
    page.keyboard.press("ArrowRight")
    expect(lines(page)).to_have_count(4)
    for key, opened in [("Enter", "run-0-0"), ("j", "run-0-1"), ("j", "run-1-0"), ("k", "run-0-1")]:
        page.keyboard.press(key)
        expect(transcript(page).get_by_role("heading", level=2)).to_contain_text(opened)
    page.keyboard.press("Escape")
    expect(transcript(page)).to_be_hidden()
    page.get_by_label("Group repeats").uncheck()
    expect(page.get_by_text("4 rows")).to_be_visible()


def test_a_long_run_draws_only_what_is_in_view_and_a_link_keeps_its_place(page, store):
    add_run(store, "run", [1] * 2_000)
    page.goto("/runs/run")
    expect(page.get_by_text("2,000 rows", exact=True)).to_be_visible()
    page.locator(".grid").evaluate("grid => grid.scrollTo(0, grid.scrollHeight)")
    expect(page.get_by_text("Question 1999?")).to_be_in_viewport()
    assert lines(page).count() < 50
    page.goto("/runs/run?row=run-1299-0&at=1299")
    expect(page.locator("tr[aria-selected=true]")).to_contain_text("Question 1299?")
    expect(page.locator("tr[aria-selected=true]")).to_be_in_viewport()
    page.keyboard.press("j")
    expect(transcript(page)).to_contain_text("Question 1300?")


def test_a_transcript_shows_every_kind_of_content(page, store):
    row = make_row(start_run(store), answer="**Done**: $x^2$ costs $5.", reason="Looks right", rollout_id="a/b #1%")
    row.messages[0].content = [{"type": "text", "text": "See"}, {"type": "image_url", "image_url": {"url": PIXEL}}]
    call = {"id": "c", "function": {"name": "weather", "arguments": '{"city": "Rome"}'}}
    step = {"step": 1, "reward": 0.25}
    row.messages[1:1] = [
        Message(role="assistant", reasoning_content="private musing", tool_calls=[call], control_plane_step=step),
        Message(role="tool", tool_call_id="c", content="sunny"),
    ]
    row.evaluation_result.metrics = {"brevity": MetricResult(score=0.5, reason="A little long")}
    write(store, row)
    page.goto("/runs/run")
    lines(page).click()
    page.get_by_role("link", name="Open as a page").click()
    page.reload()
    expect(panel(page, "Result")).to_contain_text(re.compile("Looks right.*brevity.*A little long"))
    expect(page.locator(".prose strong")).to_have_text("Done")
    expect(page.locator(".katex")).to_have_count(1)
    expect(page.locator("img.picture")).to_have_js_property("naturalWidth", 1)
    expect(page.locator(".call")).to_contain_text(re.compile("weather.*Rome.*sunny", re.DOTALL))
    expect(page.get_by_text("reward +0.25")).to_be_visible()
    expect(page.get_by_text("private musing")).to_be_hidden()
    page.get_by_text("Reasoning").click()
    expect(page.get_by_text("private musing")).to_be_visible()
    button(page, "Plain").click()
    expect(page.get_by_text("**Done**: $x^2$ costs $5.")).to_be_visible()
    button(page, "JSON").click()
    expect(page.locator("pre.block")).to_contain_text('"rollout_id": "a/b #1%"')


def test_a_comparison_lists_changes_and_puts_transcripts_side_by_side(page, store):
    add_run(store, "a", [1] * 12 + [0] * 2)
    add_run(store, "b", [0] * 10 + [1] * 3 + [0])
    page.goto("/compare")
    page.get_by_role("link", name="Compare the last two runs").click()
    expect(panel(page, "Paired difference, B minus A")).to_contain_text(re.compile(r"0\.643.*B is worse"))
    expect(lines(page)).to_have_count(10)
    button(page, "Improved").click()
    expect(lines(page)).to_have_count(1)
    lines(page).click()
    page.reload()
    for side, score in (("A", "0"), ("B", "1")):
        expect(panel(page, f"Run {side}")).to_contain_text("Question 12?")
        expect(panel(page, f"Run {side}").locator(".badge.score")).to_have_text(score)
    page.keyboard.press("Escape")
    button(page, "Swap A and B").click()
    expect(page.locator(".badge", has_text="B is better")).to_be_visible()


def test_runs_with_a_slash_in_their_names_open_and_compare(page, store):
    add_run(store, "team/monday 100%", [1, 1, 1])
    add_run(store, "team/tuesday", [1, 0, 0])
    page.goto("/runs/team%2Fmonday%20100%25")
    expect(panel(page, "Score")).to_contain_text("1.000")
    expect(lines(page)).to_have_count(3)
    page.goto("/compare")
    page.get_by_role("link", name="Compare the last two runs").click()
    expect(panel(page, "Paired difference, B minus A")).to_contain_text("0.667")
    expect(lines(page)).to_have_count(2)


def test_training_shows_steps_groups_advantages_and_tokens(page, store):
    run = start_run(store, kind="training")
    tokens = [{"new_prompt_ids": [5, 6], "completion_ids": [7, 8], "logprobs": [-0.01, -4.0]}]
    for index, (step, rewards) in enumerate([(1, [1, 0]), (1, [0, 0]), (2, [1, 1])]):
        for repeat, reward in enumerate(rewards):
            training = {"step": step, "group_id": f"g{index}", "advantage": reward - sum(rewards) / 2}
            write(store, make_row(run, index, reward, repeat=repeat, training=training, tokens=tokens))
    page.goto("/runs/run")
    expect(panel(page, "Reward by step").locator(".recharts-line-dot")).to_have_count(2)
    expect(page.get_by_role("heading", name="Step 2")).to_be_visible()
    page.keyboard.press("[")
    expect(page.locator(".stepper")).to_contain_text("1 of 2 groups")
    expected = ["Question 0", r"\+0\.50", "\N{MINUS SIGN}0.50", "No variance"]
    expect(lines(page)).to_have_text([re.compile(text) for text in expected])
    lines(page).nth(1).click()
    transcript(page).get_by_role("button", name="Tokens").click()
    sampled = page.locator(".token.sampled[title]")
    expect(sampled).to_have_text(["7", "8"])
    assert len(set(sampled.evaluate_all("tokens => tokens.map(t => getComputedStyle(t).backgroundColor)"))) == 2


def test_the_table_and_pivot_links_of_eval_protocol_0_3(page, store):
    add_run(store, "linked", [1, 0, "failed"], invocation_id="abc")
    add_run(store, "unrelated", [1] * 5, invocation_id="xyz")
    item = {"field": "$.execution_metadata.invocation_id", "operator": "==", "value": "abc", "type": "text"}
    query = "?filterConfig=" + quote(json.dumps([{"logic": "AND", "filters": [item]}]))
    page.goto(f"/table{query}")
    expect(lines(page)).to_have_count(3)
    page.goto(f"/pivot{query}")
    cells = page.get_by_role("table", name="Pivot").get_by_role("cell")
    expect(cells).to_have_text([re.compile(r"0\.500.*2 of 3 rows")])
    page.get_by_role("combobox", name="Rows").select_option("row_id")
    expect(cells).to_have_count(3)
    expect(page.locator(".recharts-bar-rectangle path").first).to_be_visible()
    cells.nth(1).get_by_role("link").click()
    expect(lines(page)).to_have_text([re.compile("Question 1")])


def test_empty_missing_and_malformed_things_say_what_to_do(page, db_path):
    for path, said in [
        ("/", str(db_path)),
        ("/runs/nothing", "No run matches 'nothing'"),
        ("/rows/nothing", "No rollout has the id"),
        ("/table?filterConfig=[", "Invalid JSON"),
        ("/pivot?rows=scor", "There is no field 'scor'"),
        ("/compare", "Choose two runs"),
        ("/nowhere", "There is no such page"),
    ]:
        page.goto(path)
        expect(page.get_by_text(said)).to_be_visible()


def test_the_theme_follows_the_system_until_it_is_switched(page):
    def is_dark():
        return int(re.search(r"\d+", page.evaluate("getComputedStyle(document.body).backgroundColor"))[0]) < 50

    page.emulate_media(color_scheme="dark")
    page.goto("/")
    assert is_dark()
    button(page, "Switch between light and dark").click()
    page.reload()
    assert not is_dark()


HOSTILE = [
    "<script>window.ran = 1</script>",
    '<img src="/leak" onerror="window.ran = 1">',
    '<svg onload="window.ran = 1"></svg><iframe src="/leak"></iframe><style>body { display: none }</style>',
    "![picture](/leak) [link](javascript:window.ran=1) ![remote](https://example.invalid/leak.png)",
    "$\\href{javascript:window.ran=1}{x}$ $\\includegraphics{/leak}$ $\\def\\a{\\a}\\a$",
    "half \ud83d a pair, a \0 and " + ">" * 3_000,
]


def test_hostile_text_stays_text_in_every_view(page, store):
    text, requests = "\n\n".join(HOSTILE), []
    for name in "ab":
        run = start_run(store, name, name=HOSTILE[0], model=HOSTILE[1], description=text, failures=[text])
        row = make_row(run, 0, float(name == "a"), question=text, answer=text, reason=text)
        row.ground_truth = text
        image = {"type": "image_url", "image_url": {"url": "https://example.invalid/leak.png"}}
        call = {"id": "c", "function": {"name": text, "arguments": text}}
        row.messages += [
            Message(role=HOSTILE[1], content=[image], tool_calls=[call]),
            Message(role="user", content=">" * 9_000),
        ]
        finish_run(store, run, [row, make_row(run, 1, text)])
    page.on("request", lambda request: requests.append(request.url))
    side_by_side = "/compare/a/b?a=a-0-0&b=b-0-0"
    for path in ("/", "/runs/a", "/table", "/pivot?rows=answer", side_by_side, "/rows/a-0-0?view=json", "/rows/a-0-0"):
        page.goto(path)
        expect(page.get_by_text(HOSTILE[0]).first).to_be_visible()
        page.wait_for_load_state("networkidle")
        assert page.evaluate("window.ran") is None
        expect(page.locator("main").locator("script, iframe, style, img, [onload], [href^=javascript]")).to_have_count(
            0
        )
    expect(page.get_by_text("Image not loaded")).to_have_count(5)
    assert [url for url in requests if "leak" in url] == []
