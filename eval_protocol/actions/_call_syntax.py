"""Reading and writing `NAME(key=value)`. Values are literals in JSON's or Python's spelling; nothing is evaluated."""

import json
import math
import re
from dataclasses import dataclass, field
from typing import Any

from eval_protocol.actions._format import ActionError, shorten

_DEEPEST_LIST = 16
_WORDS = {"true": True, "false": False, "null": None, "none": None}
_ESCAPES = {"b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t", "/": "/", "\\": "\\", '"': '"', "'": "'"}


@dataclass(frozen=True)
class Call:
    """A parsed call. `str(call)` is its text."""

    name: str
    arguments: dict[str, Any] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"{self.name}({', '.join(f'{key}={literal(value)}' for key, value in self.arguments.items())})"


def literal(value: Any) -> str:
    # Adding 0.0 turns -0.0, which a pattern for numbers from 0 has no place for, into 0.0.
    return json.dumps(value + 0.0 if isinstance(value, float) else value, ensure_ascii=False)


class ArgumentReader:
    """Reads the arguments that start at `position`, just after an opening bracket."""

    def __init__(self, text: str, position: int) -> None:
        self._text = text
        self.position = position

    def read(self) -> list[tuple[str | None, Any]]:
        """Each argument's name, where it has one, and its value."""
        arguments = []
        while not self._take(r"\)"):
            name = self._take(r"(\w++)\s*+=")
            arguments.append((name[1] if name else None, self._value(0)))
            self._take(r",|(?=\))") or self._fail("a comma or a closing bracket")
        return arguments

    def _value(self, depth: int) -> Any:
        if string := self._take(r"""(?s)"((?:[^"\\]|\\.)*+)"|'((?:[^'\\]|\\.)*+)'"""):
            return _unescape(string[1] or string[2] or "")
        if integer := self._take(r"[-+]?[0-9]{1,100}+(?![0-9.eE])"):
            return int(integer[0])
        if number := self._take(r"[-+]?(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][-+]?[0-9]++)?"):
            return float(number[0]) if math.isfinite(float(number[0])) else self._fail("a smaller number")
        if word := self._take(r"(?ai)(?:true|false|null|none)\b"):
            return _WORDS[word[0].lower()]
        if depth >= _DEEPEST_LIST or not self._take(r"\["):
            self._fail("a value, with any text in closed quotes,")
        items = []
        while not self._take(r"\]"):
            items.append(self._value(depth + 1))
            self._take(r",|(?=\])") or self._fail("a comma or the end of the list")
        return items

    def _take(self, pattern: str) -> re.Match[str] | None:
        while self._text[self.position : self.position + 1].isspace():
            self.position += 1
        if found := re.compile(pattern).match(self._text, self.position):
            self.position = found.end()
        return found

    def _fail(self, expected: str) -> Any:
        rest = self._text[self.position : self.position + 30]
        raise ActionError(f"expected {expected} at {shorten(repr(rest)) if rest else 'the end'}")


def _unescape(body: str) -> str:
    def character(escape: re.Match[str]) -> str:
        return chr(int(escape[1], 16)) if escape[1] else _ESCAPES.get(escape[2], escape[0])

    text = re.sub(r"(?s)\\(?:u([0-9a-fA-F]{4})|(.))", character, body)
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
