"""Running one collected case, and turning its verdict into the test's."""

import dataclasses
import inspect
import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TextIO

import pytest

from eval_protocol._secrets import redact, scrub
from eval_protocol.dataset_logger import default_db_path
from eval_protocol.exceptions import EvalProtocolError
from eval_protocol.pytest._flags import current_settings
from eval_protocol.runner import Evaluation, ExperimentResult, Settings
from eval_protocol.runner._case_run import run_case
from eval_protocol.runner._cases import Case, cases_of
from eval_protocol.runner._failures import user_traceback
from eval_protocol.runner._loops import run_blocking
from eval_protocol.runner._outputs import summary_fields
from eval_protocol.runner._progress import ProgressLine
from eval_protocol.runner._settings import apply_settings, override
from eval_protocol.runner._track import Track
from eval_protocol.runner._wording import failure_text
from eval_protocol.server._address import running_viewer_url

_NOT_VARIANTS = ("ep_case", "completion_params", "anyio_backend")
_JUNIT_FIELDS = (
    "model",
    "agg_score",
    "agg_ci_low",
    "agg_ci_high",
    "standard_error",
    "rows",
    "scored",
    "unscored",
    "truncated",
    "experiment_id",
)
_browser_key = pytest.StashKey[bool]()


def case_of(item: pytest.Function) -> Case:
    """The item's case, with what pytest's own parameters add to it."""
    params = item.callspec.params
    case = params["ep_case"]
    assert isinstance(case, Case)
    others = redact({name: value for name, value in params.items() if name not in _NOT_VARIANTS})
    variant = ", ".join(
        f"{name}={re.sub(r' at 0x[0-9a-f]+', '', repr(value))}" for name, value in sorted(others.items())
    )
    stacked = f"{_stacked_position(item)}:" if "completion_params" in params else ""
    return dataclasses.replace(case, slot=stacked + case.slot, variant=variant)


def _stacked_position(item: pytest.Function) -> int:
    given = item.callspec.params["completion_params"]
    for mark in item.iter_markers("parametrize"):
        for position, entry in enumerate(mark.args[1] if len(mark.args) > 1 else mark.kwargs["argvalues"]):
            values = entry if isinstance(entry, Mapping) else getattr(entry, "values", entry)
            if values is given or (isinstance(values, list | tuple) and any(value is given for value in values)):
                return position
    return 0


def run_item(item: pytest.Function, function: Callable[..., Any], terminal: TextIO | None, reported: list[str]) -> None:
    try:
        failures = [failure_text(result) for result in _run(item, function, terminal, reported) if not result.passed]
    except EvalProtocolError as error:
        failures = [scrub(str(error))]
    except Exception as error:  # noqa: BLE001 - pytest's own traceback would print every frame's arguments, keys included
        failures = [user_traceback(error)]
    if failures:
        pytest.fail("\n\n".join(failures), pytrace=False)


def _run(
    item: pytest.Function, function: Callable[..., Any], terminal: TextIO | None, reported: list[str]
) -> list[ExperimentResult]:
    settings, case = current_settings(), case_of(item)
    evaluation = Evaluation.of(function)
    if (stacked := item.funcargs.get("completion_params")) is not None:
        evaluation = override(evaluation, completion_params=[stacked] if isinstance(stacked, Mapping) else stacked)
    evaluation = apply_settings(evaluation, settings)
    if stacked is not None:
        case = dataclasses.replace(case, members=cases_of(evaluation)[0].members)
    wanted = inspect.signature(evaluation.function).parameters.keys() & {
        "self",
        *inspect.signature(function).parameters,
    }
    fixtures = {name: item.instance if name == "self" else item.funcargs[name] for name in wanted}
    observer = _Reporter(item, evaluation, settings, terminal, reported)
    return run_blocking(run_case(evaluation, case, settings, fixtures=fixtures, observer=observer))


class _Reporter(ProgressLine):
    def __init__(
        self,
        item: pytest.Item,
        evaluation: Evaluation,
        settings: Settings,
        terminal: TextIO | None,
        reported: list[str],
    ) -> None:
        super().__init__(terminal)
        self._item = item
        self._settings = settings
        self._reported = reported
        self._opens_browser = bool(terminal) and not (
            evaluation.disable_browser_open or os.environ.get("EP_DISABLE_AUTO_BROWSER")
        )

    def started(self, tracks: Sequence[Track]) -> None:
        super().started(tracks)
        stash = self._item.config.stash
        if self._opens_browser and _browser_key not in stash:
            stash[_browser_key] = True
            if url := running_viewer_url(self._settings.db or default_db_path()):
                import threading
                import webbrowser

                # Opening may wait for the browser to exit.
                address = f"{url}/runs/{tracks[0].experiment.experiment_id}"
                threading.Thread(target=webbrowser.open, args=(address,), daemon=True).start()

    def finished(self, results: Sequence[ExperimentResult]) -> None:
        super().finished(results)
        for member, result in enumerate(results):
            self._reported.append(result.to_json(exclude=None if self._settings.save_baseline else {"scores"}))
            fields = summary_fields(result)
            prefix = f"ep_{member}_" if len(results) > 1 else "ep_"
            self._item.user_properties += [
                (prefix + name, fields[name]) for name in _JUNIT_FIELDS if fields.get(name) is not None
            ]
