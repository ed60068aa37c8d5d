"""Plays the Echo of `openenv init` through its typed client, in each way that the installed OpenEnv offers."""

import asyncio
import json
import sys

from echo_env import EchoAction, EchoEnv

from eval_protocol import EvaluationRow, OpenEnvRolloutProcessor
from eval_protocol.rollouts import RolloutProcessorConfig

url, model_url = sys.argv[1:]


def build(observation, step, history):
    assert observation.echoed_message == observation["echoed_message"]
    return f"Step {step}"


async def connected():
    client = EchoEnv(base_url=url)
    await client.connect()
    return client


ways = {
    "class": OpenEnvRolloutProcessor(env_client_cls=EchoEnv, env_base_url=url),
    "factory": OpenEnvRolloutProcessor(lambda: EchoEnv(base_url=url)),
    "typed": OpenEnvRolloutProcessor(lambda: EchoEnv(base_url=url), build, lambda text: EchoAction(message=text)),
}
if hasattr(EchoEnv, "sync"):
    from openenv import GenericEnvClient

    ways["sync"] = OpenEnvRolloutProcessor(lambda: EchoEnv(base_url=url).sync())
    ways["connected"] = OpenEnvRolloutProcessor(connected)
    ways["generic"] = OpenEnvRolloutProcessor(env_client_cls=GenericEnvClient, env_base_url=url)


async def play(processor):
    """Three at once, with no retries, on a server that has one session."""
    config = RolloutProcessorConfig({"model": "openai/m", "base_url": model_url}, "", asyncio.Semaphore(3), steps=2)
    rows = [EvaluationRow(messages=[{"role": "user", "content": f"Repeat: {word}"}]) for word in ("a", "bb", "ccc")]
    rows = await asyncio.gather(*processor(rows, config))
    return [
        [turn.control_plane_step["observation"]["echoed_message"] for turn in row.get_assistant_messages()]
        for row in rows
    ]


print(json.dumps({way: asyncio.run(play(processor)) for way, processor in ways.items()}))
