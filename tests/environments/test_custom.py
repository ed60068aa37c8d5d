"""EnvironmentRolloutProcessor: a user's own class, in this process."""

import asyncio
import itertools
import re
import sqlite3
import threading
from dataclasses import dataclass
from typing import Literal

import cloudpickle
import numpy as np
import pytest
from pydantic import BaseModel

from eval_protocol import run_evaluation
from eval_protocol.actions import ActionError, CallFormat, ChoiceFormat
from eval_protocol.environments import Environment, Opening, Step, image_part
from eval_protocol.exceptions import ConfigurationError, DeadlineExceededError, EvalProtocolError
from eval_protocol.models import Message
from eval_protocol.rollouts import AgentRolloutProcessor, EnvironmentRolloutProcessor, OpenEnvRolloutProcessor
from tests.environments.support import make_row, play, play_all, replies, steps, texts, until
from tests.support.evals import make_eval, question, run_one
from tests.support.model_server import failure
from tests.support.openenv_server import echo_app


class Guess:
    def reset(self, secret=7):
        self.secret = secret
        return "Guess my number."

    def step(self, reply):
        if not reply.isdigit():
            raise ActionError("Digits only.")
        if int(reply) == self.secret:
            return "Right.", 1, True
        return "Higher." if int(reply) < self.secret else "Lower.", 0, False


def returning(first, then):
    return type("Fixed", (), {"reset": lambda self: first, "step": lambda self, reply: then})


@pytest.mark.filterwarnings("error::UserWarning")
async def test_a_class_with_reset_and_step(model_server):
    model_server.script = replies("five", "5", "3")
    processor = cloudpickle.loads(cloudpickle.dumps(EnvironmentRolloutProcessor(Guess)))
    row = await play(processor, model_server, make_row(secret=3), steps=9)

    assert [message.text for message in row.messages] == [
        "Guess my number.",
        "five",
        "Digits only.",
        "5",
        "Lower.",
        "3",
    ]
    assert (row.get_total_reward(), row.get_terminated(), row.execution_metadata.extra["last_observation"]) == (
        1,
        True,
        "Right.",
    )
    assert "temperature" not in model_server.requests[0]


@dataclass
class Seen:
    text: str
    reward: float | None = None
    done: bool = False


@pytest.mark.parametrize(
    ("first", "then"),
    [
        ("hi", ("bye", np.float32(0.5), np.True_)),
        (("hi", {}), ("bye", 0.5, True, {"lives": np.int64(1)})),
        (("hi", {"level": 1}), ("bye", 0.5, True, False, {})),
        ({"observation": "hi"}, {"observation": "bye", "reward": 0.5, "done": True}),
        (Seen("hi"), Seen("bye", 0.5, True)),
        (Opening(observation="hi"), Step(observation="bye", reward=0.5, done=True)),
    ],
)
async def test_the_usual_shapes_of_a_result(model_server, first, then):
    row = await play(EnvironmentRolloutProcessor(returning(first, then)), model_server)
    assert (texts(row, "user"), row.get_total_reward(), row.get_terminated()) == (["hi"], 0.5, True)
    assert "bye" in str(steps(row)[0]["observation"])


async def test_gymnasiums_truncation_is_not_an_ending(model_server):
    row = await play(EnvironmentRolloutProcessor(returning(None, (None, 1, False, True, {}))), model_server)
    assert (texts(row, "user"), row.get_terminated(), row.is_truncated(), row.get_steps()) == (
        ["Begin."],
        False,
        True,
        1,
    )


