"""What a provider adds to a reply is kept, and goes back to that provider alone."""

import base64
import json

import pytest

from eval_protocol.models import Message, native_of, own_copy
from eval_protocol.policies import create_policy
from eval_protocol.policies._providers import source_of
from tests.policies.asking import ask, delta, stream, user
from tests.support.model_server import completion

CALL = {"id": "c1", "type": "function", "function": {"name": "add", "arguments": "{}"}}
SIGNED_CALL = CALL | {"extra_content": {"google": {"thought_signature": "c2ln"}}}
DETAILS = [
    {"type": "reasoning.text", "text": "hm, hm", "signature": "c2ln", "index": 0},
    {"type": "reasoning.encrypted", "data": "YQ==", "index": 0},
    {"type": "reasoning.encrypted", "data": "Yg==", "index": 0},
]
BLOCKS = [
    {"type": "thinking", "thinking": "hm", "signature": "c2ln"},
    {"type": "thinking", "thinking": "so", "signature": "c2lo"},
    {"type": "redacted_thinking", "data": "YQ=="},
]


def text(words):
    return {"type": "text", "text": words}


def thinking(words):
    return {"type": "thinking", "thinking": [text(words)]}


def sound(data):
    return base64.b64encode(data).decode()


# A reply's fields, the same as a stream's deltas, and what anyone else is sent.
REPLIES = {
    "reasoning_details": (
        {"content": "4", "reasoning_details": DETAILS},
        [
            {"reasoning_details": [{"type": "reasoning.text", "text": "hm,", "signature": "", "index": 0}]},
            {"reasoning_details": [{"type": "reasoning.text", "text": " hm", "index": 0}]},
            {"reasoning_details": [{"type": "reasoning.text", "signature": "c2ln", "index": 0}]},
            {"reasoning_details": DETAILS[1:], "content": "4"},
            {"reasoning_details": []},
        ],
        {"content": "4"},
    ),
    "thinking_blocks": (
        {"content": "4", "thinking_blocks": BLOCKS},
        [
            {"thinking_blocks": [{"type": "thinking", "thinking": "h"}]},
            {"thinking_blocks": [{"type": "thinking", "thinking": "m", "signature": "c2ln"}]},
            {"thinking_blocks": BLOCKS[1:], "content": "4"},
        ],
        {"content": "4"},
    ),
    "signed call": (
        {"content": "", "tool_calls": [SIGNED_CALL]},
        [{"tool_calls": [SIGNED_CALL | {"index": 0}]}],
        {"content": "", "tool_calls": [CALL]},
    ),
    "thinking parts": (
        {"content": [thinking("hm"), text("It is"), thinking("so"), text(" 4")], "tool_calls": [CALL]},
        [
            *({"content": piece} for piece in ("", [thinking("h")], [thinking("m"), text("It")], " is")),
            *({"content": piece} for piece in ([thinking("so")], " ", "4")),
            {"tool_calls": [CALL]},
        ],
        {"content": "It is 4", "tool_calls": [CALL]},
    ),
    "reasoning before a call": (
        {"content": "", "reasoning": "hm", "tool_calls": [CALL]},
        [{"reasoning": "h"}, {"reasoning": "m"}, {"tool_calls": [CALL]}],
        {"content": "", "tool_calls": [CALL]},
    ),
    "no reasoning before a call": (
        {"content": "", "reasoning_content": "", "tool_calls": [CALL]},
        [{"reasoning_content": ""}, {"tool_calls": [CALL]}],
        {"content": "", "tool_calls": [CALL]},
    ),
    "unknown fields": (
        {"content": "4", "phase": "final", "seal": {"text": "ab", "marks": [1, 2], "depth": 0}},
        [
            {"phase": "final", "seal": {"text": "a", "marks": [1]}},
            {"phase": "final", "seal": {"text": "b", "marks": [2], "depth": 0}, "content": "4"},
        ],
        {"content": "4"},
    ),
}


async def sent_again(model_server, message, **params):
    model_server.script = lambda _: "ok"
    await create_policy(model_server.params() | params).complete([*user("1+2"), message])
    return model_server.requests[-1]["messages"][1]


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("name", REPLIES)
async def test_a_reply_goes_back_whole_to_its_provider_and_portable_to_others(model_server, name, streamed):
    fields, deltas, portable = REPLIES[name]
    chunks = [delta(**piece) for piece in deltas]
    model_server.script = lambda _: stream(*chunks, delta("stop")) if streamed else completion(**fields)
    message = Message.from_json((await ask(model_server.params(stream=streamed))).message.to_json())
    assert message.content == portable["content"]
    assert await sent_again(model_server, message) == {"role": "assistant", **fields}
    assert await sent_again(model_server, message, model="groq/other") == {"role": "assistant", **portable}


