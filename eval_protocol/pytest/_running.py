"""Running one collected case, and turning its verdict into the test's."""

import asyncio
import dataclasses
import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TextIO

import pytest

from eval_protocol._engine import Track, run_blocking, user_traceback
from eval_protocol._reports import failure_text, summary_fields
from eval_protocol._secrets import REDACTED, redact, redact_as_first_released, scrub
from eval_protocol._spec import Case, apply_settings, cases_of, override
from eval_protocol.dataset_logger import default_db_path
from eval_protocol.exceptions import EvalProtocolError
from eval_protocol.pytest._flags import current_settings
from eval_protocol.runner import Evaluation, ExperimentResult, NothingToRunError, ProgressLine, Settings, run_case
from eval_protocol.server import running_viewer_url

_NOT_VARIANTS = ("ep_case", "completion_params", "anyio_backend")
_JUNIT_FIELDS = (
    "model",
    "label",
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
    variant, once_shown = (
        ", ".join(_describe(item, name, hide) for name in sorted(params) if name not in _NOT_VARIANTS)
        for hide in (redact, redact_as_first_released)
    )
    if "completion_params" in params:
        position, count = _position(item, "completion_params")
        case = dataclasses.replace(case, slot=f"{position}:{case.slot}", of=case.of * count)
    return dataclasses.replace(case, variant=variant, variant_once_shown=once_shown)


def _describe(item: pytest.Function, name: str, hide: Callable[[dict[str, Any]], dict[str, Any]]) -> str:
    """Objects and secrets all read alike, so they go by their place among the parameter's values."""
    shown = repr(hide({name: item.callspec.params[name]})[name])
    return f"{name}={shown}" + (f"#{_position(item, name)[0]}" if "<" in shown or REDACTED in shown else "")


def _position(item: pytest.Function, name: str) -> tuple[int, int]:
    """Which of a parameter's values the item has, and how many there are."""
    given = item.callspec.params[name]
    for mark in item.iter_markers("parametrize"):
        entries = list(mark.args[1] if len(mark.args) > 1 else mark.kwargs["argvalues"])
        for position, entry in enumerate(entries):
            values = entry.values if isinstance(entry, type(pytest.param())) else entry
            if values is given or (isinstance(values, list | tuple) and any(value is given for value in values)):
                return position, len(entries)
    return item.callspec.indices[name], 1


def _fixtures_loop(item: pytest.Function) -> asyncio.AbstractEventLoop | None:
    """The loop on which pytest-asyncio has set up the eval's async fixtures, which may be tied to it."""
    definitions = getattr(item._request, "_fixture_defs", {}).values()
    values = [definition.cached_result[0] for definition in definitions if definition.cached_result]
    return next((value.get_loop() for value in reversed(values) if isinstance(value, asyncio.Runner)), None)


def run_item(item: pytest.Function, function: Callable[..., Any], terminal: TextIO | None, reported: list[str]) -> None:
    tracks: list[Track] = []
    cause: BaseException | None
    try:
        results = _run(item, function, terminal, reported, tracks)
        failures = [failure_text(result) for result in results if not result.passed]
        cause = next(filter(None, (track.first_error for track in tracks)), None)
    except NothingToRunError as error:
        pytest.skip(str(error))
    except EvalProtocolError as error:
        failures, cause = [scrub(str(error))], None
    except Exception as error:  # noqa: BLE001 - pytest's own traceback would print every frame's arguments, keys included
        failures, cause = [user_traceback(error)], error
    if failures:
        # The debugger opens in the last frame of the traceback, which is then where the user's code raised.
        frames = cause.__traceback__ if cause and item.config.getoption("usepdb", False) else None
        raise pytest.fail.Exception("\n\n".join(failures), pytrace=False).with_traceback(frames)


def _run(
    item: pytest.Function,
    function: Callable[..., Any],
    terminal: TextIO | None,
    reported: list[str],
    tracks: list[Track],
) -> list[ExperimentResult]:
    settings, case = current_settings(), case_of(item)
    evaluation = declared = Evaluation.of(function)
    if (stacked := item.funcargs.get("completion_params")) is not None:
        evaluation = override(evaluation, completion_params=[stacked] if isinstance(stacked, Mapping) else stacked)
    evaluation = apply_settings(evaluation, settings)
    if stacked is not None:
        own, siblings = cases_of(evaluation)[0], _stacked_siblings(declared, settings)
        case = dataclasses.replace(case, members=own.members, labels=own.labels, siblings=siblings or own.siblings)
    wanted = inspect.signature(evaluation.function).parameters.keys() & {
        "self",
        *inspect.signature(function).parameters,
    }
    fixtures = {name: item.instance if name == "self" else item.funcargs[name] for name in wanted}
    observer = _Reporter(item, evaluation, settings, terminal, reported)
    work = run_case(evaluation, case, settings, fixtures=fixtures, observer=observer)
    results = run_blocking(work, _fixtures_loop(item) if fixtures else None)
    tracks += observer.tracks
    return results


def _stacked_siblings(declared: Evaluation, settings: Settings) -> tuple[Any, ...]:
    return () if declared.mode == "groupwise" else cases_of(apply_settings(declared, settings))[0].siblings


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
        self.tracks: Sequence[Track] = ()
        self._item = item
        self._settings = settings
        self._reported = reported
        self._opens_browser = bool(terminal) and not (
            evaluation.disable_browser_open or os.environ.get("EP_DISABLE_AUTO_BROWSER")
        )

    def started(self, tracks: Sequence[Track]) -> None:
        super().started(tracks)
        self.tracks = tracks
        stash = self._item.config.stash
        if self._opens_browser and _browser_key not in stash:
            stash[_browser_key] = True
            path = f"/runs/{tracks[0].experiment.experiment_id}"
            if address := running_viewer_url(self._settings.db or default_db_path(), path):
                import threading
                import webbrowser

                # Opening may wait for the browser to exit.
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
