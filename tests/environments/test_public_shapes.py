"""The defaults, on observations shaped like those of OpenEnv's public Echo, Wordle and MiniWoB."""

import base64
import io
import json
from contextlib import asynccontextmanager
from dataclasses import asdict, dataclass

import numpy as np
import pytest
from aiohttp import web
from PIL import Image
from pydantic import BaseModel

from eval_protocol import scorers
from eval_protocol.environments import image_part, trim_history
from eval_protocol.environments._observations import readable
from eval_protocol.environments._openenv import _server
from eval_protocol.environments._prompts import ObservationWriter
from eval_protocol.exceptions import UnavailableError
from eval_protocol.rollouts import OpenEnvRolloutProcessor
from tests.environments.support import calls, make_row, play, replies, steps, texts


@asynccontextmanager
async def replaying(fields, *answers):
    """A server that gives these answers in order, and yields its URL and what it was sent."""
    sent = []

    async def schema(request):
        return web.json_response(
            {"action": {"type": "object", "properties": {"metadata": {"type": "object"}, **fields}}}
        )

    async def session(request):
        socket, pending = web.WebSocketResponse(), list(answers)
        await socket.prepare(request)
        async for message in socket:
            if message.json()["type"] == "close" or not pending:
                break
            sent.append(message.json()["data"])
            await socket.send_str(pending.pop(0))
        return socket

    app = web.Application()
    app.add_routes([web.get("/schema", schema), web.get("/ws", session)])
    runner = web.AppRunner(app)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    try:
        yield f"http://127.0.0.1:{runner.addresses[0][1]}", sent
    finally:
        await runner.cleanup()


def seen(observation, reward=None, done=False):
    return json.dumps({"type": "observation", "data": {"observation": observation, "reward": reward, "done": done}})


def pixels_of(url):
    return np.array(Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))))


async def test_echo(model_server):
    def result(text, data):
        return {
            "tool_name": "shout",
            "result": {"content": [{"type": "text", "text": text}], "data": data},
            "error": None,
        }

    tool = {"name": "shout", "description": "Louder.", "input_schema": {"properties": {"words": {"type": "string"}}}}
    fields = {"type": {"const": "call_tool"}, "tool_name": {"type": "string"}, "arguments": {"type": "object"}}
    answers = [
        seen({"metadata": {"status": "ready"}}, 0.0),
        seen({"tools": [tool]}),
        seen(result("HI", "HI")),
        seen({"tool_name": "shout", "result": None, "error": {"error_type": "invalid_args", "message": "No words"}}),
        seen({"tool_name": "shout", "result": {"data": {"length": 2}}}),
    ]
    model_server.script = replies(calls(("shout", {"words": "hi"}), ("shout", {}), ("shout", {})), "Done.")
    async with replaying(fields, *answers) as (url, sent):
        row = await play(OpenEnvRolloutProcessor(env_base_url=url), model_server, make_row(task="Shout hi."))

    assert sent[1:3] == [
        {"type": "list_tools"},
        {"type": "call_tool", "tool_name": "shout", "arguments": {"words": "hi"}},
    ]
    assert (texts(row, "user"), texts(row, "tool")) == (["Shout hi."], ["HI", "Error: No words", '{"length": 2}'])
    assert (steps(row)[0]["reward"], row.get_termination_reason()) == (None, "stop")


async def test_wordle(model_server):
    rules = "[GAME] Find the word in six tries.\nPut each try in square brackets."

    def state(history, prompt="Wordle-v0"):
        messages = [{"sender_id": -1, "content": f"\n{rules}\n{history}", "category": "MESSAGE"}]
        private = {"metadata": {"raw_messages": messages}, "info": {"reward_signals": {"greens": 0.2}}}
        return {"prompt": prompt, "messages": messages, "current_player_id": 0, "legal_players": [0], **private}

    first = "\n[GAME] [house]\nH O U S E\nX G X X X"
    answers = seen(state("", rules), 0.0), seen(state(first), 0.0), seen(state(f"{first}\n[GAME] [power]"), 0.6, True)
    model_server.script = replies("[house]", " [power]\n")
    async with replaying({"message": {"type": "string"}}, *answers) as (url, sent):
        row = await play(OpenEnvRolloutProcessor(env_base_url=url), model_server)

    opening, second = texts(row, "user")
    assert sent[1:] == [{"message": "[house]"}, {"message": "[power]"}]
    assert (opening.count(rules), rules in second, "greens" in second) == (1, False, False)
    assert f"messages (continued):{first}" in second
    assert (scorers.environment_return(row).score, scorers.environment_win(row).score) == (0.6, 0)


