"""What every action format shares. A parser forgives decoration, but never guesses between two actions."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, TypeVar

from pydantic import ValidationError

from eval_protocol.actions._constraint import Constraint
from eval_protocol.exceptions import ConfigurationError

_T = TypeVar("_T")

_LONGEST_QUOTE = 200


class ActionError(ValueError):
    """A reply holds no valid action. The text is feedback for the model."""


class ActionFormat(ABC):
    """How a model writes an action. `parse(format(action)) == action`, and the text satisfies `constraint`."""

    @property
    @abstractmethod
    def instructions(self) -> str:
        """Tells the model how to reply."""

    @property
    @abstractmethod
    def constraint(self) -> Constraint:
        """Lets a decoder enforce the format."""

    @abstractmethod
    def parse(self, text: str) -> Any:
        """The action in a reply. Raises ActionError."""

    @abstractmethod
    def format(self, action: Any) -> str:
        """The reply that stands for `action`."""


class TextFormat(ActionFormat):
    """A format that a regex describes, with or without a line of thought before the action."""

    def __init__(self, pattern: str, description: str, *, thought: bool | int) -> None:
        self._pattern = pattern
        self._description = description
        self._thought = thought
        self._longest_thought = longest_thought(thought)

    @abstractmethod
    def _read(self, text: str) -> Any: ...

    @abstractmethod
    def _write(self, action: Any) -> str: ...

    @property
    def instructions(self) -> str:
        if self._thought:
            layout = "Reply in two lines:\nThought: <your reasoning, briefly>\nAction: <the action>"
            return f"{layout}\n\nThe action is {self._description}"
        return f"Reply with the action and nothing else. The action is {self._description}"

    @property
    def constraint(self) -> Constraint:
        if self._thought:
            repeat = "*" if self._longest_thought is None else f"{{0,{self._longest_thought}}}"
            return Constraint(regex=rf"Thought: [^\n]{repeat}\nAction: (?:{self._pattern})")
        return Constraint(regex=self._pattern)

    def parse(self, text: str) -> Any:
        return self._read(after_thought(text) if self._thought else text)

    def format(self, action: Any, thought: str = "") -> str:
        text = self._write(action)
        return f"Thought: {one_line(thought, self._longest_thought)}\nAction: {text}" if self._thought else text


def after_thought(text: str) -> str:
    """What follows `Action:`, so that an action which the model only considered is not taken."""
    if exact := re.match(r"Thought: [^\n]*\nAction: ", text):
        return text[exact.end() :]
    for marker in (r"(?im)^[ \t*#>-]{0,8}Action\**:(?:\*\*)?", r"\bAction:"):
        if found := re.search(marker, text):
            return text[found.end() :].strip()
    if re.match(r"(?i)[\s*#]*Thought\**:", text):
        raise ActionError("Your reply has a thought but no action. End it with a line that starts with `Action:`.")
    return text


def only_one(actions: Sequence[_T]) -> _T:
    if any(action != actions[0] for action in actions):
        raise ActionError("Your reply holds more than one action. Give exactly one.")
    return actions[0]


def longest_thought(thought: bool | int) -> int | None:
    """`thought=200` bounds it to 200 characters under a constraint, for a model that would never get to its action."""
    if not isinstance(thought, int) or thought < 0:
        raise ConfigurationError(f"thought is {thought!r}; use True, False or a number of characters.")
    return None if isinstance(thought, bool) else thought


def one_line(thought: str, longest: int | None) -> str:
    return " ".join(thought.split())[:longest]


def shorten(text: str) -> str:
    return text if len(text) <= _LONGEST_QUOTE else text[:_LONGEST_QUOTE] + "…"


def describe_invalid(error: ValidationError) -> str:
    problems = [(".".join(map(str, found["loc"])), found["msg"]) for found in error.errors()[:5]]
    return "; ".join(shorten(f"{place}: {message}" if place else message) for place, message in problems)


def escape(text: str) -> str:
    """`re.escape` also escapes spaces and the like, which the regex engines of decoders refuse."""
    return re.sub(r"[\\.^$*+?()\[\]{}|]", r"\\\g<0>", text).replace("\n", r"\n").replace("\r", r"\r")