@pytest.mark.parametrize(
    ("factory", "settings", "text"),
    [
        (returning("hi", "bye"), {}, r"Fixed\.step returned 'bye'. It should return \(observation, reward, done\)"),
        (returning("hi", ("bye", "won", True)), {}, "reward is 'won'"),
        (returning(Seen("over", done=True), None), {}, "over before the first action"),
        (returning(Opening(messages=[Message(role="user")]), None), {}, "must subclass"),
        (object, {}, "has no reset and step"),
        (Guess, {"prompt_builder": lambda *_: None}, "prompt_builder returned None"),
    ],
)
async def test_a_wrong_shape_is_named(model_server, factory, settings, text):
    with pytest.raises(EvalProtocolError, match=text):
        await play(EnvironmentRolloutProcessor(factory, **settings), model_server)


async def test_reset_arguments_that_would_be_lost_are_not(model_server):
    with pytest.raises(ConfigurationError, match=r"has level, which Guess\.reset does not take"):
        await play(EnvironmentRolloutProcessor(Guess), model_server, make_row(level=2))
    with pytest.warns(UserWarning, match="ignores the seed"):
        await play(EnvironmentRolloutProcessor(Guess), model_server, make_row(seed=2))
    with pytest.raises(ConfigurationError, match=r"Pass the class, Guess, rather than Guess\(\)"):
        EnvironmentRolloutProcessor(Guess())


async def test_an_unseeded_game_is_warned_of_in_each_experiment(model_server):
    numbers = itertools.count()
    processor = EnvironmentRolloutProcessor(lambda: returning(f"Say {next(numbers)}", ("", 0, True))())
    for _ in range(2):
        with pytest.warns(UserWarning, match="same seed and the same actions"):
            await play_all(processor, model_server, [make_row()] * 2)


class Move(BaseModel):
    direction: Literal["left", "right"]
    distance: int


@dataclass
class Press:
    button: int


async def test_the_annotation_of_step_gives_the_format(model_server):
    class Walk:
        async def reset(self, row, seed):
            self.path = []
            return {"goal": row.input_metadata.row_id, "path": self.path}

        async def step(self, move: Move):
            self.path.append(move.distance)
            return {"path": self.path}, None, False

    model_server.script = replies('{"direction": "up"}', 'So: {"direction": "left", "distance": 2}')
    row = await play(EnvironmentRolloutProcessor(Walk), model_server)

    assert '"enum": ["left", "right"]' in texts(row, "system")[0]
    assert (texts(row, "user")[0], texts(row, "user")[2]) == ("goal: row", "path: [2]")
    assert [step["observation"] for step in steps(row)] == [None, {"path": [2]}, {"path": [2, 2]}]


async def test_an_action_with_one_field_is_written_bare(model_server):
    class Panel(Guess):
        def step(self, press: Press):
            return f"Pressed {press.button!r}", 0, False

    model_server.script = replies("2", '```json\n{"button": 3}\n```', "red", "0")
    row = await play(EnvironmentRolloutProcessor(Panel), model_server, steps=4)
    assert texts(row, "user")[1:3] == ["Pressed 2", "Pressed 3"]
    assert "button: Input should be a valid integer" in texts(row, "user")[3]


async def test_step_gets_what_the_format_and_the_parser_made(model_server):
    class Show(Guess):
        def step(self, action):
            return repr(action), 0, True

    class Walk(Guess):
        def step(self, move: Move): ...

    async def shown(reply, **settings):
        model_server.script = replies(reply)
        return (await play(EnvironmentRolloutProcessor(Show, **settings), model_server)).execution_metadata.extra[
            "last_observation"
        ]

    assert (
        await shown("GO(3)", action_format=CallFormat({"GO": {"far": int}})) == "Call(name='GO', arguments={'far': 3})"
    )
    assert await shown("Left.", action_format=ChoiceFormat(["left"]), action_parser=len) == "4"
    with pytest.raises(ConfigurationError, match="Add an action_parser"):
        await play(EnvironmentRolloutProcessor(Walk, action_format=ChoiceFormat(["left"])), model_server)


