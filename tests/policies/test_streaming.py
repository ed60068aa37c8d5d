import json
import random

import pytest

from eval_protocol._dialects import CHAT, EventParser
from eval_protocol.exceptions import EvalProtocolError
from eval_protocol.policies import read_turn
from tests.policies.asking import ask, delta, event_bytes, stream


def call(**piece):
    return delta(tool_calls=[piece])


CHUNKS = [
    {"choices": []},
    delta(role="assistant", reasoning_content="h"),
    delta(content=[{"type": "thinking", "thinking": "m"}]),
    delta(content="é\ud83d"),
    {"choices": [{"delta": {"content": "\ude00"}, "logprobs": {"content": [{"logprob": -1}]}}]},
    call(index=0, id="c1", function={"name": "add", "arguments": '{"a"'}),
    call(index=1, id="c2", function={"name": "sub"}),
    call(index=0, function={"arguments": ": 1}"}),
    call(index=1, id="c2", function={"name": "sub", "arguments": '{"b": 2}'}),
    call(index=1, id="c3", function={"name": "wait"}),
    delta("tool_calls"),
    {"choices": [], "usage": {"prompt_tokens": 7, "completion_tokens": 2}},
]


@pytest.mark.parametrize("ending", [["[DONE]"], []])
async def test_a_stream_is_put_together(model_server, ending):
    model_server.script = lambda _: stream(*CHUNKS, *ending)
    turn = await ask(model_server.params(stream=True))
    message = turn.message
    assert (message.content, message.reasoning_content, message.logprobs) == (
        "é😀",
        "hm",
        {"content": [{"logprob": -1}]},
    )
    assert [(c.id, c.function.name, c.function.arguments) for c in message.tool_calls] == [
        ("c1", "add", '{"a": 1}'),
        ("c2", "sub", '{"b": 2}'),
        ("c3", "wait", "{}"),
    ]
    assert (turn.finish_reason, turn.usage.total_tokens) == ("tool_calls", 9)
    assert model_server.requests[0]["stream_options"] == {"include_usage": True}


def events_in_pieces(data, generator):
    parser, events = EventParser(), []
    while data:
        size = generator.randrange(8)
        events += parser.feed(data[:size])
        data = data[size:]
    return events


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_events_do_not_depend_on_how_the_bytes_arrive(newline):
    text = "\ufeffdata: é\u2028\n\n: ping\n\nevent: x\ndata:1\ndata:2\n\ndata:\n\ndata: unfinished\n"
    for seed in range(50):
        events = events_in_pieces(text.replace("\n", newline).encode(), random.Random(seed))
        assert events == ["é\u2028".encode(), b"1\n2"]


def test_damaged_bytes_parse_the_same_in_pieces_as_whole():
    generator = random.Random(0)
    for _ in range(200):
        data = bytearray(event_bytes(*CHUNKS[:4]))
        for _ in range(10):
            data[generator.randrange(len(data))] = generator.choice(b"\r\n:\x00\xff d")
        assert events_in_pieces(bytes(data), generator) == EventParser().feed(bytes(data))


def damage(value, generator):
    if generator.random() < 0.02:
        return generator.choice([None, True, 7, -1.5, "", "text", [], [None], [[]], {}, {"index": {}}])
    if isinstance(value, dict):
        return {key: damage(item, generator) for key, item in value.items()}
    return [damage(item, generator) for item in value] if isinstance(value, list) else value


def test_chunks_of_any_shape_give_a_turn_or_an_error_that_blames_the_server():
    generator, outcomes = random.Random(0), []
    for _ in range(1000):
        completion = CHAT.stream("The server")
        try:
            for chunk in CHUNKS:
                completion.add({key: damage(value, generator) for key, value in chunk.items()})
            outcomes.append(json.loads(read_turn(completion.result(), "The server").message.to_json())["role"])
        except EvalProtocolError as error:
            outcomes.append(str(error)[:10])
    assert set(outcomes) == {"assistant", "The server"}
