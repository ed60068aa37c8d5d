"""The official SDKs as a reference: their types, and their reading of given bytes. No socket is opened."""

import collections.abc
import functools
import types
import typing

import anthropic
import httpx2
import openai
import typing_extensions
from anthropic.types import message_create_params
from openai.types.chat import completion_create_params
from openai.types.responses import response_create_params

REQUEST_TYPES = {
    "chat": completion_create_params.CompletionCreateParams,
    "responses": response_create_params.ResponseCreateParams,
    "messages": message_create_params.MessageCreateParams,
}
REPLY_TYPES = {
    "chat": openai.types.chat.ChatCompletion,
    "responses": openai.types.responses.Response,
    "messages": anthropic.types.Message,
}


@functools.cache
def _fields(kind):
    hints = typing_extensions.get_type_hints(kind, include_extras=True)
    return hints, {name for name, hint in hints.items() if typing.get_origin(hint) is typing.Required}


def fits(value, kind):
    """Whether JSON has the type. Unlike pydantic, this refuses unknown keys and looks inside an Iterable."""
    origin, inner = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Required, typing.Annotated):
        return fits(value, inner[0])
    if origin in (typing.Union, types.UnionType):
        return any(fits(value, option) for option in inner)
    if origin in (typing.Literal, typing_extensions.Literal):
        return value in inner
    if typing_extensions.is_typeddict(kind):
        hints, required = _fields(kind)
        known = isinstance(value, dict) and required <= value.keys() <= hints.keys()
        return known and all(fits(item, hints[name]) for name, item in value.items())
    if origin is dict:
        return isinstance(value, dict) and all(fits(item, inner[1]) for item in value.values())
    if origin in (list, collections.abc.Iterable, collections.abc.Sequence):
        return isinstance(value, list) and all(fits(item, inner[0]) for item in value)
    return isinstance(kind, type) and isinstance(value, int | float if kind is float else kind)


class Official:
    """Each SDK, reading whatever bytes it is handed."""

    def __init__(self):
        options = {"api_key": "made-up", "base_url": "http://127.0.0.1", "max_retries": 0}
        transport = httpx2.MockTransport(lambda request: self._response)
        self.openai = openai.OpenAI(http_client=httpx2.Client(transport=transport), **options)
        self.anthropic = anthropic.Anthropic(http_client=httpx2.Client(transport=transport), **options)

    def package(self, api):
        return anthropic if api == "messages" else openai

    def takes(self, api, request):
        return fits(request, REQUEST_TYPES[api])

    def validate_reply(self, api, body):
        REPLY_TYPES[api].model_validate(body)

    def read(self, api, data, *, streamed, status=200):
        """The reply's text, reasoning, calls and counts of tokens."""
        kind = "text/event-stream" if streamed else "application/json"
        self._response = httpx2.Response(status, content=data, headers={"content-type": kind})
        return getattr(self, f"_{api}")(streamed)

    def _chat(self, streamed):
        completions = self.openai.chat.completions
        if streamed:
            with completions.stream(model="m", messages=[]) as stream:
                reply = stream.until_done().current_completion_snapshot
        else:
            reply = completions.create(model="m", messages=[])
        message, usage = reply.choices[0].message, reply.usage
        calls = [(call.id, call.function.name, call.function.arguments) for call in message.tool_calls or ()]
        cache = usage.prompt_tokens_details
        counts = usage.prompt_tokens, cache.cached_tokens, cache.cache_write_tokens, usage.completion_tokens
        thought = getattr(message, "reasoning_content", None)
        text = message.content or message.refusal or ""
        return text, thought, calls, (*counts, usage.completion_tokens_details.reasoning_tokens)

    def _responses(self, streamed):
        if streamed:
            with self.openai.responses.stream(model="m", input="") as stream:
                events = list(stream)
            reply = events[-1].response
            said = "".join(event.delta for event in events if event.type == "response.output_text.delta")
            assert said == reply.output_text
        else:
            reply = self.openai.responses.create(model="m", input="")
        calls = [(item.call_id, item.name, item.arguments) for item in reply.output if item.type == "function_call"]
        thoughts = [part.text for item in reply.output if item.type == "reasoning" for part in item.summary]
        parts = [part for item in reply.output if item.type == "message" for part in item.content]
        text = reply.output_text + "".join(part.refusal for part in parts if part.type == "refusal")
        usage, cache = reply.usage, reply.usage.input_tokens_details
        counts = usage.input_tokens, cache.cached_tokens, cache.cache_write_tokens, usage.output_tokens
        return text, "\n\n".join(thoughts) or None, calls, (*counts, usage.output_tokens_details.reasoning_tokens)

    def _messages(self, streamed):
        if streamed:
            with self.anthropic.messages.stream(model="m", messages=[], max_tokens=1) as stream:
                reply = stream.get_final_message()
        else:
            reply = self.anthropic.messages.create(model="m", messages=[], max_tokens=1)
        calls = [(block.id, block.name, block.input) for block in reply.content if block.type == "tool_use"]
        text = "".join(block.text for block in reply.content if block.type == "text")
        thought = "\n\n".join(block.thinking for block in reply.content if block.type == "thinking") or None
        usage = reply.usage
        read, written = usage.cache_read_input_tokens, usage.cache_creation_input_tokens
        counts = usage.input_tokens + read + written, read, written, usage.output_tokens
        return text, thought, calls, (*counts, usage.output_tokens_details.thinking_tokens)
