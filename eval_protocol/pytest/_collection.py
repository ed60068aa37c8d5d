"""Showing an eval to pytest as an ordinary parametrized test."""

import inspect
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import pytest

from eval_protocol._spec import apply_settings, cases_of, override, params_id
from eval_protocol.dataset_logger import logger_for
from eval_protocol.exceptions import EvalProtocolError
from eval_protocol.pytest._flags import current_settings
from eval_protocol.pytest._running import case_of
from eval_protocol.runner import Evaluation

_STACKED = "completion_params"


def adapt(collector: pytest.Module | pytest.Class, function: Callable[..., Any]) -> None:
    """Have the function ask pytest for its fixtures and its case, and not for `row`."""
    evaluation = Evaluation.of(function)
    own_marks: list[pytest.Mark] = vars(function).setdefault("_ep_marks", list(getattr(function, "pytestmark", ())))
    # Evals bring their own event loop, and anyio would run one once for each of its backends.
    marks = [_with_ids(mark) for mark in own_marks if mark.name not in ("asyncio", "anyio")]
    if collector.config.getoption("--ep-completion-params") or os.environ.get("EP_COMPLETION_PARAMS"):
        marks = [mark for mark in marks if _parametrized([mark]) != [_STACKED]]
    vars(function)["pytestmark"] = [*marks, pytest.mark.evaluation.mark]
    optional = inspect.signature(evaluation.function).parameters.keys() | {_STACKED}
    stacked = [name for name in _parametrized([*marks, *collector.iter_markers()]) if name in optional]
    names = dict.fromkeys([*evaluation.fixture_names, *stacked, "ep_case"])
    parameters = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in names]
    vars(function)["__signature__"] = inspect.Signature(parameters)


def _parametrized(marks: Iterable[pytest.Mark]) -> list[str]:
    names: list[str] = []
    for mark in marks:
        if mark.name == "parametrize":
            given = mark.args[0] if mark.args else mark.kwargs["argnames"]
            names += [name.strip() for name in given.split(",")] if isinstance(given, str) else given
    return names


def _with_ids(mark: pytest.Mark) -> pytest.Mark:
    if _STACKED not in _parametrized([mark]) or "ids" in mark.kwargs:
        return mark
    return pytest.mark.parametrize.with_args(*mark.args, **mark.kwargs, ids=_stacked_id).mark


def _stacked_id(value: object) -> str | None:
    return (params_id(dict(value)) or None) if isinstance(value, Mapping) else None


def parametrize(metafunc: pytest.Metafunc) -> None:
    stacked = _STACKED in metafunc.fixturenames
    try:
        evaluation = apply_settings(Evaluation.of(metafunc.function), current_settings())
        cases = cases_of(override(evaluation, completion_params=None) if stacked else evaluation)
    except EvalProtocolError as error:
        raise pytest.Collector.CollectError(str(error)) from None
    ids: list[Any] = [pytest.HIDDEN_PARAM] if stacked and len(cases) == 1 else [case.id for case in cases]
    metafunc.parametrize("ep_case", cases, ids=ids)


def keep_stored_case(config: pytest.Config, items: list[pytest.Item], flag: str) -> None:
    """Only the case that made the run which the flag names is kept. Any eval will do if it is the only one selected."""
    evals = [item for item in items if isinstance(item, pytest.Function) and item.get_closest_marker("evaluation")]
    try:
        settings = current_settings()
        stored = logger_for(settings.db).store.find_experiment(config.getoption(flag))
    except EvalProtocolError as error:
        raise pytest.UsageError(f"{flag}: {error}") from None
    marks = stored.fingerprint
    narrowings: list[Callable[[pytest.Function], bool]] = [
        lambda item: Evaluation.of(item.function).name == stored.name,
        lambda item: item.path.name == marks.get("eval", "").partition("::")[0],
        lambda item: case_of(item).variant == marks.get("variant"),
    ]
    for matches in narrowings:
        evals = [item for item in evals if matches(item)] or evals
    if len({item.function for item in evals}) != 1:
        task = "score it" if settings.rescore else "run its failed rows"
        raise pytest.UsageError(
            f"Run {stored.experiment_id} is of {stored.name}. Select the one eval that should {task}."
        )
    slot = marks.get("_slot", "").rpartition(".")[0]
    chosen = next((item for item in evals if case_of(item).slot == slot), evals[0])
    config.hook.pytest_deselected(items=[item for item in items if item is not chosen])
    items[:] = [chosen]
