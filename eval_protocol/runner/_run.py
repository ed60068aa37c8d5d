"""Running an eval from a script or a notebook."""

import sys
from collections.abc import Callable, Mapping
from typing import Any

from eval_protocol._engine import run_blocking
from eval_protocol._reports import write_requested_files
from eval_protocol._results import ExperimentResult
from eval_protocol._spec import Evaluation, Settings, apply_settings, cases_of, override, with_allowance
from eval_protocol.runner._case_run import run_case
from eval_protocol.runner._part import NothingToRunError, failed_run
from eval_protocol.runner._prepare import logger_of, store_of
from eval_protocol.runner._progress import ProgressLine


async def run_evaluation_async(
    function: Callable[..., Any] | Evaluation,
    *,
    fixtures: Mapping[str, Any] | None = None,
    settings: Settings | None = None,
    **overrides: Any,
) -> list[ExperimentResult]:
    """`run_evaluation`, to be awaited. Scorers run on the awaiting loop."""
    settings = with_allowance(settings or Settings.from_env())
    evaluation = apply_settings(override(Evaluation.of(function), **overrides), settings)
    cases = cases_of(evaluation)
    if settings.failed is not None:
        marks = failed_run(store_of(logger_of(evaluation, settings), "--ep-failed"), settings.failed).fingerprint
        cases = [next((case for case in cases if case.slot == marks.get("_slot", "").rpartition(".")[0]), cases[0])]
    results = []
    for case in cases[:1] if settings.rescore else cases:
        try:
            results += await run_case(
                evaluation, case, settings, fixtures=fixtures or {}, observer=ProgressLine(sys.stderr)
            )
        except NothingToRunError:
            if settings.row is not None and case is cases[-1] and not results:
                raise
    write_requested_files(settings, results)
    return results


def run_evaluation(
    function: Callable[..., Any] | Evaluation,
    *,
    fixtures: Mapping[str, Any] | None = None,
    settings: Settings | None = None,
    **overrides: Any,
) -> list[ExperimentResult]:
    """Run every case of an `@evaluation_test` function without pytest, and return one result for each experiment.

    A failed gate does not raise: look at `result.passed`. `fixtures` gives the values that pytest would, `settings`
    stands for the flags and defaults to the `EP_` variables, and other keywords replace the decorator's arguments.
    """
    return run_blocking(run_evaluation_async(function, fixtures=fixtures, settings=settings, **overrides))
