"""OpenEnv environments whose actions are tool calls."""

import pytest

from eval_protocol.actions import CallFormat
from eval_protocol.exceptions import DeadlineExceededError
from eval_protocol.rollouts import EnvironmentRolloutProcessor, OpenEnvRolloutProcessor
from tests.environments.support import calls, load_example, make_row, play, replies, steps, texts
from tests.support.openenv_server import serve

LOOK, REFUND = ("look_up_order", {}), ("refund", {"message": "Done."})
INSIDE = "Delivered 3 days ago, which is inside the return window."


@pytest.fixture(scope="module")
def example():
    return load_example("agent/shop.py")


@pytest.fixture(scope="module")
def shop(example):
    with serve(example["app"]) as url:
        yield url


def customer():
    return make_row(task="A refund, please.", days=3)


async def test_calls_run_in_order_and_none_runs_after_the_end(shop, model_server):
    model_server.script = replies(calls(LOOK, REFUND, REFUND))
    row = await play(OpenEnvRolloutProcessor(env_base_url=shop), model_server, customer())

    assert texts(row, "tool") == [INSIDE, "Refunded.", "Not run: the episode is over."]
    (step,) = steps(row)
    assert ([action["tool_name"] for action in step["action"]], step["reward"], step["terminated"]) == (
        ["look_up_order", "refund"],
        1,
        True,
    )
    refund = model_server.requests[0]["tools"][1]["function"]
    assert (refund["description"][:16], refund["parameters"]["required"]) == ("Refund the order", ["message"])
    assert model_server.requests[0]["messages"] == [{"role": "user", "content": "A refund, please."}]


async def test_mistakes_come_back_as_results_and_an_answer_ends_the_episode(shop, model_server):
    model_server.script = replies(calls(("nope", {}), ("refund", {}), ("refund", '{"message": "Do')), "I give up.")
    row = await play(OpenEnvRolloutProcessor(env_base_url=shop), model_server, customer())

    unknown, missing, broken = texts(row, "tool")
    assert "no tool 'nope'" in unknown
    assert "Missing required argument" in missing
    assert "not valid JSON" in broken
    assert steps(row)[0]["info"] == {"tool_errors": 3}
    assert (row.get_termination_reason(), row.get_terminated(), row.is_truncated()) == ("stop", False, False)


async def test_a_model_without_tool_calls_can_write_them_as_text(shop, model_server):
    model_server.script = replies("look_up_order()", 'refund("Done.")')
    written = CallFormat({"look_up_order": {}, "refund": {"message": str}})
    row = await play(OpenEnvRolloutProcessor(env_base_url=shop, action_format=written), model_server, customer())

    assert (texts(row, "user")[1:], row.get_total_reward(), row.tools) == ([INSIDE], 1, None)


async def test_openenvs_own_clients_reach_the_tools(shop, model_server):
    from openenv.core import GenericEnvClient

    model_server.script = replies(calls(LOOK), calls(REFUND))
    row = await play(
        OpenEnvRolloutProcessor(env_client_cls=GenericEnvClient, env_base_url=shop), model_server, customer()
    )
    assert (texts(row, "tool"), row.get_total_reward()) == ([INSIDE, "Refunded."], 1)


async def test_the_environment_class_plays_in_process_too(example, model_server):
    model_server.script = replies(calls(LOOK), calls(REFUND))
    row = await play(EnvironmentRolloutProcessor(example["Shop"]), model_server, customer())
    assert (texts(row, "tool"), row.get_total_reward()) == ([INSIDE, "Refunded."], 1)


async def test_a_tool_that_timed_out_in_the_server_is_a_failure(example, model_server):
    from openenv.core.env_server import create_fastapi_app
    from openenv.core.env_server.mcp_types import CallToolAction, CallToolObservation

    class Slow(example["Shop"]):
        async def step_async(self, action):
            return await super().step_async(action, timeout_s=0)

    model_server.script = replies(calls(LOOK))
    with pytest.raises(DeadlineExceededError, match="look_up_order"):
        await play(
            OpenEnvRolloutProcessor(env_app=create_fastapi_app(Slow, CallToolAction, CallToolObservation)), model_server
        )


async def test_a_server_that_declares_the_bare_action_is_asked_for_tools(example, model_server):
    from openenv.core.env_server import Action, Observation, create_fastapi_app

    model_server.script = replies(calls(("refund", '{"message": "\\ud83d"}')))
    processor = OpenEnvRolloutProcessor(env_app=create_fastapi_app(example["Shop"], Action, Observation))
    (step,) = steps(await play(processor, model_server, customer()))
    assert (step["action"][0]["arguments"], step["reward"]) == ({"message": "\ufffd"}, 1)
