"""Actions that an environment does not take: whose fault they are, what they cost, and what the run says."""

import enum

import pytest
from fastapi import FastAPI, HTTPException
from pydantic import BaseModel

from eval_protocol._reports._transcript import _message_parts
from eval_protocol.environments._prompts import ObservationWriter
from eval_protocol.exceptions import ConfigurationError
from eval_protocol.rollouts import EnvironmentRolloutProcessor, OpenEnvRolloutProcessor
from tests.environments.support import calls, make_row, play, play_all, replies, steps, texts
from tests.support.evals import question, run_one, stored_rows
from tests.support.openenv_server import serve, text_app

pytestmark = pytest.mark.filterwarnings("ignore:The environment (ignores|seems to ignore) the seed")


def move(memory, said):
    if said != "left":
        raise ValueError(f"{said} is a wall")
    return "Moved.", -0.05, False


@pytest.fixture(scope="module")
def maze():
    with serve(text_app(lambda memory, **_: "A maze.", move, sessions=1)) as url:
        yield url


def run(processor, model_server, *moves, **settings):
    """A row for each move, which the model then makes twice."""
    model_server.script = lambda request: next(m for m in request["messages"] if m["role"] == "user")["content"]
    rows = [question(move, row_id=str(place)) for place, move in enumerate(moves)]
    settings = {"rollout_processor": processor, "steps": 2, "max_unscored": 1.0, **settings}
    result = run_one(lambda row: row.get_total_reward(), rows, model_server, **settings)
    return sorted(stored_rows(result), key=lambda row: row.input_metadata.row_id), " ".join(result.summary.remarks)


@pytest.mark.parametrize("typed", [False, True])
def test_an_error_is_feedback_even_in_episodes_that_end_before_any_step_has_succeeded(maze, model_server, typed):
    from openenv.core import GenericEnvClient

    processor = OpenEnvRolloutProcessor(env_base_url=maze, env_client_cls=GenericEnvClient if typed else None)
    rows, said = run(processor, model_server, "up", "up", "left", max_concurrent_rollouts=1)
    assert ([row.get_score() for row in rows], len(model_server.requests)) == ([0, 0, -0.1], 6)
    assert texts(rows[0], "user")[-1] == "Error: up is a wall"
    assert steps(rows[0])[0]["action"] == {"message": "up"}
    assert "raised on 4 actions, in 2 of the rows" in said
    assert "4 invalid actions earned 0, which is more than 2 of the legal ones did" in said


def test_an_error_can_end_the_episode_at_a_price(maze, model_server):
    processor = OpenEnvRolloutProcessor(env_base_url=maze, on_env_error="end", invalid_action_reward=-1)
    rows, said = run(processor, model_server, "up", "left")
    assert [(row.get_score(), row.get_steps()) for row in rows] == [(-1, 1), (-0.1, 2)]
    assert (rows[0].get_termination_reason(), "invalid_action_reward" in said) == ("non_skippable_error", False)


def test_an_episode_that_starts_over_is_counted(maze, model_server):
    rows, said = run(OpenEnvRolloutProcessor(env_base_url=maze, on_env_error="retry"), model_server, "up", "left")
    assert ("up is a wall" in rows[0].get_unscored_cause(), len(rows[0].get_calls())) == (True, 3)
    assert "1 row failed after the model had replied, and started over" in said


@pytest.mark.parametrize("on_env_error", [None, "end"])
def test_when_no_step_ever_succeeds_the_environment_is_at_fault(maze, model_server, on_env_error):
    rows, said = run(OpenEnvRolloutProcessor(env_base_url=maze, on_env_error=on_env_error), model_server, "up", "down")
    assert all("No step has succeeded" in row.get_unscored_cause() for row in rows)
    assert ("down is a wall" in rows[1].get_unscored_cause(), said) == (True, "")


class Maze:
    def reset(self):
        return "A maze."

    def step(self, said):
        if said == "outage":
            raise ConnectionError("The map server is down")
        return move(None, said)


@pytest.mark.parametrize(("on_env_error", "illegal"), [(None, None), ("feedback", -1)])
def test_a_class_of_ones_own_opts_in_and_an_outage_is_never_the_models(model_server, on_env_error, illegal):
    processor = EnvironmentRolloutProcessor(Maze, on_env_error=on_env_error, invalid_action_reward=-0.5)
    rows, _ = run(processor, model_server, "left", "up", "outage")
    assert [row.get_score() for row in rows] == [-0.1, illegal, None]


@pytest.mark.parametrize(
    ("reward", "price", "scores", "remarked"),
    [(-0.05, None, [0, -0.1], True), (-0.05, -0.1, [-0.2, -0.1], False), (0.05, None, [0, 0.1], False)],
)
def test_unreadable_replies_are_priced_or_the_run_says_that_they_pay(model_server, reward, price, scores, remarked):
    kind = type("Walk", (Maze,), {"step": lambda self, action: ("Moved.", reward, False)})
    processor = EnvironmentRolloutProcessor(kind, action_parser=int, invalid_action_reward=price)
    rows, said = run(processor, model_server, "garbage", "1")
    assert ([row.get_score() for row in rows], "Set invalid_action_reward" in said) == (scores, remarked)


