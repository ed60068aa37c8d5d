"""Conversations, tools and turns that every dialect can carry."""

import base64
import json

from hypothesis import HealthCheck, settings, strategies as st

from eval_protocol._dialects import Turn
from eval_protocol.models import Message, Usage

QUICK = settings(
    max_examples=25, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)

words = st.text(min_size=1, max_size=8).filter(str.strip)
names = st.sampled_from(["add", "look-up", "stock_2"])
arguments = st.dictionaries(
    words, st.none() | st.integers(-9, 9) | words | st.lists(st.booleans(), max_size=2), max_size=2
)


def _encoded(media_type, data):
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"


text_parts = words.map(lambda text: {"type": "text", "text": text})
urls = st.just("https://example.com/a.png") | st.binary(min_size=1, max_size=4).map(lambda b: _encoded("image/png", b))
files = st.one_of(
    st.just({"file_id": "file-1"}),
    st.just({"file_data": _encoded("application/pdf", b"%PDF"), "filename": "a.pdf"}),
    words.map(lambda text: {"file_data": _encoded("text/plain", text.encode()), "filename": "a.txt"}),
)
parts = st.one_of(
    text_parts,
    urls.map(lambda url: {"type": "image_url", "image_url": {"url": url}}),
    files.map(lambda file: {"type": "file", "file": file}),
)


@st.composite
def replies(draw, number=0):
    calls = [
        {
            "id": f"call_{number}_{i}",
            "function": {"name": draw(names), "arguments": json.dumps(given, ensure_ascii=False)},
        }
        for i, given in enumerate(draw(st.lists(arguments, max_size=3)))
    ]
    return Message(role="assistant", content=draw(words | st.just("") if calls else words), tool_calls=calls or None)


@st.composite
def conversations(draw):
    def content(kinds):
        return draw(words | st.lists(kinds, min_size=2, max_size=3))

    messages = [Message(role="system", content=content(text_parts))] if draw(st.booleans()) else []
    messages.append(Message(role="user", content=content(parts)))
    for number in range(draw(st.integers(0, 3))):
        messages.append(reply := draw(replies(number)))
        messages += [
            Message(role="tool", tool_call_id=c.id, content=content(text_parts)) for c in reply.tool_calls or ()
        ]
        if not reply.tool_calls or draw(st.booleans()):
            messages.append(
                Message(role=draw(st.sampled_from(["user", "user", "system"])), content=content(text_parts))
            )
    return messages


@st.composite
def turns(draw):
    message = draw(replies())
    message.reasoning_content = draw(st.none() | words)
    fresh, read, written, said, thought = (draw(st.integers(least, 99)) for least in (1, 0, 0, 1, 0))
    usage = Usage(
        prompt_tokens=fresh + read + written,
        completion_tokens=said + thought,
        total_tokens=fresh + read + written + said + thought,
        prompt_tokens_details={"cached_tokens": read, "cache_write_tokens": written},
        completion_tokens_details={"reasoning_tokens": thought},
    )
    reason = draw(st.sampled_from(["length", "tool_calls" if message.tool_calls else "stop"]))
    return Turn(message=message, finish_reason=reason, usage=usage)


SCHEMA = {"type": "object", "properties": {"a": {"type": "integer"}}, "required": ["a"], "additionalProperties": False}
TOOLS = [
    {"type": "function", "function": {"name": "add", "description": "Adds.", "parameters": SCHEMA}},
    {"type": "function", "function": {"name": "look-up", "parameters": SCHEMA, "strict": True}},
]
PARAMS = {
    "max_tokens": 64,
    "reasoning_effort": "low",
    "tool_choice": {"type": "function", "function": {"name": "add"}},
    "parallel_tool_calls": False,
    "response_format": {"type": "json_schema", "json_schema": {"name": "reply", "schema": SCHEMA}},
}


def gist(turn):
    """What is portable in a turn."""
    message = turn.message
    calls = [(call.id, call.function.name, json.loads(call.function.arguments)) for call in message.tool_calls or ()]
    return message.text, message.reasoning_content, calls, turn.finish_reason, turn.usage
