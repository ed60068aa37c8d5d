"""Playing episodes the way the runner does: setup, retries on fresh rows, cleanup."""

import asyncio
import json
import runpy

from eval_protocol.dataset_logger import DatasetLogger
from eval_protocol.models import EvaluationRow, InputMetadata, Message
from eval_protocol.rollouts import BackoffConfig, ExceptionHandlerConfig, RolloutProcessorConfig
from eval_protocol.rollouts._retry import with_retries
from tests.support.model_server import completion
from tests.support.side_envs import ROOT


class ListLogger(DatasetLogger):
    def __init__(self):
        self.rows = []

    def log(self, row):
        self.rows.append(row.model_copy(deep=True))

    def read(self, rollout_id=None):
        return self.rows


def make_row(row_id="row", task=None, **reset):
    messages = [Message(role="user", content=task)] if task else []
    return EvaluationRow(messages=messages, input_metadata=InputMetadata(row_id=row_id, dataset_info={"reset": reset}))


def make_config(params, *, steps=3, tries=1, mcp_config_path="", **more):
    retries = ExceptionHandlerConfig(backoff_config=BackoffConfig(base_delay=0, max_tries=tries))
    more.setdefault("logger", ListLogger())
    return RolloutProcessorConfig(
        params, str(mcp_config_path), asyncio.Semaphore(96), steps=steps, exception_handler_config=retries, **more
    )


async def play_all(processor, model, rows, *, params=None, **settings):
    config = make_config(model.params(**params or {}), **settings)

    def episode(row):
        return with_retries(
            lambda: processor.rollout(row.model_copy(deep=True), config), config.exception_handler_config
        )

    processor.setup()
    try:
        results = await asyncio.gather(*map(episode, rows), return_exceptions=True)
    finally:
        await processor.acleanup()
        processor.cleanup()
    for result in results:
        if isinstance(result, BaseException):
            raise result
    return results


async def play(processor, model, row=None, **settings):
    return (await play_all(processor, model, [row or make_row()], **settings))[0]


def replies(*turns):
    """A script that gives these replies in each conversation, and then repeats the last."""

    def script(request):
        turn = sum(message["role"] == "assistant" for message in request["messages"])
        return turns[min(turn, len(turns) - 1)]

    return script


def calls(*pairs):
    """A reply that calls tools. Each pair is a name and its arguments, as a dict or as raw text."""
    made = [
        {"id": f"call_{index}", "type": "function", "function": {"name": name, "arguments": _raw(arguments)}}
        for index, (name, arguments) in enumerate(pairs)
    ]
    return completion(None, tool_calls=made, finish_reason="tool_calls")


def _raw(arguments):
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def texts(row, role):
    return [message.text for message in row.messages if message.role == role]


def steps(row):
    return [message.control_plane_step for message in row.messages if message.control_plane_step]


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.01)


def load_example(path):
    """The globals of a file under examples/."""
    return runpy.run_path(str(ROOT / "examples" / path))
