"""The three kinds of agent. Each is run once for each of the user's messages, and may give an answer."""

import dataclasses
import json
import os
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol
from urllib.parse import urlsplit

import aiohttp
from pydantic import BaseModel
from pydantic_core import to_json

from eval_protocol._endpoint import Endpoint
from eval_protocol._secrets import redact, scrub
from eval_protocol.exceptions import ConfigurationError, InternalError, UnreachableError
from eval_protocol.models import EvaluationRow, is_text
from eval_protocol.rollouts._external._place import Output, Place
from eval_protocol.rollouts._external._user_code import UserCode

Words = Sequence[str | os.PathLike[str]]
_OF_THE_REAL_SERVER = ("base_url", "api_base", "api_key", "headers", "extra_headers", "default_headers", "proxy")
_IDS = {"invocation_id", "experiment_id", "rollout_id", "run_id"}


@dataclass(frozen=True)
class Stage:
    """What an episode's runs of its agent have in common."""

    place: Place
    code: UserCode
    output: Output


class Agent(Protocol):
    async def run(self, row: EvaluationRow, stage: Stage) -> str | None: ...


@dataclass(frozen=True)
class Function:
    function: Callable[[EvaluationRow, Endpoint], Any]

    async def run(self, row: EvaluationRow, stage: Stage) -> str | None:
        return answer_text(await stage.code.call(self.function, row, stage.place.endpoint))


def answer_text(answer: object) -> str | None:
    if answer is None or isinstance(answer, EvaluationRow):
        return None
    if isinstance(answer, str):
        return answer
    if isinstance(answer, BaseModel | dict | list | tuple | int | float) or dataclasses.is_dataclass(answer):
        try:
            return to_json(answer).decode()
        except ValueError:
            pass
    raise ConfigurationError(
        f"The agent returned a {type(answer).__name__}. Return its final answer as text or JSON, or return nothing."
    )


@dataclass(frozen=True)
class Command:
    words: Words | Callable[[EvaluationRow, Endpoint], Words]
    env: Mapping[str, str]

    async def run(self, row: EvaluationRow, stage: Stage) -> str | None:
        endpoint, output = stage.place.endpoint, stage.output
        words = words_of(await stage.code.call(self.words, row, endpoint) if callable(self.words) else self.words)
        prompt = _prompt(row).encode(errors="replace")
        if status := await stage.place.run(words, endpoint.env | dict(self.env), prompt, output):
            raise InternalError(output.after(f"The agent exited with status {status}."), permanent=True)
        return output.take_answer() or None


def words_of(command: object) -> list[str]:
    if isinstance(command, str):
        raise ConfigurationError(f"command is one text. Give a list of words: command={shlex.split(scrub(command))}.")
    if not (isinstance(command, list | tuple) and command and all(isinstance(w, str | os.PathLike) for w in command)):
        raise ConfigurationError(f'command is {scrub(repr(command)):.80}. Give a list, such as ["python", "agent.py"].')
    return [os.fspath(word) for word in command]


def _prompt(row: EvaluationRow) -> str:
    """A question as it is, after any system message. In a longer conversation, each message is headed by its role."""
    messages = row.messages
    if any(isinstance(m.content, list) and not all(map(is_text, m.content)) for m in messages):
        raise ConfigurationError("A command's prompt is text, and the row has other parts. Use a function or a url.")
    if all(message.role == "system" for message in messages[:-1]):
        return "\n\n".join(message.text for message in messages)
    return "\n\n".join(f"{message.role}: {message.text}" for message in messages)


@dataclass(frozen=True)
class Service:
    url: str
    headers: Mapping[str, str]

    async def run(self, row: EvaluationRow, stage: Stage) -> str | None:
        try:
            async with (
                aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(sock_connect=10)) as session,
                session.post(
                    self.url, json=_task(row, stage.place.endpoint), headers=self.headers, allow_redirects=False
                ) as response,
            ):
                async for chunk in response.content.iter_any():
                    stage.output.stdout(chunk)
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            raise UnreachableError(scrub(f"The agent at {self.url} cannot be reached: {error}")) from None
        except aiohttp.ClientError as error:
            raise InternalError(scrub(f"The agent at {self.url} hung up: {error}"), permanent=True) from None
        if response.status == 202:
            raise ConfigurationError(
                "The agent answered HTTP 202. Its reply ends the episode, so reply once it is done."
            )
        if not 200 <= response.status < 300:
            raise InternalError(stage.output.after(f"The agent answered HTTP {response.status}."), permanent=True)
        text = stage.output.take_answer()
        if response.content_type != "application/json" or not text:
            return text or None
        try:
            body = json.loads(text)
        except (ValueError, RecursionError):
            raise InternalError(stage.output.after("The agent's reply is not valid JSON."), permanent=True) from None
        return answer_text(body.get("answer") if isinstance(body, dict) else body)


def _task(row: EvaluationRow, endpoint: Endpoint) -> dict[str, Any]:
    params = redact(row.input_metadata.completion_params)
    return {
        "completion_params": {name: value for name, value in params.items() if name not in _OF_THE_REAL_SERVER},
        "messages": [message.dump_mdoel_for_chat_completion_request() for message in row.messages],
        "tools": row.tools,
        "model_base_url": endpoint.base_url,
        "anthropic_base_url": endpoint.anthropic_base_url,
        "api_key": endpoint.api_key,
        "metadata": row.execution_metadata.model_dump(include=_IDS) | {"row_id": row.input_metadata.row_id},
    }


def host_of(url: str, name: str) -> str:
    try:
        if (parts := urlsplit(url)).scheme in ("http", "https") and parts.hostname:
            return parts.hostname
    except (ValueError, AttributeError):
        pass
    raise ConfigurationError(f"{name} is {scrub(str(url))!r}, which is not a URL such as http://localhost:8000/run.")
