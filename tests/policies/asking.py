import json

from aiohttp import web

from eval_protocol.models import Message
from eval_protocol.policies import create_policy

ADD_TOOL = {
    "type": "function",
    "function": {
        "name": "add",
        "description": "Add two numbers.",
        "parameters": {"type": "object", "properties": {"a": {"type": "integer"}, "b": {"type": "string"}}},
    },
}


def user(text):
    return [Message(role="user", content=text)]


async def ask(params, text="1+2", tools=None, **options):
    return await create_policy(params).complete(user(text), tools, **options)


def delta(finish_reason=None, **fields):
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": finish_reason}]}


def event_bytes(*events):
    return "".join(f"data: {e if isinstance(e, str) else json.dumps(e)}\n\n" for e in events).encode()


def stream(*events):
    return web.Response(body=event_bytes(*events), content_type="text/event-stream")


def refused(words, status=400, **more):
    return web.json_response({"error": {"message": words, "type": "invalid_request_error", **more}}, status=status)
