"""A bare agent's view of its endpoint, and short ways to run one."""

import json
import urllib.error
import urllib.request

import aiohttp

from eval_protocol import ExternalAgentProcessor
from tests.support.evals import question, run_one, stored_rows
from tests.support.model_server import completion

TOOLS = [{"type": "function", "function": {"name": "add", "parameters": {"type": "object", "properties": {}}}}]


def user(text):
    return {"role": "user", "content": text}


def system(text):
    return {"role": "system", "content": text}


def calling(name="add", arguments='{"a":  1}', call_id="call_1", **more):
    call = {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}
    return completion(finish_reason="tool_calls", tool_calls=[call], **more)


def post(endpoint, body, path="/chat/completions", key=None, headers=None, timeout=20):
    """The status and the text of the reply. It blocks."""
    data = body if isinstance(body, bytes) else json.dumps({"model": "agents-own", **body}).encode()
    headers = {"authorization": f"Bearer {key or endpoint.api_key}", **(headers or {})}
    try:
        with urllib.request.urlopen(
            urllib.request.Request(endpoint.base_url + path, data, headers), timeout=timeout
        ) as r:
            return r.status, r.read().decode()
    except urllib.error.HTTPError as error:
        with error:
            return error.code, error.read().decode()


def chat(endpoint, messages, **more):
    status, text = post(endpoint, {"messages": messages, **more})
    if status != 200:
        raise RuntimeError(text)
    return json.loads(text)["choices"][0]["message"]


async def achat(endpoint, messages):
    async with (
        aiohttp.ClientSession(headers={"x-api-key": endpoint.api_key}) as session,
        session.post(f"{endpoint.base_url}/chat/completions", json={"model": "m", "messages": messages}) as response,
    ):
        return (await response.json())["choices"][0]["message"]


def one_call(row, endpoint):
    return chat(endpoint, [user(row.get_question())])["content"]


def play(agent, server, rows=None, *, options=None, **arguments):
    """The stored rows. `agent` is a function or a processor."""
    processor = agent if hasattr(agent, "rollout") else ExternalAgentProcessor(agent, **(options or {}))
    rows = rows or [question("What is 2+3?", "5")]
    return stored_rows(run_one(lambda row: 1.0, rows, server, rollout_processor=processor, **arguments))


def said(row):
    return [(message.role, message.text) for message in row.messages]
