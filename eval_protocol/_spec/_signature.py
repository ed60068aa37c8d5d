"""What an eval function must look like."""

import inspect
import typing
from collections.abc import Callable, Mapping, Sequence
from types import NoneType, UnionType
from typing import Any

from eval_protocol.exceptions import ConfigurationError
from eval_protocol.models import EvaluateResult, EvaluationRow

_RESULTS = (EvaluationRow, EvaluateResult, float, int, Mapping)


def row_parameter(mode: str) -> str:
    return "row" if mode == "pointwise" else "rows"


def check_signature(function: Callable[..., Any], mode: str, *, asserts: bool = False) -> None:
    """Annotations are optional, but one that is there must fit the mode."""
    name, many = row_parameter(mode), mode != "pointwise"
    signature = inspect.signature(function)
    results = (*_RESULTS, NoneType) if asserts else _RESULTS
    title = f"In {mode} mode, {function.__name__}"
    if name not in signature.parameters:
        raise ConfigurationError(f"{title} must have a parameter named '{name}'.")
    if not _fits(_resolved(signature.parameters[name].annotation, function), (EvaluationRow,), many):
        wanted = "list[EvaluationRow]" if many else "EvaluationRow"
        raise ConfigurationError(f"{title} takes '{name}' of type {wanted}; correct its annotation.")
    if not _fits(_resolved(signature.return_annotation, function), results, many):
        wanted = "a list of rows, EvaluateResults or numbers" if many else "the row, an EvaluateResult or a number"
        wanted += "" if many else ", or None with score_asserts=True"
        raise ConfigurationError(f"{title} must return {wanted}; correct its return annotation.")


def required_parameters(function: Callable[..., Any]) -> list[str]:
    return [
        parameter.name
        for parameter in inspect.signature(function).parameters.values()
        if parameter.default is parameter.empty
        and parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
    ]


def _resolved(annotation: Any, function: Callable[..., Any]) -> Any:
    def holder() -> None: ...

    holder.__annotations__ = {"value": Any if annotation is inspect.Parameter.empty else annotation}
    try:
        return typing.get_type_hints(holder, getattr(inspect.unwrap(function), "__globals__", {}))["value"]
    except NameError:  # Imported under TYPE_CHECKING, or inside a function.
        return Any


def _fits(annotation: Any, allowed: tuple[type, ...], many: bool) -> bool:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if annotation is Any:
        return True
    if origin in (typing.Union, UnionType):
        return any(_fits(argument, allowed, many) for argument in arguments)
    if many:
        return (origin or annotation) in (list, Sequence) and all(_fits(item, allowed, False) for item in arguments)
    kind = origin or annotation
    return isinstance(kind, type) and issubclass(kind, allowed)
