"""Actions that are a piece of text: one of a list, or anything that matches a pattern."""

import re
from collections.abc import Iterable
from typing import Any

from eval_protocol.actions._format import ActionError, TextFormat, escape, only_one, shorten
from eval_protocol.exceptions import ConfigurationError

_DECORATION = " \t\r\n\"'`*_.!()[]"


class ChoiceFormat(TextFormat):
    """One of `choices`, as the whole reply or its last line. Case, quotes and a full stop are forgiven."""

    def __init__(self, choices: Iterable[str], *, thought: bool | int = False) -> None:
        self._choices = [] if isinstance(choices, str) else list(dict.fromkeys(choices))
        if not self._choices or not all(isinstance(choice, str) and choice.strip() for choice in self._choices):
            raise ConfigurationError(f"ChoiceFormat takes a list of strings that are not blank, and got {choices!r}.")
        self._listing = ", ".join(self._choices)
        super().__init__("|".join(map(escape, self._choices)), f"one of: {self._listing}", thought=thought)

    def _read(self, text: str) -> str:
        if choice := self._named_by(text):
            return choice
        # Prose is not searched, since "do not go left" names a choice too.
        named = [self._named_by(line) for line in text.splitlines() if line.strip(_DECORATION)]
        if named and named[-1]:
            return only_one([choice for choice in named if choice])
        raise ActionError(f"{shorten(text.strip())!r} is not an action. Give exactly one of: {self._listing}")

    def _named_by(self, text: str) -> str | None:
        for exact in (text, text.strip()):
            if exact in self._choices:
                return exact
        bare = _bare(text)
        alike = [choice for choice in self._choices if bare and _bare(choice) == bare]
        return alike[0] if len(alike) == 1 else None

    def _write(self, action: Any) -> str:
        if action not in self._choices:
            raise ActionError(f"{action!r} is not one of: {self._listing}")
        return str(action)


def _bare(text: str) -> str:
    # A leading point belongs to a number: ".5" is not "5".
    return text.rstrip(_DECORATION).lstrip(_DECORATION.replace(".", "").replace("!", "")).casefold()


class RegexFormat(TextFormat):
    """Text that matches `pattern`. It may stand among other words, if it is the only match."""

    def __init__(
        self, pattern: str, description: str | None = None, *, example: str | None = None, thought: bool | int = False
    ) -> None:
        pattern = _without_anchors(pattern)
        try:
            self._whole = re.compile(pattern)
            # A match may not start or end in the middle of a word or a number.
            self._within = re.compile(rf"(?!(?<=\w)\w|(?<=[-.])\d)(?:{pattern})(?!(?<=\w)\w|(?<=\d)\.\d)")
        except re.error as error:
            advice = " Write flags as a group, such as (?i:...)." if "global flags" in str(error) else ""
            raise ConfigurationError(f"RegexFormat cannot use the pattern {pattern!r}: {error}.{advice}") from None
        if example is not None and not self._whole.fullmatch(example):
            raise ConfigurationError(f"The example {example!r} does not match the pattern {pattern!r}.")
        description = description or f"text that matches the regular expression {pattern}"
        super().__init__(pattern, f"{description}, for example: {example}" if example else description, thought=thought)

    def _read(self, text: str) -> str:
        if self._whole.fullmatch(text):
            return text
        if found := [match[0] for match in self._within.finditer(text) if match[0]]:
            return only_one(found)
        raise ActionError(f"Your reply holds no action. The action is {self._description}")

    def _write(self, action: Any) -> str:
        if not (isinstance(action, str) and self._whole.fullmatch(action)):
            raise ActionError(f"{action!r} does not match {self._pattern}")
        return action


def _without_anchors(pattern: str) -> str:
    """Outer anchors would stop the pattern from following a thought, and a constraint covers the whole reply anyway."""
    return re.sub(r"(?<!\\)((?:\\\\)*)\$\Z", r"\1", pattern.removeprefix("^"))
