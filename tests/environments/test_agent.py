"""AgentRolloutProcessor with Python functions as tools."""

import asyncio
import json
import threading
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Literal
from urllib.error import URLError

import cloudpickle
import httpx
import pytest
from PIL import Image
from pydantic import BaseModel, Field

from eval_protocol.exceptions import ConfigurationError, DeadlineExceededError
from eval_protocol.rollouts import AgentRolloutProcessor
from tests.environments.support import calls, make_row, play, play_all, replies, steps, texts
from tests.support.evals import question, run_one
from tests.support.model_server import completion


def add(a: int, b: int = 1) -> int:
    """Add two numbers.

    Args:
        a: The first number,
            which is needed.
        b (int): The second.
    """
    return a + b


async def ask(tools, model_server, *turns, steps=5, tries=1, **settings):
    model_server.script = replies(*turns)
    return await play(
        AgentRolloutProcessor(tools, **settings), model_server, make_row(task="Go."), steps=steps, tries=tries
    )


async def test_a_typed_function_is_a_tool(model_server):
    row = await ask([add], model_server, calls(("add", {"a": 2, "b": 3}), ("add", {"a": "7"})), "5 and 8")

    assert model_server.requests[0]["tools"][0]["function"] == {
        "name": "add",
        "description": "Add two numbers.",
        "parameters": {
            "type": "object",
            "properties": {
                "a": {"type": "integer", "description": "The first number, which is needed."},
                "b": {"type": "integer", "description": "The second.", "default": 1},
            },
            "required": ["a"],
            "additionalProperties": False,
        },
    }
    assert [(message.tool_call_id, message.text) for message in row.messages[2:4]] == [("call_0", "5"), ("call_1", "8")]
    assert (row.get_answer(), row.execution_metadata.tool_call_count, row.is_truncated()) == ("5 and 8", 2, False)
    assert (row.get_termination_reason(), row.execution_metadata.usage.total_tokens) == ("stop", 18)


class Point(BaseModel):
    x: float


@dataclass
class Moved:
    to: float
    how: str


async def test_models_awkward_names_methods_and_partials(model_server):
    def move(point: Point, /, *, schema: Literal["walk", "run"], _by: Annotated[int, Field(gt=0)] = Field(2)):
        """Move.

        :param schema: How.
        """
        return Moved(point.x + _by, schema)

    class Desk:
        async def greet(self, name):
            return f"Hello, {name}"

    turn = calls(("move", {"point": {"x": 1}, "schema": "run"}), ("greet", {"name": "Zoë"}), ("add", {"a": 1}))
    row = await ask([move, Desk().greet, partial(add, b=10)], model_server, turn, "Done")

    assert texts(row, "tool") == ['{"to": 3.0, "how": "run"}', "Hello, Zoë", "11"]
    fields = [tool["function"]["parameters"]["properties"] for tool in row.tools]
    assert [list(properties) for properties in fields] == [["point", "schema", "_by"], ["name"], ["a"]]
    assert (fields[0]["schema"]["description"], fields[0]["_by"]["exclusiveMinimum"]) == ("How.", 0)


async def test_sync_calls_run_at_once_off_the_loop_and_results_keep_their_order(model_server):
    everyone, second_done = threading.Barrier(40), threading.Event()

    def wait(turn: int):
        everyone.wait(60)
        if turn == 0:
            second_done.wait(60)
        second_done.set()
        return turn

    row = await ask([wait], model_server, calls(*[("wait", {"turn": turn}) for turn in range(40)]), "Done")
    assert texts(row, "tool") == [str(turn) for turn in range(40)]


async def test_arguments_that_stop_halfway(model_server):
    row = await ask([add], model_server, calls(("add", '{"a": 2, "b')), calls(("add", {"a": 2})), "3")

    assert texts(row, "tool")[0].startswith("Error: The arguments are not valid JSON")
    assert row.messages[1].tool_calls[0].function.arguments == '{"a": 2, "b'
    _, call, result = model_server.requests[1]["messages"]
    assert (json.loads(call["tool_calls"][0]["function"]["arguments"]), result["tool_call_id"]) == ({}, "call_0")
    assert row.get_answer() == "3"


@pytest.mark.parametrize(
    ("call", "feedback"),
    [
        (("sub", {}), "There is no tool 'sub'. The tools are: add, read"),
        (("add", "[1]"), "must be a JSON object"),
        (("add", "[" * 100_000), "not valid JSON"),
        (("add", {"a": "two"}), "a: Input should be a valid integer"),
        (("add", {"a": 1, "c": 1}), "c: Extra inputs are not permitted"),
        (("read", {"name": "x"}), "FileNotFoundError: x"),
    ],
    ids=range(6),
)
@pytest.mark.filterwarnings("error::UserWarning")
async def test_the_models_mistakes_are_feedback(model_server, call, feedback):
    def read(name: str):
        raise FileNotFoundError(name)

    row = await ask([add, read], model_server, calls(call), "Sorry")
    assert feedback in texts(row, "tool")[0]
    assert steps(row)[0]["info"] == {"tool_errors": 1}


