"""Calling a decorated function from Python: on rows, for its body alone, or on a dataset, for a whole experiment."""

import inspect
from collections.abc import Mapping
from typing import Any

from eval_protocol._reports import failure_text
from eval_protocol.exceptions import EvalProtocolError
from eval_protocol.pytest._flags import current_settings
from eval_protocol.runner import Evaluation, run_evaluation_async


async def call_directly(evaluation: Evaluation, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    __tracebackhide__ = True  # pytest prints a frame's arguments, and these may hold a key.
    if args or "row" in kwargs or "rows" in kwargs:
        value = evaluation.function(*args, **kwargs)
        return await value if inspect.isawaitable(value) else value
    overrides = _decorator_arguments(kwargs)
    try:
        results = await run_evaluation_async(evaluation, fixtures=kwargs, settings=current_settings(), **overrides)
    except EvalProtocolError as error:
        raise error.with_traceback(None) from None
    if failed := [failure_text(result) for result in results if not result.passed]:
        raise AssertionError("\n\n".join(failed))
    return None


def _decorator_arguments(kwargs: dict[str, Any]) -> dict[str, Any]:
    """Take out the keywords that describe one experiment. The rest are the function's own."""
    overrides: dict[str, Any] = {}
    for name in ("input_messages", "input_rows", "evaluation_test_kwargs", "completion_params"):
        if (value := kwargs.pop(name, None)) is not None:
            is_group = name == "completion_params" and not isinstance(value, Mapping)
            overrides[name] = value if is_group else [value]
    for name, argument in (("dataset_path", "input_dataset"), ("data_loaders", "data_loaders")):
        if (value := kwargs.pop(name, None)) is not None:
            overrides[argument] = value
    return overrides
