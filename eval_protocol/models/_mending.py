"""Assignments are not validated, so a row that user code has held is checked before we rely on its parts."""

import functools
from datetime import datetime
from typing import Any

from pydantic import BaseModel, TypeAdapter, ValidationError

from eval_protocol.models._base import Model
from eval_protocol.models._messages import Message, ToolCall
from eval_protocol.models._metadata import EvalMetadata, ExecutionMetadata, InputMetadata
from eval_protocol.models._results import EvaluateResult
from eval_protocol.models._row import EvaluationRow
from eval_protocol.models._status import Status
from eval_protocol.models._usage import CostMetrics, Usage

_SECONDS = ("duration_seconds", "rollout_duration_seconds")
# What is only stored may be anything. These are the parts that we read, with the types that need no closer look.
_PARTS: dict[type[Model], dict[str, Any]] = {
    EvaluationRow: {
        "input_metadata": InputMetadata,
        "execution_metadata": ExecutionMetadata,
        "rollout_status": Status,
        "evaluation_result": EvaluateResult | None,
        "eval_metadata": EvalMetadata | None,
        "created_at": datetime,
    },
    InputMetadata: {"completion_params": dict, "session_data": dict | None},
    ExecutionMetadata: {
        "usage": Usage | None,
        "cost_metrics": CostMetrics | None,
        "extra": dict | None,
        "truncated": bool,
        **dict.fromkeys(_SECONDS, float | None),
    },
    EvalMetadata: {"status": Status | None},
    Usage: dict.fromkeys(("prompt_tokens", "completion_tokens", "total_tokens"), int),
    CostMetrics: {"total_cost_dollar": float | None},
}
_KEPT_WHEN_WRONG = 200


def mend(row: EvaluationRow) -> str | None:
    """In place, make what the constructor would take into the real thing, such as a dict into a Message.

    What it would refuse is taken out, so that the row can still be stored, and the first such part is described.
    """
    faults = _mend_parts(row, EvaluationRow, "row") + _mend_messages(row)
    return faults[0] if faults else None


def _mend_parts(model: Any, kind: type[Model], path: str) -> list[str]:
    faults, fields = [], vars(model)
    for name, expected in _PARTS[kind].items():
        if not isinstance(value := fields[name], expected):
            try:
                fields[name] = _adapter(kind, name).validate_python(_plain(value), from_attributes=_has_fields(value))
            except ValidationError as error:
                faults.append(misfit(f"{path}.{name}", error))
                field = kind.model_fields[name]
                fields[name] = 0 if field.is_required() else field.get_default(call_default_factory=True)
            value = fields[name]
        if type(value) in _PARTS:
            faults += _mend_parts(value, type(value), f"{path}.{name}")
    return faults


def _mend_messages(row: EvaluationRow) -> list[str]:
    if not isinstance(row.messages, list | tuple):
        fault, row.messages = f"row.messages is a {type(row.messages).__name__}, not a list", []
        return [fault]
    if isinstance(row.messages, list) and all(map(_is_sound, row.messages)):
        return []
    faults, messages = [], []
    for place, message in enumerate(row.messages):
        try:
            messages.append(message if _is_sound(message) else Message.model_validate(_plain(message)))
        except ValidationError as error:
            faults.append(misfit(f"row.messages[{place}]", error))
            messages.append(Message(role="invalid", content=repr(message)[:_KEPT_WHEN_WRONG]))
    row.messages = messages
    return faults


def _is_sound(message: Any) -> bool:
    if not isinstance(message, Message):
        return False
    content, calls = message.content, message.tool_calls
    if isinstance(content, list):
        readable = all(hasattr(part, "get") and part.get("type") for part in content)
    else:
        readable = content is None or isinstance(content, str)
    return readable and (not calls or (isinstance(calls, list) and all(isinstance(call, ToolCall) for call in calls)))


@functools.cache
def _adapter(kind: type[Model], name: str) -> TypeAdapter[Any]:
    annotation: Any = kind.model_fields[name].annotation
    return TypeAdapter(annotation)


def _plain(value: Any) -> Any:
    """An SDK's own class for the same thing becomes a dict, and NumPy's number Python's."""
    if isinstance(value, Message):
        return vars(value) | (value.__pydantic_extra__ or {})
    if isinstance(value, BaseModel):
        return value.model_dump(exclude_none=True, warnings=False)
    return value.item() if getattr(value, "shape", None) == () else value


def _has_fields(value: Any) -> bool:
    return hasattr(value, "__dict__")


def misfit(path: str, error: ValidationError) -> str:
    first = error.errors()[0]
    place = "".join(f".{step}" for step in first["loc"][:2])
    return f"{path}{place}: {first['msg']}" + (f" (got {type(first['input']).__name__})" * (first["type"] != "missing"))
