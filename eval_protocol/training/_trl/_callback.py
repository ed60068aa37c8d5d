"""The trainer's events. Importing this imports transformers."""

from collections.abc import Callable
from typing import Any

from transformers import TrainerCallback


class EvalProtocolCallback(TrainerCallback):  # type: ignore[misc]
    """Stores each step's advantages, calls the `after_step` hook, and closes the experiment when training ends."""

    def __init__(self, *, step_end: Callable[[], None], evaluated: Callable[[], None], end: Callable[[], None]) -> None:
        self._step_end = step_end
        self._evaluated = evaluated
        self._end = end

    def on_step_end(self, *args: Any, **kwargs: Any) -> None:
        self._step_end()

    def on_evaluate(self, *args: Any, **kwargs: Any) -> None:
        self._evaluated()

    def on_train_end(self, *args: Any, **kwargs: Any) -> None:
        self._end()