async def test_audio_is_kept_whole_and_goes_back_by_its_id(model_server):
    pieces = [{"id": "a1", "transcript": "ha"}, {"data": sound(b"a"), "transcript": "ha"}, {"data": sound(b"bc")}]
    model_server.script = lambda _: stream(*(delta(audio=piece) for piece in pieces), delta("stop"))
    message = (await ask(model_server.params(stream=True))).message
    assert await sent_again(model_server, message) == {"role": "assistant", "content": "", "audio": {"id": "a1"}}
    assert native_of(message)["fields"] == {"audio": {"id": "a1", "transcript": "haha", "data": sound(b"abc")}}


async def test_an_edited_reply_goes_back_as_edited(model_server):
    model_server.script = lambda _: completion([thinking("hm"), text("4")])
    message = (await ask(model_server.params())).message
    message.content, message.note = "four", "the scorer's"
    assert await sent_again(model_server, message) == {"role": "assistant", "content": [thinking("hm"), text("four")]}


async def test_a_plain_reply_gains_nothing(model_server):
    noise = {"refusal": None, "annotations": [], "audio": None, "tool_calls": [], "prefix": False}
    model_server.script = lambda _: completion([text("4")], reasoning="hm", provider_specific_fields=noise, **noise)
    assert list(json.loads((await ask(model_server.params())).message.to_json())) == list(Message.model_fields)


async def test_a_datasets_message_sends_its_parts_and_calls_but_no_thinking_or_unknown_field(model_server):
    parts = [text("a") | {"cache_control": {"type": "ephemeral"}}, {"type": "file", "file": {"file_id": "f"}}]
    unknown = {"lang": "en", "thinking_blocks": BLOCKS, "ep_native": 7}
    message = Message(role="assistant", content=[*BLOCKS, *parts], tool_calls=[SIGNED_CALL], **unknown)
    expected = {"role": "assistant", "content": parts, "tool_calls": [SIGNED_CALL]}
    assert await sent_again(model_server, message) == message.dump_mdoel_for_chat_completion_request() == expected
    only_thought = Message(role="assistant", content=BLOCKS, **unknown)
    assert await sent_again(model_server, only_thought) == {"role": "assistant", "content": ""}


async def test_deepseek_gets_the_field_on_a_call_that_it_did_not_make(model_server):
    sent = await sent_again(model_server, Message(role="assistant", tool_calls=[CALL]), model="deepseek/x")
    assert sent["reasoning_content"] == ""


def test_a_source_tells_servers_and_vendors_apart_and_holds_no_secret():
    source = source_of("chat", "openai/a", "https://me:hunter2@tenant.example/token/v1?key=hunter2")
    assert not any(word in source for word in ("hunter2", "tenant", "token"))
    assert source == source_of("chat", "openai/b", "https://tenant.example/token/v1/")
    others = [("openai/a", None), ("openai/a", "https://tenant.example/other/v1")]
    others += [("openrouter/google/a", None), ("openrouter/anthropic/a", None)]
    assert len({source, *(source_of("chat", *other) for other in others)}) == 5


def test_a_copy_shares_no_unknown_field():
    message = Message(role="assistant", content=BLOCKS, tool_calls=[SIGNED_CALL], seal={"marks": [1]})
    before, copied = message.to_json(), own_copy(message)
    copied.seal["marks"].clear()
    copied.tool_calls[0].extra_content["google"] = None
    assert message.to_json() == before


@pytest.mark.parametrize("part", [{"type": "text"}, {"type": "image_url", "image_url": "x"}, {"data": "x"}])
def test_a_broken_part_is_not_taken_for_an_unknown_one(part):
    with pytest.raises(ValueError, match="content"):
        Message(role="user", content=[part])


def test_text_is_in_text_parts_of_any_format():
    parts = [*BLOCKS, text("a"), {"type": "output_text", "text": "b"}, {"type": "reasoning", "text": "c"}]
    assert Message(role="assistant", content=parts).answer == "ab"