@pytest.mark.parametrize("images", [False, True])
async def test_miniwob(model_server, images):
    tree = "RootWebArea 'A task'\n\t[3] button 'yes'\n\t[4] button 'no'"
    pixels = np.random.default_rng(0).integers(0, 256, (240, 320, 3))
    page = {"text": tree, "screenshot": pixels.tolist(), "goal": "Agree.", "axtree_txt": tree, "error": ""}
    answers = [
        seen(page | {"last_action_error": failed}, reward, reward)
        for failed, reward in ((False, 0), (True, 0), (False, True))
    ]
    assert len(answers[0]) > _server._LARGE_REPLY
    model_server.script = replies("click('9')", "click('3')")
    async with replaying({"action_str": {"type": "string", "description": "A browser call."}}, *answers) as (url, sent):
        row = await play(OpenEnvRolloutProcessor(env_base_url=url, images=images), model_server)

    shown = f"text:\n{tree}\ngoal: Agree."
    assert texts(row, "user") == [shown, f"{shown}\nlast_action_error: true"]
    assert "A browser call." in texts(row, "system")[0]
    assert (sent[2], row.get_total_reward()) == ({"action_str": "click('3')"}, 1)
    assert np.array_equal(pixels_of(row.execution_metadata.extra["last_observation"]["screenshot"]), pixels)
    assert ("image_url" in json.dumps(model_server.requests[0])) == images


@pytest.mark.parametrize(
    ("answers", "text"),
    [
        ([], "closed the session during a reset"),
        (["<html>"], "not JSON"),
        (['{"type": "state"}'], "sent no observation"),
    ],
)
async def test_a_server_that_breaks_the_protocol_is_a_failure(model_server, answers, text):
    async with replaying({}, *answers) as (url, _):
        with pytest.raises(UnavailableError, match=text):
            await play(OpenEnvRolloutProcessor(env_base_url=url), model_server)


@pytest.mark.parametrize(
    ("previous", "text", "added"),
    [
        ("a\nb", "a\nb\nc", "c"),
        ("\na\n", "a\n\nb", "b"),
        ("score 1", "score 10", "score 10"),
        ("a", "a", "a"),
        (None, "a", "a"),
    ],
)
def test_trim_history(previous, text, added):
    assert trim_history(text, previous) == added


@pytest.mark.parametrize(
    ("observation", "text"),
    [
        ({"lives": 0, "door_open": False, "note": ""}, "lives: 0\ndoor_open: false"),
        ({"lives": 3}, "lives: 3"),
        ({"board": "  x\no  "}, "  x\no"),
        ({"goal": "", "error": "Too far"}, "error: Too far"),
        ({"chat": [{"role": "customer", "content": "Hi"}], "info": "closed"}, "chat: customer: Hi\ninfo: closed"),
        ({"tabs": [{"view": "data:image/png;base64,AAAA"}]}, 'tabs: [{"view": "[image]"}]'),
        ([0.5, 1], "[0.5, 1]"),
    ],
)
def test_what_the_model_is_shown(observation, text):
    assert ObservationWriter().write(observation) == (text, [])


def test_a_log_that_grows_is_trimmed_but_a_page_that_grows_is_marked():
    writer = ObservationWriter()
    writer.write({"page": "[1] link"})
    assert writer.write({"page": "[1] link\n[2] button"})[0] == "page (continued): [2] button"


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_every_form_of_a_screenshot_gives_the_same_picture(channels):
    pixels = np.random.default_rng(channels).integers(0, 256, (5, 7, channels), dtype=np.uint8)
    picture, file = Image.fromarray(pixels.squeeze()), io.BytesIO()
    picture.save(file, format="PNG")
    for form in (pixels, pixels.tolist(), picture, file.getvalue(), base64.b64encode(file.getvalue()).decode()):
        assert np.array_equal(pixels_of(image_part(form).image_url["url"]), pixels.squeeze())


@pytest.mark.parametrize("wrong", ["cat.png", [], [[[0.5, 0, 0]]], [[[256, 0, 0]]], [[[0, 0, 0]], []]])
def test_what_is_no_picture_is_refused(wrong):
    with pytest.raises(ValueError, match="image_part cannot read"):
        image_part(wrong)


@dataclass
class Page:
    items: list


def test_observations_are_read_by_attribute_and_by_key_at_any_depth():
    wire = readable({"result": {"rows": [{"name": "a"}]}})
    assert wire.result.rows[0].name == wire["result"].get("rows")[0]["name"] == "a"
    assert (json.loads(json.dumps(wire)), getattr(wire, "other", None)) == (wire, None)
    with pytest.raises(AttributeError, match="The fields are: result"):
        _ = wire.reslt

    original = Page([Page([{"name": "a"}])])
    typed = readable(original)
    assert typed["items"][0].items[0].name == typed.get("items")[0]["items"][0]["name"] == "a"
    assert (isinstance(typed, Page), asdict(typed), list(vars(typed))) == (True, asdict(original), ["items"])
    assert (str(typed), repr(typed)) == (str(original), repr(original))


@pytest.mark.filterwarnings("error")
def test_a_typed_observation_of_any_kind_stays_itself():
    @dataclass(frozen=True, slots=True)
    class Line:
        text: str

    class Screen(BaseModel, frozen=True, extra="allow"):
        lines: list[Line]
        result: dict

    original = Screen(lines=[Line("a")], result={"data": 1}, more={"b": 2})
    typed = readable(original)
    assert (typed.lines[0]["text"], typed.result.data, typed["more"].b) == ("a", 1, 2)
    assert (typed.model_dump(), type(original), type(original.result)) == (original.model_dump(), Screen, dict)
