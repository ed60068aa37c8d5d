import json
import random
import re

import jsonschema
import pytest
from hypothesis import given, settings, strategies as st

from eval_protocol.actions import ActionError
from tests.actions.formats import FORMATS, texts

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=40)
SEEDS = [
    'CLICK(x=0.5, y=1e-07) TYPE(text="a\\"\\u00e9\\ud83d") DRAG([[1, 2.5]], \'left\', copy=None) SCROLL()',
    'Thought: go left\nAction: {"to": {"x": 1, "y": 2}, "say": "hi", "speed": 1.5}',
    '```json\n{"thought": "", "action": {"name": "a", "children": [{"name": "b"}]}}\n```',
    'Here: {"name": "a", "children": [{"name": "b"}]}',
    "**Action:** [crane]\nleft",
]
PIECES = [
    *"()[]{}\"'\\,=:-.e \n\x00\ud83d\u017f\xb2",
    "Action:",
    "CLICK(",
    "1e999",
    "NaN",
    "9" * 5000,
    "\\u",
    "fal\u017fe",
]


@pytest.mark.parametrize("name", FORMATS)
@seeded
@given(data=st.data(), thought=texts)
def test_formatted_actions_parse_back_and_satisfy_the_constraint(name, data, thought):
    action_format, actions = FORMATS[name]
    action = data.draw(actions)
    text = action_format.format(action, thought)
    assert action_format.parse(text) == action
    if (constraint := action_format.constraint).regex:
        assert re.fullmatch(constraint.regex, text)
    else:
        jsonschema.Draft202012Validator(constraint.json_schema).validate(json.loads(text))


@pytest.mark.parametrize("name", [name for name, (made, _) in FORMATS.items() if made.constraint.regex])
@seeded
@given(data=st.data())
def test_whatever_the_constraint_allows_parses(name, data):
    action_format, _ = FORMATS[name]
    text = data.draw(st.from_regex(action_format.constraint.regex, fullmatch=True))
    beyond_a_float = re.search(r"e\+[2-9][0-9][0-9]", text)
    if not beyond_a_float:
        action = action_format.parse(text)
        assert action_format.parse(action_format.format(action)) == action


def mutations(count):
    generator = random.Random(0)
    for _ in range(count):
        text = generator.choice(SEEDS)
        if generator.random() < 0.5:
            text = generator.choice(re.split(r"(?<=\)) |\n", text))
        for _ in range(generator.randrange(4)):
            cut = generator.randrange(len(text) + 1)
            text = text[:cut] + generator.choice(["", *PIECES]) + text[cut + generator.randrange(3) :]
        yield text


@pytest.mark.parametrize("name", FORMATS)
def test_damaged_replies_give_an_action_or_short_feedback(name):
    action_format, _ = FORMATS[name]
    parsed, feedback = 0, []
    for text in mutations(1000):
        try:
            action = action_format.parse(text)
        except ActionError as error:
            feedback.append(str(error))
        else:
            assert action_format.parse(action_format.format(action)) == action
            parsed += 1
    assert parsed > 10
    assert 0 < max(map(len, feedback)) < 1500


@pytest.mark.parametrize("name", FORMATS)
def test_long_repeats_neither_hang_nor_overflow_the_stack(name):
    action_format, _ = FORMATS[name]
    for opening, piece in [
        *[("", piece) for piece in ["[", "{", " ", "\n", "a", "*", "CLICK(", 'TYPE ("', '{"name":', "{]"]],
        ("DRAG(path=", "["),
        ('TYPE(text="', "\\\\"),
        ("CLICK(x=", "1"),
        ("", '{"name": "a", "children": ['),
    ]:
        with pytest.raises(ActionError):
            action_format.parse(opening + piece * 20_000)