async def test_a_sync_class_stays_on_one_thread_off_the_loop_and_is_closed(model_server):
    everyone, threads = threading.Barrier(3), []

    class Database:
        def __init__(self):
            self.connection = sqlite3.connect(":memory:")

        def reset(self):
            everyone.wait(60)
            return "Query?"

        def step(self, query):
            return self.connection.execute(query).fetchall(), 1, True

        def close(self):
            self.connection.close()
            threads.append(threading.current_thread())

    model_server.script = replies("select 6 * 7")
    rows = await play_all(EnvironmentRolloutProcessor(Database), model_server, [make_row()] * 3)
    assert [steps(row)[0]["observation"] for row in rows] == [[[42]]] * 3
    assert len(set(threads)) == 3
    await until(lambda: not any(thread.is_alive() for thread in threads))


async def test_a_step_that_hangs_is_a_failure_and_close_does_not_wait_for_it(model_server):
    closed = threading.Event()

    class Stuck(Guess):
        def step(self, reply):
            closed.wait(60)

        def close(self):
            closed.set()

    with pytest.raises(DeadlineExceededError, match=r"Stuck\.step took over.*step_timeout_s"):
        await play(EnvironmentRolloutProcessor(Stuck, step_timeout_s=0.5), model_server)
    assert closed.is_set()


async def test_a_failure_to_close_costs_no_episode(model_server):
    class Leaky(Guess):
        def close(self):
            raise OSError("stuck")

    model_server.script = replies("7")
    with pytest.warns(UserWarning, match="Closing the environment failed"):
        assert (await play(EnvironmentRolloutProcessor(Leaky), model_server)).get_total_reward() == 1


async def test_a_full_context_ends_the_episode_as_truncated(model_server):
    model_server.script = replies("1", failure(400, "This model's maximum context length is 8 tokens."))
    row = await play(EnvironmentRolloutProcessor(Guess), model_server)
    assert (row.get_termination_reason(), row.is_truncated()) == ("context_limit", True)


@pytest.mark.parametrize("limit", ["context_limit", "time_limit"])
def test_a_prompt_that_got_no_reply_is_left_out_at_any_limit(model_server, limit):
    def script(request):
        if len(request["messages"]) < 3:
            return "1"
        full = failure(400, "This model's maximum context length is 8 tokens.")
        return full if limit == "context_limit" else asyncio.sleep(3, "1")

    model_server.script = script
    processor = EnvironmentRolloutProcessor(Guess, max_episode_seconds=1 if limit == "time_limit" else None)
    result = run_one(lambda row: row.messages[-1].text == "1", [make_row()], model_server, rollout_processor=processor)
    (stored,) = result.rows()
    assert (stored.get_termination_reason(), stored.get_score()) == (limit, 1)
    assert [message.text for message in stored.messages] == ["Guess my number.", "1"]


async def test_a_field_called_observation_does_not_hide_the_others(model_server):
    first = {"goal": "Get out.", "observation": "A room."}
    row = await play(EnvironmentRolloutProcessor(returning(first, ("", 0, True))), model_server)
    assert texts(row, "user") == ["goal: Get out.\nobservation: A room."]


async def test_indexing_a_failed_match_is_the_models_mistake_and_any_other_none_is_not(model_server):
    model_server.script = replies("seven", "7")
    processor = EnvironmentRolloutProcessor(Guess, action_parser=lambda text: re.search(r"(\d+)", text)[1])
    row = await play(processor, model_server)
    assert (texts(row, "user")[1], row.get_total_reward()) == ("Your reply could not be read as an action.", 1)
    with pytest.raises(TypeError, match="not subscriptable"):
        await play(EnvironmentRolloutProcessor(Guess, action_parser=lambda text: {}.get("names")[0]), model_server)


async def test_a_prompt_builder_may_return_parts(model_server):
    def build(observation, step, history):
        return [observation.goal, image_part(observation.screen)]

    screen = {"goal": "Look.", "screen": np.zeros((32, 32, 3), np.uint8)}
    await play(EnvironmentRolloutProcessor(returning(screen, ("", 0, True)), prompt_builder=build), model_server)
    assert [part["type"] for part in model_server.requests[0]["messages"][0]["content"]] == ["text", "image_url"]


