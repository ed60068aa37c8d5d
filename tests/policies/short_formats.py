"""Formats whose every action is short, so that any model finishes one."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

from eval_protocol.actions import CallFormat, ChoiceFormat, JsonFormat, RegexFormat
from tests.actions.formats import Scroll, Unit


class Step(BaseModel):
    direction: Literal["up", "down"]
    run: bool


SHORT_FORMATS = [
    ChoiceFormat(["left", "go (back)", "c++ #1 /x", "é"]),
    RegexFormat(r"\[[a-z]{5}\]"),
    CallFormat({"CLICK": {"x": Unit}, "TYPE": {"text": Annotated[str, Field(max_length=3)]}, "SCROLL": Scroll}),
    JsonFormat(Step),
]
