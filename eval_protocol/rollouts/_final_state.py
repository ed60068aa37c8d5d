"""What an episode left behind in its world, read before that world is closed."""

from collections.abc import Awaitable, Callable
from typing import Any

from pydantic_core import to_jsonable_python

from eval_protocol.exceptions import ConfigurationError, FailedPreconditionError
from eval_protocol.models import EvaluationRow

FinalState = Callable[[EvaluationRow, Any], Any]


def checked_final_state(function: FinalState | None) -> FinalState | None:
    if function is not None and not callable(function):
        raise ConfigurationError(f"final_state is {function!r:.80}. Give a function of (row, world) that returns JSON.")
    return function


async def keep_final_state(row: EvaluationRow, reading: Awaitable[Any]) -> None:
    """A failure is permanent: playing the episode again would swap what the model did for a fresh try."""
    try:
        state = to_jsonable_python(await reading, fallback=_as_list)
    except ConfigurationError:
        raise
    except Exception as error:
        raise FailedPreconditionError(f"final_state failed: {type(error).__name__}: {error}", permanent=True) from error
    execution = row.execution_metadata
    execution.extra = {**(execution.extra or {}), "final_state": state}


def _as_list(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise TypeError(f"It returned a {type(value).__name__}, which is not JSON.")
    return value.tolist()
