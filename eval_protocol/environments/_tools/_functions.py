"""Typed Python functions as tools."""

import inspect
import re
import typing
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from pydantic import ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic.json_schema import GenerateJsonSchema

from eval_protocol._blame import Blame, whose_fault
from eval_protocol._secrets import scrub
from eval_protocol.environments._notices import Notices
from eval_protocol.environments._session import describe_faults
from eval_protocol.environments._tools._tool_calls import Tool, ToolOutput, tool_spec
from eval_protocol.environments._workers import call_once
from eval_protocol.exceptions import ConfigurationError
from eval_protocol.models import EvaluationRow

_ARGS_SECTION = re.compile(r"^(?:Args|Arguments|Parameters):\n((?:[ \t]+.*\n?|\n)+)", re.MULTILINE)
_SPHINX_PARAM = re.compile(r"^:param (?:\S+ )?(\w+):(.*(?:\n[ \t]+.*)*)\n?", re.MULTILINE)


class FunctionTools:
    def __init__(self, given: Any) -> None:
        self.given = given if callable(given) else list(given)
        if callable(given):
            _check_takes_row(given)
        self._fixed = None if callable(given) else _describe_all(self.given)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.given,)

    async def for_row(self, row: EvaluationRow, notices: Notices) -> list[Tool]:
        functions = self._fixed
        if functions is None:
            assert callable(self.given)
            functions = await call_once(_describe_all, await call_once(self.given, row))
        return [Tool(function.spec, partial(self._run, function, notices), function.function) for function in functions]

    async def _run(self, function: "_Function", notices: Notices, arguments: dict[str, Any]) -> ToolOutput:
        try:
            call = function.bind(arguments)
        except ValidationError as error:
            return ToolOutput.error(f"Wrong arguments. {describe_faults(error.errors())}")
        try:
            returned = await call_once(call)
        except Exception as error:
            if (blame := whose_fault(error)) is Blame.WORLD:
                raise
            problem = scrub(f"{type(error).__name__}: {error}")
            if blame is Blame.UNCLEAR:
                notices.warn(f"tool {function.name}", f"The tool {function.name} raised {problem}. The model is told.")
            return ToolOutput.error(problem)
        return await ToolOutput.of_any(returned)


def _check_takes_row(function: Callable[..., Any]) -> None:
    parameters = list(inspect.signature(function).parameters.values())
    if not parameters or not (parameters[0].name in ("row", "_") or "EvaluationRow" in str(parameters[0].annotation)):
        name = getattr(function, "__name__", "function")
        raise ConfigurationError(f"tools takes a list, as in tools=[{name}], or a function of `row` that returns one.")


def _describe_all(functions: Sequence[Callable[..., Any]]) -> list["_Function"]:
    return [_Function(function) for function in functions]


class _WithoutTitles(GenerateJsonSchema):
    """Titles only repeat the names, and cost tokens in every request."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


class _Function:
    def __init__(self, function: Callable[..., Any]) -> None:
        plain = function.func if isinstance(function, partial) else function
        self.name = getattr(function, "__name__", None) or getattr(plain, "__name__", type(plain).__name__)
        if not callable(function) or not re.fullmatch(r"[\w-]{1,64}", self.name):
            raise ConfigurationError(f"{function!r:.80} cannot be a tool. Give a function that has a name.")
        self.function = function
        fixed = function.keywords if isinstance(function, partial) else {}
        self._parameters = [
            parameter
            for parameter in inspect.signature(function).parameters.values()
            if parameter.name not in fixed and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        ]
        description, notes = _read_docstring(inspect.getdoc(plain) or "")
        try:
            hints = typing.get_type_hints(plain if inspect.isroutine(plain) else plain.__call__, include_extras=True)  # type: ignore[operator]
            # Under names of ours, a parameter may be called `schema`, `json` or `_id`.
            fields: dict[str, Any] = {
                f"field_{index}": _field(parameter, hints.get(parameter.name, Any), notes.get(parameter.name))
                for index, parameter in enumerate(self._parameters)
            }
            config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)
            self._model = create_model(self.name, __config__=config, **fields)
            schema = self._model.model_json_schema(schema_generator=_WithoutTitles)
        except (NameError, PydanticUserError) as error:
            reason = str(error).splitlines()[0]
            raise ConfigurationError(f"The parameters of the tool {self.name} have no JSON Schema: {reason}") from None
        del schema["title"]
        self.spec = tool_spec(self.name, description, schema)

    def bind(self, arguments: dict[str, Any]) -> Callable[[], Any]:
        values = list(zip(self._parameters, dict(self._model.model_validate(arguments)).values(), strict=True))
        positional = [value for parameter, value in values if parameter.kind is parameter.POSITIONAL_ONLY]
        return partial(
            self.function, *positional, **{parameter.name: value for parameter, value in values[len(positional) :]}
        )


def _field(parameter: inspect.Parameter, hint: Any, note: str | None) -> tuple[Any, Any]:
    default = ... if parameter.default is parameter.empty else parameter.default
    named = Field(alias=parameter.name, description=note) if note else Field(alias=parameter.name)
    return typing.Annotated[hint, named], default


def _read_docstring(text: str) -> tuple[str, dict[str, str]]:
    """The description, and a note for each parameter, in Google's or Sphinx's style."""
    notes = dict(_SPHINX_PARAM.findall(text))
    if section := _ARGS_SECTION.search(text):
        entries = inspect.cleandoc(f"\n{section[1]}")
        notes.update(re.findall(r"^(\w+)(?: \(.*?\))?:(.*(?:\n[ \t]+.*)*)", entries, re.MULTILINE))
    description = _SPHINX_PARAM.sub("", _ARGS_SECTION.sub("", text)).strip()
    return description, {name: " ".join(note.split()) for name, note in notes.items()}
