"""One format of each kind, with a strategy for its actions."""

import enum
from typing import Annotated, Literal

from hypothesis import strategies as st
from pydantic import BaseModel, Field

from eval_protocol.actions import Call, CallFormat, ChoiceFormat, JsonFormat, RegexFormat

Unit = Annotated[float, Field(ge=0, le=1)]


class Button(enum.StrEnum):
    LEFT = "left"
    RIGHT = "right (menu)"


class Scroll(BaseModel):
    """Move the page."""

    direction: Literal["up", "down"] = "down"
    pages: int = Field(1, ge=1, le=5, description="how far")


class Point(BaseModel):
    x: int
    y: int


class Move(BaseModel):
    to: Point
    say: str = ""
    speed: float | None = None


CALLS = {
    "CLICK": {"x": Unit, "y": Unit},
    "TYPE": {"text": str},
    "SCROLL": Scroll,
    "DRAG": {"path": list[tuple[int, float]], "button": Button, "copy": bool | None},
    "WAIT": {},
    "DONE": {},
}
CHOICES = ["left", "Left", "go (back)", "a|b", "é.", "two\nlines", "Action: stop", " padded ", "c++ #1 /x"]
TREE = {
    "type": "object",
    "properties": {"name": {"type": "string"}, "children": {"type": "array", "items": {"$ref": "#"}}},
    "required": ["name"],
    "additionalProperties": False,
}

texts = st.text(max_size=20) | st.sampled_from(['DONE() "', "\nAction: WAIT()", "\\", '{"name": "x"}', "Thought:"])
integers = st.integers(-(2**63), 2**63)
floats = st.floats(allow_nan=False, allow_infinity=False)


def call(name, **arguments):
    return st.builds(Call, st.just(name), st.fixed_dictionaries(arguments))


calls = st.one_of(
    call("CLICK", x=st.floats(0, 1), y=st.floats(0, 1)),
    call("TYPE", text=texts),
    call("SCROLL", direction=st.sampled_from(["up", "down"]), pages=st.integers(1, 5)),
    call(
        "DRAG",
        path=st.lists(st.tuples(integers, floats).map(list), max_size=3),
        button=st.sampled_from([button.value for button in Button]),
        copy=st.none() | st.booleans(),
    ),
    call("WAIT"),
    call("DONE"),
)
leaves = st.fixed_dictionaries({"name": texts})

KINDS = {
    "call": (lambda thought: CallFormat(CALLS, thought=thought), calls),
    "choice": (lambda thought: ChoiceFormat(CHOICES, thought=thought), st.sampled_from(CHOICES)),
    "regex": (
        lambda thought: RegexFormat(r"^\[[a-z]{5}\]$", thought=thought),
        st.from_regex(r"\[[a-z]{5}\]", fullmatch=True),
    ),
    "model": (
        lambda thought: JsonFormat(Move, thought=thought),
        st.builds(Move, to=st.builds(Point, x=integers, y=integers), say=texts, speed=st.none() | floats),
    ),
    "schema": (
        lambda thought: JsonFormat(TREE, thought=thought),
        st.fixed_dictionaries({"name": texts, "children": st.lists(leaves, max_size=2)}),
    ),
}
FORMATS = {
    f"{kind}{'+thought' * thought}": (make(thought), actions)
    for kind, (make, actions) in KINDS.items()
    for thought in (False, True)
}