async def test_an_environment_subclass_deals_in_messages(model_server):
    closed = []

    class Interview(Environment):
        async def reset(self, row):
            return Opening(messages=[Message(role="user", content="Why?")], instructions="Be honest.")

        async def step(self, message):
            return Step(reward=len(message.text), done=True) if message.text else "what?"

        async def aclose(self):
            closed.append(self)

    model_server.script = replies("Because")
    row = await play(EnvironmentRolloutProcessor(Interview), model_server)
    assert ([message.text for message in row.messages], row.get_total_reward()) == (
        ["Be honest.", "Why?", "Because"],
        7,
    )
    with pytest.raises(ConfigurationError, match="images would have no effect"):
        await play(EnvironmentRolloutProcessor(Interview, images=True), model_server)
    model_server.script = replies("")
    with pytest.raises(ConfigurationError, match=r"It should return Step\(...\)"):
        await play(EnvironmentRolloutProcessor(Interview), model_server)
    assert len(closed) == 3


@pytest.mark.parametrize(
    "make",
    [
        AgentRolloutProcessor,
        lambda: EnvironmentRolloutProcessor(Guess),
        lambda: OpenEnvRolloutProcessor(env_app=echo_app()),
    ],
    ids=["agent", "custom", "openenv"],
)
def test_two_runs_at_different_temperatures(model_server, make):
    model_server.script = lambda request: f"{request['temperature']} {request['top_p']}"
    params = [model_server.params(temperature=temperature, top_p=0.9) for temperature in (0.01, 1.0)]
    evaluation = make_eval(
        lambda row: 1,
        [question("a"), question("b")],
        model_server,
        completion_params=params,
        rollout_processor=make(),
        steps=2,
    )

    for result, temperature in zip(run_evaluation(evaluation), (0.01, 1.0), strict=True):
        rows = list(result.rows())
        assert {text for row in rows for text in texts(row, "assistant")} == {f"{temperature} 0.9"}
        assert [row.input_metadata.completion_params["temperature"] for row in rows] == [temperature] * 2


async def test_one_object_cannot_play_two_episodes_at_once(model_server):
    shared = Guess()
    processor = EnvironmentRolloutProcessor(lambda: shared)
    model_server.script = replies("7")
    assert [(await play(processor, model_server)).get_total_reward() for _ in range(2)] == [1, 1]
    model_server.script = lambda request: asyncio.sleep(1, "7")
    with pytest.raises(ConfigurationError, match="Two episodes got the same Guess"):
        await play_all(processor, model_server, [make_row()] * 2)


@pytest.mark.filterwarnings("ignore:The environment ignores the seed")
def test_what_shapes_an_episode_is_in_the_fingerprint_that_a_resumed_run_must_match(model_server):
    def fingerprint(processor):
        return run_one(
            lambda row: 1, [question("1")], model_server, rollout_processor=processor, steps=1
        ).experiment.fingerprint

    def shout(text: str): ...

    makers = [
        lambda: EnvironmentRolloutProcessor(Guess),
        lambda: EnvironmentRolloutProcessor(returning("hi", ("", 0, True))),
        lambda: EnvironmentRolloutProcessor(Guess, action_format=ChoiceFormat(["1"])),
        lambda: AgentRolloutProcessor(),
        lambda: AgentRolloutProcessor([shout]),
        lambda: OpenEnvRolloutProcessor(Guess, action_parser=str),
        lambda: OpenEnvRolloutProcessor(Guess, action_parser=str, images=True),
    ]
    fingerprints = [fingerprint(make()) for make in makers]
    assert len({str(marks) for marks in fingerprints}) == len(makers)
    assert fingerprints == [fingerprint(make()) for make in makers]
