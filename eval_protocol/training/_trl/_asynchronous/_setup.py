"""From an eval to a `loop_cls`, which is pickled as the way to make it again."""

import copyreg
import importlib.metadata
import importlib.util
import pickle
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from eval_protocol._spec import Case, Evaluation, load_evaluation, override
from eval_protocol.exceptions import ConfigurationError
from eval_protocol.training._trl._setup import choose_case
from eval_protocol.training._trl._trainer import require_trl

# What we use of TRL's loop beyond its documented hooks. A contract test pins it.
_REACHED_INTO = ("_post", "_score_group")
_CANNOT_TRAVEL = (
    "cannot be sent to TRL's rollout process. Define the eval, with all its arguments, at the top level of a file, "
    'and pass it or its "FILE::TEST".'
)


@dataclass(frozen=True)
class Recipe:
    """The arguments of `async_rollout_loop`."""

    function: Callable[..., Any] | str
    case: int | None
    fixtures: Mapping[str, Any]
    max_unscored: float
    overrides: Mapping[str, Any]

    def find(self) -> tuple[Evaluation, Case]:
        found = load_evaluation(self.function) if isinstance(self.function, str) else Evaluation.of(self.function)
        evaluation = override(found, **self.overrides)
        return evaluation, choose_case(evaluation, self.case)

    def check_portable(self) -> None:
        in_main = getattr(self.function, "__module__", None) == "__main__"
        if in_main and not hasattr(sys.modules["__main__"], "__file__"):
            raise ConfigurationError(f"An eval that is defined in a notebook {_CANNOT_TRAVEL}")
        for name, value in {"The eval": self.function, "fixtures": self.fixtures, **self.overrides}.items():
            try:
                pickle.dumps(value)
            except (pickle.PicklingError, AttributeError, TypeError) as error:
                raise ConfigurationError(f"{name} {_CANNOT_TRAVEL} ({error})") from None


class _MadeFromRecipe(type):
    """Pickle finds a class by its name, and one that a function has made has none."""


def _reduce(loop: type) -> Any:
    recipe = vars(loop).get("_recipe")
    return (_loop_class, (recipe,)) if recipe else loop.__qualname__  # The user's subclass does have a name.


copyreg.pickle(_MadeFromRecipe, _reduce)


def async_rollout_loop(
    function: Callable[..., Any] | str,
    *,
    case: int | None = None,
    fixtures: Mapping[str, Any] | None = None,
    max_unscored: float = 0.5,
    **overrides: Any,
) -> Any:
    """A `loop_cls` for TRL's `AsyncGRPOTrainer` that plays and scores an eval. Train on its `train_dataset()`.

    TRL builds the loop in another process, so `function` is an `@evaluation_test` function at the top of a file, or
    "FILE::TEST". The other arguments are as in `prepare_training`, and must be picklable. Training stops when more
    than `max_unscored` of the last twelve groups' episodes have no score.
    """
    _require_asynchronous_trl()
    from eval_protocol.training._trl._eval_in_training import check_trainable
    from eval_protocol.training._trl._run import Plan

    if isinstance(function, str):
        file, marks, name = function.partition("::")
        function = f"{Path(file).absolute()}{marks}{name}"
    recipe = Recipe(function, case, fixtures or {}, Plan(max_unscored=max_unscored).max_unscored, overrides)
    check_trainable(recipe.find()[0])
    recipe.check_portable()
    return _loop_class(recipe)


def _loop_class(recipe: Recipe) -> type:
    from eval_protocol.training._trl._asynchronous._loop import EvalRolloutLoop

    return _MadeFromRecipe("EvalRolloutLoop", (EvalRolloutLoop,), {"_recipe": recipe})


def _require_asynchronous_trl() -> None:
    require_trl()
    name = "trl.trainer.async_grpo_trainer"
    loop = importlib.util.find_spec(name) and getattr(importlib.import_module(name), "AsyncRolloutLoop", None)
    if not all(hasattr(loop, method) for method in _REACHED_INTO):
        raise ConfigurationError(
            f"TRL {importlib.metadata.version('trl')} has no AsyncRolloutLoop that an eval can be. "
            "Run: pip install 'trl==1.20.*'"
        )
