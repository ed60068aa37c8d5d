"""Sessions on Python objects with `reset` and `step`: a user's own class, or one of OpenEnv's clients."""

import asyncio
import dataclasses
import importlib
import inspect
import typing
import weakref
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from pydantic import BaseModel, PydanticUserError, TypeAdapter, ValidationError

from eval_protocol.environments._environment import Opening, Step
from eval_protocol.environments._observations import fields_of
from eval_protocol.environments._sameness import sketch, steady
from eval_protocol.environments._session import STILL_STEPPING, RefusedActionError, Result, Session, describe_faults
from eval_protocol.environments._workers import Worker, deadline
from eval_protocol.exceptions import ConfigurationError, UnavailableError
from eval_protocol.models import EvaluationRow

_in_play: weakref.WeakValueDictionary[int, "ObjectSession"] = weakref.WeakValueDictionary()


class ObjectSession(Session):
    takes_text = True

    def __init__(self, target: Any, row: EvaluationRow, worker: Worker, timeout: float | None, setting: str) -> None:
        self._row = row
        self._worker = worker
        self._timeout = timeout
        self._setting = setting
        if not all(callable(getattr(target, name, None)) for name in ("reset", "step")):
            raise ConfigurationError(f"The factory returned {target!r:.80}, which has no reset and step methods.")
        self._target = target
        self._in_step = False
        self._action_type = _action_type(self._unwrapped())
        self._adapter: TypeAdapter[Any] | None = None
        if self._action_type is not None:
            # Fields such as tensors have no schema. Their actions come whole from an action_parser.
            with suppress(PydanticUserError):
                adapter: TypeAdapter[Any] = TypeAdapter(self._action_type)
                self.action_schema, self._adapter = adapter.json_schema(), adapter

    def _unwrapped(self) -> Any:
        return self._target

    def _method(self, name: str) -> Any:
        """As in OpenEnv's server, an environment's own `step_async` comes before its `step`."""
        owner = next((base for base in type(self._target).__mro__ if f"{name}_async" in vars(base)), None)
        overridden = (
            owner is not None and owner.__name__ != "Environment" and descends_from(self._target, "Environment")
        )
        return getattr(self._target, f"{name}_async" if overridden else name)

    async def reset(self, arguments: dict[str, Any]) -> Result:
        if _in_play.setdefault(id(self._target), self) is not self:
            name = type(self._target).__name__
            raise ConfigurationError(f"Two episodes got the same {name}. The factory must make a new one at each call.")
        returned = await self._call("reset", **self._accepted(arguments))
        match returned:
            case tuple((observation, Mapping() as info)):
                return Result.of(observation, info=info)
        return (None if _is_whole_observation(returned) else _as_result(returned)) or Result(returned)

    def _accepted(self, arguments: dict[str, Any]) -> dict[str, Any]:
        parameters = inspect.signature(self._method("reset")).parameters
        accepted = dict(arguments)
        if "row" in parameters:
            accepted["row"] = self._row
        if "seed" in accepted and not takes_argument(parameters, "seed"):
            self.drops_seed = True
            del accepted["seed"]
        if unknown := ", ".join(name for name in accepted if not takes_argument(parameters, name)):
            raise ConfigurationError(
                f'dataset_info["reset"] has {unknown}, which {type(self._target).__name__}.reset does not take.'
            )
        return accepted

    async def step(self, action: Any) -> Result:
        returned = await self._call("step", self._typed(action))
        match returned:
            case tuple((observation, reward, done, *info)) if len(info) < 2:
                return Result.of(observation, reward, done, info=info and info[0])
            case tuple((observation, reward, terminated, truncated, info)):
                return Result.of(observation, reward, terminated, truncated, info)
        if result := _as_result(returned):
            return result
        raise ConfigurationError(
            f"{type(self._target).__name__}.step returned {returned!r:.80}. It should return "
            "(observation, reward, done), Gymnasium's five values, or an object with `reward` and `done`."
        )

    async def list_tools(self) -> Result:
        # What is typed for tool calls takes this action as a class of its own.
        listing = getattr(inspect.getmodule(self._action_type), "ListToolsAction", None)
        return await (self.step(listing()) if listing else super().list_tools())

    def _typed(self, action: Any) -> Any:
        if self._adapter is None or not isinstance(action, dict):
            return action
        try:
            return self._adapter.validate_python(action)
        except ValidationError as error:
            raise RefusedActionError(describe_faults(error.errors())) from None

    async def _call(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        async with deadline(self._timeout, f"{type(self._target).__name__}.{method}", self._setting):
            try:
                return await self._invoke(self._method(method), *args, **kwargs)
            except asyncio.CancelledError:
                self._in_step = True
                raise

    async def _invoke(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return await self._worker.call(function, *args, **kwargs)

    def insides(self) -> Any:
        with suppress(Exception):  # It is any object at all, and only evidence.
            return steady(sketch(vars(self._target)))
        return None

    async def look_at_world(self, look: Callable[[Any], Any]) -> Any:
        if self._in_step:
            raise UnavailableError(STILL_STEPPING)
        async with deadline(self._timeout, "It", self._setting):
            return await self._invoke(look, self._target)

    async def aclose(self) -> None:
        if _in_play.get(id(self._target)) is self:
            del _in_play[id(self._target)]
        if closer := next((name for name in ("aclose", "close") if hasattr(self._target, name)), None):
            await self._call(closer)


def takes_argument(parameters: Mapping[str, inspect.Parameter], name: str) -> bool:
    return name in parameters or any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())


def descends_from(target: Any, name: str) -> bool:
    """By name, since importing OpenEnv takes seconds, and it has had three module paths."""
    return any(base.__name__ == name for base in type(target).__mro__)


def _is_whole_observation(returned: Any) -> bool:
    """A field that is called `observation` may be one among others, such as a goal, and wrap nothing."""
    if isinstance(returned, Opening) or hasattr(returned, "done"):
        return False
    names = set(fields_of(returned) or ())
    return not names & {"reward", "done"} and bool(names - {"observation", "info", "metadata"})


def _as_result(returned: Any) -> Result | None:
    """OpenEnv's clients wrap the observation, and its environments put `reward` and `done` inside it."""
    if isinstance(returned, Opening | Step) and returned.messages:
        raise ConfigurationError("A class that returns whole messages must subclass environments.Environment.")
    read = (
        returned.get if isinstance(returned, Mapping) else lambda name, default=None: getattr(returned, name, default)
    )
    observation = read("observation", returned)
    if observation is returned and read("done") is None:
        return None
    return Result.of(observation, read("reward"), read("done"), read("truncated"), read("info"))


def _action_type(target: Any) -> type | None:
    """The class of its actions, from the annotation on `step` or from a base such as `EnvClient[Action, ...]`."""
    if descends_from(target, "MCPEnvironment"):
        return typing.cast(type, importlib.import_module("openenv.core.env_server.mcp_types").CallToolAction)
    candidates: list[Any] = []
    with suppress(NameError, TypeError, ValueError, IndexError):
        name = list(inspect.signature(target.step).parameters)[0]  # noqa: RUF015
        candidates.append(typing.get_type_hints(target.step).get(name))
    for base in getattr(target, "__orig_bases__", ()):
        candidates.extend(typing.get_args(base)[:1])
    return next(filter(_is_action_class, candidates), None)


def _is_action_class(kind: Any) -> bool:
    """OpenEnv's base `Action` has only metadata, and says nothing of what an environment takes."""
    if not isinstance(kind, type):
        return False
    if issubclass(kind, BaseModel):
        return bool(kind.model_fields.keys() - {"metadata"})
    return dataclasses.is_dataclass(kind) and any(field.name != "metadata" for field in dataclasses.fields(kind))
