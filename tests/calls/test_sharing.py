"""Calls read back as they were made, however conversations branch and rows are edited, and little is kept twice."""

import json
import random

import pytest

from eval_protocol import EvaluationRow, Message
from eval_protocol.models import TurnTokens
from eval_protocol.policies import Backends, Ledger, RecordedPolicy, Turn

TOOLS = [{"type": "function", "function": {"name": "look", "description": "Looks. " * 50}}]


def ids_of(messages):
    return [ord(letter) for message in messages for letter in message.text]


class Numbering:
    def __init__(self):
        self.seen = []

    async def complete(self, messages, tools=None):
        reply = Message(role="assistant", content=f"reply {len(self.seen):04}", reasoning_content="hm")
        tokens = TurnTokens(prompt_ids=ids_of(messages), completion_ids=ids_of([reply]))
        self.seen.append(([m.model_dump() for m in [*messages, reply]], json.dumps(tools), tokens))
        return Turn(message=reply, tokens=tokens)


def recording(row):
    ledger, model = Ledger(row, Backends()), Numbering()
    return ledger, model, RecordedPolicy(ledger.backends.of({"model": "m"}), ledger, "policy", model)


def as_made(row):
    return [([m.model_dump() for m in [*c.messages, c.reply]], json.dumps(c.tools), c.tokens) for c in row.get_calls()]


@pytest.mark.parametrize("seed", range(25))
async def test_any_forest_reads_back_as_it_was_sent(seed):
    chance = random.Random(seed)
    row = EvaluationRow(messages=[Message(role="user", content="start")], tools=TOOLS)
    ledger, model, policy = recording(row)
    branches = [row.messages]
    for number in range(20):
        messages = chance.choice(branches)
        match chance.randrange(6):
            case 0:
                branches.append(messages := messages[: chance.randint(1, len(messages))])
            case 1:
                chance.choice(messages).content = f"compacted {number}"
            case 2:
                messages.append(Message(role="user", content=[{"type": "text", "text": "part"}]))
            case 3 if isinstance(messages[-1].content, list):
                messages[-1].content[0].text = "edited in place"
        turn = await policy.complete(messages, chance.choice([None, TOOLS, TOOLS * 2]))
        messages += [turn.message, Message(role="user", content=[{"type": "text", "text": f"next {number}"}])]
    ledger.close(row)
    del row.messages[chance.randrange(len(row.messages))]
    written = row.to_json()
    for copy in (row, EvaluationRow.from_json(written), EvaluationRow.model_validate(row.model_dump())):
        assert as_made(copy) == model.seen
        assert copy.get_turn_tokens() == [tokens for *_, tokens in model.seen]
    assert EvaluationRow.from_json(written).to_json() == written


async def test_a_reply_that_comes_back_without_its_reasoning_still_has_its_parent():
    row = EvaluationRow()
    _, _, policy = recording(row)
    start = [Message(role="user", content="start")]
    replies = [(await policy.complete(start)).message for _ in range(2)]
    await policy.complete([*start, Message(role="assistant", content=replies[0].text), *start])
    await policy.complete([*start, Message(role="assistant", content="a summary"), *start])
    assert [call.parent for call in row.get_calls()] == [None, None, 0, None]


async def bytes_for_a_turn(turns):
    row = EvaluationRow(messages=[Message(role="user", content="start")], tools=TOOLS)
    ledger, _, policy = recording(row)
    aside = [Message(role="user", content="aside")]
    for _ in range(turns):
        for messages, tools in ((row.messages, TOOLS), (aside, TOOLS * 2)):
            messages += [(await policy.complete(messages, tools)).message, Message(role="user", content="go on")]
    ledger.close(row)
    text = row.to_json()
    assert text.count("reply 0002") == text.count("reply 0003") == 1
    return len(text) / turns


async def test_bytes_grow_with_the_episode_and_not_with_its_square():
    assert await bytes_for_a_turn(100) <= await bytes_for_a_turn(10)


async def test_a_row_made_from_part_of_an_exported_one_opens():
    row = EvaluationRow(messages=[Message(role="user", content="start")])
    row.messages.append((await recording(row)[2].complete(row.messages)).message)
    record = json.loads(row.to_json())
    assert EvaluationRow(**record | {"messages": record["messages"][:1]}).get_calls() == []