@pytest.mark.parametrize("setting", [{"on_env_error": "skip"}, {"invalid_action_reward": float("nan")}])
def test_a_bad_setting_is_named(setting):
    with pytest.raises(ConfigurationError, match=f"{next(iter(setting))} is .*Give"):
        EnvironmentRolloutProcessor(Maze, **setting)


class Direction(enum.StrEnum):
    UP = "UP"
    DOWN = "DOWN"


class Go(BaseModel):
    direction: Direction


class Run(BaseModel):
    code: str


class RunFor(Run):
    seconds: int = 5


class Say(BaseModel):
    message: str


@pytest.mark.parametrize(
    ("kind", "reply", "value"),
    [
        (Go, "DOWN", "DOWN"),
        (Go, "`down`.", "DOWN"),
        (Go, 'I choose {"direction": "UP"}', "UP"),
        (Go, "not DOWN", None),
        (Run, "```python\nif x:\n    y()\n```", "if x:\n    y()"),
        (Run, "Try this:\n```py\nprint(1)\n```\nIt prints:\n```\n1\n```", "print(1)"),
        (Run, '```json\n{"code": "print(1)"}\n```', "print(1)"),
        (Run, "print('```')", "print('```')"),
        (RunFor, "```\nprint(1)\n```", "print(1)"),
        (Say, "```python\nprint(1)\n```", "```python\nprint(1)\n```"),
    ],
)
async def test_a_bare_choice_and_a_fenced_block_are_understood(model_server, kind, reply, value):
    def step(self, action: kind):
        return "Done.", 1, True

    model_server.script = replies(reply)
    row = await play(EnvironmentRolloutProcessor(type("Typed", (Maze,), {"step": step})), model_server, steps=1)
    assert next(iter((steps(row)[0]["action"] or {}).values()), None) == value


@pytest.mark.parametrize(
    ("observations", "shown"),
    [
        (["Ready.", "1", "1\n2"], "1\n2"),
        (["1", "1\n2"], "1\n2"),
        ([{"log": ""}, {"log": "one"}, {"log": "one\ntwo"}], "one\ntwo"),
        ([{"stdout": "Python"}, {"stdout": "Python\n1"}, {"stdout": "Python\n1\n2"}], "Python\n1\n2"),
        (["Rules.", "Rules.\n1", "Rules.\n1", "Rules.\n1\n2"], "observation (continued): 2"),
        ([{"history": ""}, {"history": "1"}, {"history": "1\n2"}], "history (continued): 2"),
    ],
)
def test_only_a_history_is_trimmed(observations, shown):
    writer = ObservationWriter()
    assert [writer.write(observation)[0] for observation in observations][-1] == shown


def over_http(step):
    app, taken = FastAPI(), []
    app.get("/health")(lambda: {"status": "healthy"})
    app.post("/reset")(lambda: taken.clear() or {"observation": {"text": "Go."}})

    @app.post("/step")
    def answer(body: dict):
        taken.append(body["action"])
        return step(body["action"], len(taken))

    return serve(app)


async def test_tools_over_http_are_offered_and_each_calls_reward_is_kept(model_server):
    def till(action, count):
        if action["type"] == "list_tools":
            return {"observation": {"tools": [{"name": "pay"}]}}
        return {"observation": {"result": "Paid."}, "reward": float(action["arguments"]["sum"])}

    sums = [0.25, 0.5, "a lot", -0.75]
    model_server.script = replies(calls(*(("pay", {"sum": one}) for one in sums), ("steal", {})), "Done.")
    with over_http(till) as url:
        row = await play(OpenEnvRolloutProcessor(env_base_url=url, invalid_action_reward=-2), model_server)
    assert [tool["function"]["name"] for tool in model_server.requests[0]["tools"]] == ["pay"]
    assert (steps(row)[0]["info"]["call_rewards"], row.get_total_reward()) == ([0.25, 0.5, -2, -0.75, -2], -4)
    assert '[call] pay({"sum": -0.75})  [reward] -0.75' in _message_parts(row.get_assistant_messages()[0])


async def test_asking_for_tools_costs_no_episode_a_move(model_server):
    with over_http(lambda action, count: {"observation": {"moves": count}}) as url:
        rows = await play_all(OpenEnvRolloutProcessor(env_base_url=url), model_server, [make_row("a"), make_row("b")])
    assert [[step["observation"]["moves"] for step in steps(row)] for row in rows] == [[1, 2, 3]] * 2


async def test_a_tool_call_is_never_sent_as_an_empty_message(model_server):
    def no_move(action, count):
        assert "message" not in action
        raise HTTPException(422)

    model_server.script = replies(calls(("pay", {})))
    with over_http(no_move) as url:
        row = await play(OpenEnvRolloutProcessor(env_base_url=url), model_server, steps=1)
        assert steps(row)[0]["info"] == {"invalid_action": "Your reply had only tool calls. Write your action as text."}
        row = make_row().model_copy(update={"tools": [{"type": "function", "function": {"name": "pay"}}]})
        with pytest.raises(ConfigurationError, match="called pay, one of the row's tools"):
            await play(OpenEnvRolloutProcessor(env_base_url=url), model_server, row)
