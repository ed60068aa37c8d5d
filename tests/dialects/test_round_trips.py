import json

import pytest
from hypothesis import given

from eval_protocol._dialects import DIALECTS, Asked, EventParser, encode_events
from tests.dialects.conversations import PARAMS, QUICK, TOOLS, conversations, gist, turns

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
