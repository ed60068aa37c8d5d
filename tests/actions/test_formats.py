import re

import pytest
from pydantic import BaseModel

from eval_protocol.actions import ActionError, Call, CallFormat, ChoiceFormat, Constraint, JsonFormat, RegexFormat
from eval_protocol.exceptions import ConfigurationError
from tests.actions.formats import CALLS, TREE, Move, Point, Scroll

CALL = CallFormat(CALLS)
THINKING_CALL = CallFormat(CALLS, thought=True)
CHOICE = ChoiceFormat(["left", "right", "5"])
CHOICE_WITH_THOUGHT = ChoiceFormat(["left"], thought=True)
WORD = RegexFormat("[a-z]{5}", "a five-letter word", example="crane")
MOVE = JsonFormat(Move)
CLICK = Call("CLICK", {"x": 0.5, "y": 0.3})
STEP = Move(to=Point(x=1, y=2))


@pytest.mark.parametrize(
    ("action_format", "text", "action"),
    [
        (CALL, "CLICK(x=0.5, y=0.3)", CLICK),
        (CALL, "I will wait (not long), then `click( y = .3, x=0.5, )`.", CLICK),
        (CALL, "CLICK(0.5, 0.3)", CLICK),
        (CALL, r"TYPE(text='it\'s DONE() \d')", Call("TYPE", {"text": r"it's DONE() \d"})),
        (CALL, r'TYPE("\ud83d\ude00")', Call("TYPE", {"text": "😀"})),
        (CALL, "SCROLL()", Call("SCROLL", {"direction": "down", "pages": 1})),
        (THINKING_CALL, "Thought: not DONE() yet.\nMore thought.\n**Action:** CLICK(0.5, 0.3)", CLICK),
        (THINKING_CALL, "Thought: not DONE() yet. Action: CLICK(0.5, 0.3)", CLICK),
        (THINKING_CALL, "CLICK(0.5, 0.3)", CLICK),
        (CHOICE, ' "Left". ', "left"),
        (CHOICE, "Not left, I think.\n\n**right**", "right"),
        (WORD, "CRANE? No: slate!", "slate"),
        (MOVE, 'See [1]:\n```json\n{"to": {"x": 1, "y": 2}}\n```', STEP),
        (JsonFormat(Move, thought=True), 'Thought: {"to": {"x": 0, "y": 0}}?\nAction: {"to": {"x": 1, "y": 2}}', STEP),
        (JsonFormat({"type": "integer"}), " 7 ", 7),
    ],
)
def test_decoration_is_forgiven(action_format, text, action):
    assert action_format.parse(text) == action


@pytest.mark.parametrize(
    ("action_format", "text", "feedback"),
    [
        (CALL, "JUMP(1)", "one of these calls"),
        (CALL, "WAIT() DONE()", "more than one action"),
        (CALL, "CLICK(x=0.5)", "y: Field required"),
        (CALL, "CLICK(x=2, y=0)", "x: Input should be less than or equal to 1"),
        (CALL, "CLICK(x=0, y=0, z=0)", "no argument 'z'"),
        (CALL, "CLICK(0, x=0)", "x is given twice"),
        (CALL, "DONE(1)", "takes 0 arguments"),
        (CALL, 'TYPE(text="cut o', "closed quotes"),
        (CALL, "TYPE(text=__import__('os').getcwd())", "expected a value"),
        (THINKING_CALL, "Thought: should I say DONE()", "a thought but no action"),
        (CHOICE, "Do not go left", "exactly one of: left, right"),
        (CHOICE, "left\nright", "more than one action"),
        (CHOICE, ".5", "not an action"),
        (CHOICE, "", "not an action"),
        (WORD, "elephant", "a five-letter word, for example: crane"),
        (WORD, "crane or slate", "more than one action"),
        (RegexFormat("[0-9]+"), "-5", "no action"),
        (RegexFormat("[0-9]+"), "5.5", "no action"),
        (MOVE, "north", "no JSON"),
        (MOVE, '{"to": {"x": 1}}', "to.y: Field required"),
        (MOVE, '{"to": {"x": 1, "y": 2}, "speed": NaN}', "not a finite number"),
        (JsonFormat(Scroll), '{"directoin": "up"}', "Unknown field: directoin"),
        (JsonFormat(TREE), '{"name": oops, "children": [{"name": "inner"}]}', "not valid"),
        (JsonFormat(TREE), '{"name": "a", "children": [{"name": 1}]}', "children.0.name: 1 is not of type"),
    ],
)
def test_a_mistake_is_explained_and_never_guessed_at(action_format, text, feedback):
    with pytest.raises(ActionError, match=re.escape(feedback)):
        action_format.parse(text)