@pytest.mark.parametrize("error", [TypeError("a bug"), SystemExit(1), StopIteration()])
async def test_what_looks_like_a_bug_in_a_tool_is_also_warned_of(model_server, error):
    def broken():
        raise error

    with pytest.warns(UserWarning, match="The tool broken raised") as caught:
        row = await ask([broken], model_server, calls(("broken", {}), ("broken", "")), "Sorry")
    assert type(error).__name__ in texts(row, "tool")[1]
    assert sum("broken" in str(warning.message) for warning in caught) == 1


@pytest.mark.parametrize(
    "outage", [ConnectionResetError(), TimeoutError(), httpx.ConnectError("down"), URLError("down")]
)
async def test_an_outage_restarts_the_episode_with_new_tools(model_server, outage):
    made = []

    def tools(row):
        made.append(seen := [])

        def count():
            seen.append(1)
            if len(made) == 1 and len(seen) == 2:
                raise outage
            return len(seen)

        return [count]

    row = await ask(tools, model_server, calls(("count", {})), calls(("count", {})), "Two", tries=2)
    assert (texts(row, "tool"), len(made)) == (["1", "2"], 2)


def test_a_model_that_calls_tools_for_ever_gets_three_turns_and_a_score(model_server):
    model_server.script = replies(calls(("add", {"a": 1})))
    result = run_one(
        lambda row: 0.25, [question("Go.")], model_server, rollout_processor=AgentRolloutProcessor([add]), steps=3
    )

    assert (result.summary.scored, result.summary.score, result.summary.truncated, len(model_server.requests)) == (
        1,
        0.25,
        1,
        3,
    )
    assert [message.role for message in next(result.rows()).messages] == ["user", *["assistant", "tool"] * 3]


async def test_the_token_limit(model_server):
    row = await ask([add], model_server, calls(("add", {"a": 1})), max_episode_tokens=3)
    assert (row.get_termination_reason(), row.get_steps(), row.is_truncated()) == ("token_limit", 2, True)
    with pytest.raises(ConfigurationError, match="no token usage"):
        await ask([add], model_server, completion("Hi", usage=None), max_episode_tokens=3)


@pytest.fixture(params=["sync", "async"])
def hang(request):
    release = threading.Event()

    def hang():
        release.wait(60)

    async def hang_async():
        await asyncio.Event().wait()

    hang_async.__name__ = "hang"
    yield hang if request.param == "sync" else hang_async
    release.set()


async def test_the_time_limit_bounds_a_tool_that_hangs(model_server, hang):
    row = await ask([hang], model_server, calls(("hang", {})), max_episode_seconds=1)

    assert (row.get_termination_reason(), row.is_truncated()) == ("time_limit", True)
    assert (row.messages[-1].tool_call_id, steps(row)[0]["info"]) == ("call_0", {"unfinished": True})


async def test_without_a_time_limit_a_tool_that_hangs_is_a_failure(model_server, hang):
    with pytest.raises(DeadlineExceededError, match=r"The tool hang took over 0\.3 s.*tool_timeout_s"):
        await ask([hang], model_server, calls(("hang", {})), tool_timeout_s=0.3)


async def test_a_model_that_never_answers_in_time_is_not_scored(model_server):
    model_server.script = lambda request: asyncio.Event().wait()
    with pytest.raises(DeadlineExceededError, match="no reply"):
        await play(AgentRolloutProcessor(max_episode_seconds=0.05), model_server, make_row(task="Go."))


@pytest.mark.parametrize(("images", "roles"), [(False, ["tool"]), (True, ["tool", "user"])])
async def test_a_picture_is_shown_only_when_asked(model_server, images, roles):
    def look():
        return Image.new("RGB", (2, 2))

    row = await ask([look], model_server, calls(("look", {})), "Black", images=images)
    assert ([message.role for message in row.messages[2:-1]], texts(row, "tool")) == (roles, ["[image]"])
    assert ("data:image/png;base64," in json.dumps(model_server.requests[1])) == images


async def test_a_row_chooses_among_the_tools_and_cannot_offer_others(model_server):
    def secret():
        raise AssertionError

    def row_offering(name):
        return make_row(task="Go.").model_copy(update={"tools": [{"type": "function", "function": {"name": name}}]})

    model_server.script = replies(calls(("secret", {})), "Oh")
    processor = cloudpickle.loads(cloudpickle.dumps(AgentRolloutProcessor([add, secret])))
    assert "no tool 'secret'" in texts(await play(processor, model_server, row_offering("add")), "tool")[0]
    with pytest.raises(ConfigurationError, match="offers search, which no function"):
        await play(processor, model_server, row_offering("search"))
    with pytest.raises(ConfigurationError, match="More than one tool is called add"):
        await play(AgentRolloutProcessor([add, add]), model_server, make_row(task="Go."))
    with pytest.raises(ValueError, match="no messages"):
        await play_all(processor, model_server, [make_row()])


def locked(lock: threading.Thread): ...


@pytest.mark.parametrize(
    ("tools", "text"),
    [(add, r"tools=\[add\]"), ([lambda: 1], "has a name"), (["add"], "cannot be a tool"), ([locked], "no JSON Schema")],
)
def test_what_cannot_be_a_tool_is_refused_at_once(tools, text):
    with pytest.raises(ConfigurationError, match=text):
        AgentRolloutProcessor(tools)


async def test_a_subclass_need_not_call_the_constructor(model_server):
    class Mine(AgentRolloutProcessor):
        def __init__(self): ...

    assert (await play(Mine(), model_server, make_row(task="1 and 2"))).get_answer() == "3"
