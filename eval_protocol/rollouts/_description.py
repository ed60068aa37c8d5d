"""What a processor says about itself, so that no caller has to guess from its class or its attributes."""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

from eval_protocol.models import EvaluationRow

if TYPE_CHECKING:
    from eval_protocol.sandboxes import SandboxSource, TaskCheck


def prompt_of(row: EvaluationRow) -> list[object]:
    messages = list(row.messages)
    while messages and messages[-1].role == "assistant":
        messages.pop()
    return [message.model_dump(include={"role", "content"}) for message in messages]


def any_content(row: EvaluationRow) -> object:
    """The user's own code makes the task, from any part of the row."""
    content = [prompt_of(row), row.input_metadata.dataset_info, row.ground_truth]
    return content if any(content) else row.input_metadata.row_id


@dataclass(frozen=True, kw_only=True)
class ProcessorDescription:
    """The defaults are safe for a processor of which nothing is known."""

    settings: Mapping[str, Any] = field(default_factory=dict, repr=False)
    """What shapes its results, by name: values, functions or classes. A run is resumed only while they are the same."""
    task: Callable[[EvaluationRow], object] = any_content
    """JSON that is equal for rows that set the model the same task."""
    runs_user_coroutines: bool = True
    """Those may share a client or a lock with an async scorer, so both then run on one event loop."""
    plays: bool = True
    """False when a row's own messages are its rollout."""
    uses_policy_factory: bool | None = None
    """Whether the replies come from `config.policy_factory`. None when only playing a row can tell."""
    single_turn: bool = False
    """It sends the row's messages once, so a trainer's own reply can stand for its episode."""
    drops_answers: bool = False
    """It removes assistant messages from the end of a row before it asks."""
    _reads_row: bool = False
    """The user's code is given the row, so its `dataset_info` may shape the task too."""
    _check_task: Callable[[EvaluationRow], Awaitable["TaskCheck"]] | None = None
    """Tries a row's own solution, and doing nothing, where tasks come with one."""


class Arguments:
    """What a processor was constructed with, which stands for the settings of one that does not state them."""

    def __init__(self, given: Mapping[str, Any] | None = None) -> None:
        self._given = given

    @classmethod
    def of_call(cls, kind: type, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Self:
        constructor = kind.__init__  # type: ignore[misc]
        if constructor is object.__init__:
            if args or kwargs:  # Python no longer checks this once a class has a `__new__`.
                raise TypeError(f"{kind.__name__}() takes no arguments")
            return cls({})
        if getattr(constructor, "__module__", "").startswith("eval_protocol."):
            return cls({})  # Ours state their settings.
        try:
            call = inspect.signature(constructor).bind(None, *args, **kwargs)
        except (TypeError, ValueError):
            return cls()
        call.apply_defaults()
        given: dict[str, Any] = {}
        for name, value in list(call.arguments.items())[1:]:
            given |= value if call.signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD else {name: value}
        return cls(given)

    def settings(self, processor: object) -> dict[str, Any]:
        if self._given is None:
            return {"attributes": processor}
        # A plain setting may have been assigned since.
        kept = {name: getattr(processor, name, getattr(processor, f"_{name}", None)) for name in self._given}
        return {**self._given, **{name: value for name, value in kept.items() if isinstance(value, str | int | float)}}

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """A processor may have been given what cannot be pickled, and not have kept it."""
        return type(self), ()


def with_settings(description: ProcessorDescription, **settings: Any) -> ProcessorDescription:
    return replace(description, settings={**description.settings, **settings})


def with_sandbox(description: ProcessorDescription, sandbox: "SandboxSource | None") -> ProcessorDescription:
    if sandbox is None:
        return description
    settings = {f"sandbox.{name}": value for name, value in sandbox._describe().items()}
    # Rows with one prompt may have different files.
    return replace(with_settings(description, **settings), task=any_content, _check_task=sandbox._check_task)