@pytest.mark.parametrize(
    ("action_format", "action"),
    [(CALL, Call("JUMP")), (CALL, Call("CLICK", {"x": 0})), (CHOICE, "up"), (WORD, "hi"), (MOVE, {"to": 1})],
)
def test_an_invalid_action_is_not_formatted(action_format, action):
    with pytest.raises(ActionError):
        action_format.format(action)


def test_the_instructions_show_each_call():
    assert THINKING_CALL.instructions.splitlines()[1:8] == [
        "Thought: <your reasoning, briefly>",
        "Action: <the action>",
        "",
        "The action is one of these calls:",
        "CLICK(x=<number, >= 0, <= 1>, y=<number, >= 0, <= 1>)",
        "TYPE(text=<text in double quotes>)",
        'SCROLL(direction=<"up" or "down", default "down">, pages=<integer, >= 1, <= 5, how far, default 1>)'
        " - Move the page.",
    ]
    assert '"required": ["to"]' in MOVE.instructions
    assert CHOICE.instructions.endswith("one of: left, right, 5")


@pytest.mark.parametrize("text", ["CLICK(x=1.5, y=0)", "CLICK(x=-0.1, y=0)", "SCROLL(pages=6)", "SCROLL(, pages=1)"])
def test_the_regex_keeps_to_bounds(text):
    assert not re.fullmatch(CALL.constraint.regex, text)


def test_a_thought_is_bounded_only_on_request():
    long = CHOICE_WITH_THOUGHT.format("left", "word " * 500)
    assert re.fullmatch(CHOICE_WITH_THOUGHT.constraint.regex, long)
    bounded = ChoiceFormat(["left"], thought=4)
    assert not re.fullmatch(bounded.constraint.regex, long)
    assert bounded.format("left", "word " * 500) == "Thought: word\nAction: left"
    assert JsonFormat(Move, thought=4).constraint.json_schema["properties"]["thought"]["maxLength"] == 4


def test_a_model_that_refers_to_itself():
    class Plan(BaseModel):
        then: "Plan | None" = None

    action_format = JsonFormat(Plan, thought=True)
    assert action_format.parse(action_format.format(Plan(then=Plan()))) == Plan(then=Plan())
    assert action_format.constraint.json_schema["properties"]["action"]["additionalProperties"] is False


@pytest.mark.parametrize(
    ("define", "message"),
    [
        (lambda: ChoiceFormat("abc"), "list of strings"),
        (lambda: ChoiceFormat([1, 2]), "list of strings"),
        (lambda: RegexFormat("(["), "cannot use the pattern"),
        (lambda: RegexFormat("(?i)a"), r"\(\?i:"),
        (lambda: RegexFormat("a", example="b"), "does not match"),
        (lambda: CallFormat({}), "takes a dict"),
        (lambda: CallFormat({"go left": {}}), "call name"),
        (lambda: CallFormat({"GO": int}), "dict of types"),
        (lambda: CallFormat({"GO": {"to": Point}}), r"GO\(to=...\) has a type"),
        (lambda: JsonFormat(STEP), "model class"),
        (lambda: JsonFormat({"type": "text"}).parse("1"), "cannot be used"),
        (lambda: JsonFormat({"$ref": "#/$defs/missing"}).parse("1"), "cannot be used"),
        (lambda: JsonFormat(Move, thought="yes"), "number of characters"),
        (Constraint, "exactly one"),
        (lambda: Constraint(regex="("), "not a regular expression"),
    ],
)
def test_a_bad_definition_is_refused(define, message):
    with pytest.raises(ConfigurationError, match=message):
        define()
