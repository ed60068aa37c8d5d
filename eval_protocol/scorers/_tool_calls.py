"""Did the model call the right tools?"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from eval_protocol.models import EvaluateResult, EvaluationRow, Message
from eval_protocol.scorers._reading import is_missing, quoted, right, strict_json, unusable, wrong

_SHAPE = 'is not a list of tool names or of {"name": ..., "arguments": {...}}'


@dataclass(frozen=True)
class _Call:
    name: str
    arguments: dict[str, Any] | None
    """In an expected call, None accepts any arguments."""

    def accepts(self, made: "_Call") -> bool:
        return self.name == made.name and (self.arguments is None or _same(self.arguments, made.arguments))

    def __str__(self) -> str:
        return f"{self.name}({'...' if self.arguments is None else quoted(self.arguments)})"


def tool_calls(
    row: EvaluationRow,
    expected: Any = None,
    *,
    ordered: bool = False,
    allow_extra: bool = False,
    whole_conversation: bool = False,
) -> EvaluateResult:
    """1 when the calls since the last user message are the expected ones, which default to the ground truth.

    Each is a tool's name, or {"name": ..., "arguments": {...}} to check the arguments too. [] expects no call.
    With `whole_conversation`, every call of the episode counts, a sub-agent's too.
    """
    wanted = _expected_calls(row.ground_truth if expected is None else expected)
    replies = _all_replies(row) if whole_conversation else _since_the_user(row)
    made = []
    for function in (call.function for message in replies for call in message.tool_calls or ()):
        if (arguments := _object(function.arguments)) is not None:
            made.append(_Call(function.name, arguments))
        elif not allow_extra:
            return wrong(f"The arguments of {function.name} are not a JSON object: {quoted(function.arguments)}")
    if not (wanted or made or row.get_answer().strip()):
        return wrong("The reply is empty")
    shown = ", ".join(map(str, made[:10])) or "nothing"
    if missing := _first_missing(wanted, made, ordered):
        return wrong(f"Expected {missing}{' in its turn' if ordered else ''}, but the model called {shown}")
    if len(made) > len(wanted) and not allow_extra:
        return wrong(f"Expected {len(wanted)} of the {len(made)} calls: {shown}")
    return right(f"Called {shown}")


def _since_the_user(row: EvaluationRow) -> list[Message]:
    return list(takewhile(lambda message: message.role != "user", reversed(row.messages)))[::-1]


def _all_replies(row: EvaluationRow) -> list[Message]:
    """The messages lack what an agent has compacted away, and may hold examples that the model did not write."""
    replies = [call.reply for call in row.execution_metadata.calls or () if call.is_played]
    return [reply for reply in replies if isinstance(reply, Message)] or row.messages


def _first_missing(wanted: list[_Call], made: list[_Call], ordered: bool) -> _Call | None:
    left = list(made)
    # Unordered, the calls with arguments choose first, so that a bare name cannot take their match.
    for call in wanted if ordered else sorted(wanted, key=lambda call: call.arguments is None):
        at = next((index for index, candidate in enumerate(left) if call.accepts(candidate)), None)
        if at is None:
            return call
        del left[0 if ordered else at : at + 1]
    return None


def _expected_calls(truth: Any) -> list[_Call]:
    if is_missing(truth):
        raise unusable(truth, _SHAPE)
    if isinstance(truth, str) and truth.lstrip().startswith(("[", "{")):
        try:
            truth = strict_json(truth)
        except ValueError:
            raise unusable(truth, _SHAPE) from None
    return [_expected_call(item) for item in (truth if isinstance(truth, list | tuple) else [truth])]


def _expected_call(item: Any) -> _Call:
    if isinstance(item, str) and len(item.split()) == 1:
        return _Call(item.strip(), None)
    call = item.get("function", item) if isinstance(item, Mapping) else None
    # A key such as "args" would otherwise leave the arguments unchecked.
    if isinstance(call, Mapping) and "name" in call and call.keys() <= {"name", "arguments", "id", "type"}:
        if call.get("arguments") is None:
            return _Call(call["name"], None)
        if (arguments := _object(call["arguments"])) is not None:
            return _Call(call["name"], arguments)
    raise unusable(item, _SHAPE)


def _object(arguments: Any) -> dict[str, Any] | None:
    try:
        value = strict_json(arguments.strip() or "{}") if isinstance(arguments, str) else arguments
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


def _same(a: Any, b: Any) -> bool:
    """Equality as JSON has it, where true is not 1."""
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(_same(a[key], b[key]) for key in a)
    if isinstance(a, list | tuple) and isinstance(b, list):
        return len(a) == len(b) and all(map(_same, a, b))
    return bool(a == b) and isinstance(a, bool) == isinstance(b, bool)
