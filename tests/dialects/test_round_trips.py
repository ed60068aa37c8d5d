import json

import pytest
from hypothesis import given

from eval_protocol._dialects import DIALECTS, MESSAGES, RESPONSES, Asked, EventParser, Turn, encode_events
from eval_protocol.exceptions import ConfigurationError, InvalidArgumentError
from eval_protocol.models import Message
from tests.dialects.conversations import PARAMS, QUICK, TOOLS, conversations, gist, turns
from tests.dialects.replies import WITH_CALLS

every_dialect = pytest.mark.parametrize("dialect", DIALECTS.values(), ids=DIALECTS)
ASKED = Asked(messages=[], model="m", other={"stream_options": {"include_usage": True}})


def over_the_wire(body):
    return json.loads(json.dumps(body))


def collected(dialect, data):
    stream = dialect.stream()
    for event in EventParser().feed(data):
        if event != b"[DONE]":
            stream.add(json.loads(event))
    return stream.result()


@QUICK
@given(conversations())
def test_a_request_comes_back_whole(messages):
    for dialect in DIALECTS.values():
        body = dialect.write_request(messages, TOOLS, dialect.write_params(PARAMS | {"model": "m"}))
        asked = dialect.read_request(over_the_wire(body))
        assert (asked.messages, asked.tools, asked.params, asked.model) == (messages, TOOLS, PARAMS, "m"), dialect.name


@QUICK
@given(turns())
def test_a_turn_comes_back_whole_streamed_or_not(turn):
    for dialect in DIALECTS.values():
        assert gist(dialect.read_reply(over_the_wire(dialect.write_reply(turn, ASKED)))) == gist(turn), dialect.name
        events = encode_events(dialect.write_events(turn, ASKED))
        assert gist(dialect.read_reply(collected(dialect, events))) == gist(turn), dialect.name


def replayed(dialect, message, source=""):
    body = dialect.write_request([message], None, {}, source)
    return body.get("input") or body["messages"][0]["content"]


@pytest.mark.parametrize("api", WITH_CALLS)
def test_signed_reasoning_survives_the_store_and_an_agent_in_the_same_dialect(api):
    dialect, reply = DIALECTS[api], WITH_CALLS[api]
    stored = Message.from_json(dialect.read_reply(reply).message.to_json())
    served = collected(dialect, encode_events(dialect.write_events(Turn(message=stored), ASKED)))
    request = {"input": served.get("output"), "messages": [{"role": "assistant", "content": served.get("content")}]}
    (returned,) = dialect.read_request(request).messages
    assert replayed(dialect, stored) == replayed(dialect, returned) == (reply.get("output") or reply["content"])


@pytest.mark.parametrize("api", WITH_CALLS)
def test_nobody_else_gets_it_and_an_edit_is_sent(api):
    message = DIALECTS[api].read_reply(WITH_CALLS[api], source=f"{api}:one").message
    for other in DIALECTS.values():
        sent = json.dumps(other.write_request([message], None, {}, f"{other.name}:another"))
        assert ("Let me look." in sent, "Ask for bolts" in sent, "c2" in sent) == (True, False, False)
    message.content, message.tool_calls = "Edited.", message.tool_calls[1:]
    sent = json.dumps(replayed(DIALECTS[api], message, f"{api}:one"))
    assert ("Edited." in sent, "c2" in sent, "look" in sent, sent.count('"stock"')) == (True, True, False, 1)


def test_messages_gets_no_blank_text_and_one_turn_of_results():
    calls = [{"id": name, "function": {"name": "add", "arguments": "{"}} for name in "ab"]
    history = [
        Message(role="user", content=" "),
        Message(role="assistant", content="\n", tool_calls=calls),
        *(Message(role="tool", tool_call_id=name, content="3") for name in "ab"),
        Message(role="assistant", content=""),
    ]
    assert [turn["content"] for turn in MESSAGES.write_request(history, None, {})["messages"]] == [
        "(empty)",
        [{"type": "tool_use", "id": name, "name": "add", "input": {}} for name in "ab"],
        [{"type": "tool_result", "tool_use_id": name, "content": "3"} for name in "ab"],
    ]


def test_freeform_and_namespaced_tools_are_plain_functions_to_the_model():
    tools = [
        {"type": "custom", "name": "patch"},
        {"type": "namespace", "name": "shop", "tools": [{"type": "function", "name": "stock"}]},
        {"type": "web_search"},
    ]
    asked = RESPONSES.read_request({"input": "?", "tools": tools})
    assert ([tool["function"]["name"] for tool in asked.tools], asked.hosted_tools) == (
        ["patch", "shop__stock"],
        tools[2:],
    )
    calls = [{"function": {"name": "patch", "arguments": '{"input": "+a"}'}}, {"function": {"name": "shop__stock"}}]
    message = Message(role="assistant", tool_calls=calls)
    patch, stock = output = RESPONSES.write_reply(Turn(message=message), asked)["output"]
    assert (patch["type"], patch["input"], stock["namespace"], stock["name"]) == (
        "custom_tool_call",
        "+a",
        "shop",
        "stock",
    )
    assert RESPONSES.read_request({"input": output}).messages == [message]


@pytest.mark.parametrize("dialect", [RESPONSES, MESSAGES], ids=["responses", "messages"])
def test_what_has_no_translation_is_refused_by_name(dialect):
    with pytest.raises(ConfigurationError, match="seed, logit_bias"):
        dialect.write_params({"seed": 1, "logit_bias": {}})
    with pytest.raises(ConfigurationError, match="max_tokens and max_completion_tokens"):
        dialect.write_params({"max_tokens": 20, "max_completion_tokens": 30})
    for fields, word in [({"content": [{"type": "input_audio"}]}, "input_audio"), ({"name": "Ada"}, "Ada")]:
        with pytest.raises(ConfigurationError, match=word):
            dialect.write_request([Message(role="user", **fields)], None, {})


@every_dialect
@pytest.mark.parametrize(
    "history", [None, 7, [7], [{}], [{"role": "user", "content": 7}], [{"type": "item_reference"}]]
)
def test_a_request_of_the_wrong_shape_is_the_clients_fault(dialect, history):
    with pytest.raises(InvalidArgumentError, match="This is not a request for"):
        dialect.read_request({"input": history, "messages": history})
