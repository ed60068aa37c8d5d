"""The decorator that makes a scoring function an eval."""

import functools
import os
from collections.abc import Callable, Coroutine, Mapping, Sequence
from typing import Any

from eval_protocol._spec import (
    AggregationMethod,
    DatasetAdapter,
    Evaluation,
    Messages,
    Mode,
    MustPassMarker,
    Preprocess,
    Threshold,
)
from eval_protocol.dataset_logger import DatasetLogger
from eval_protocol.models import CompletionParams, EvaluationRow
from eval_protocol.pytest._direct import call_directly
from eval_protocol.rollouts import ExceptionHandlerConfig, RolloutProcessor, SingleTurnRolloutProcessor

__all__ = ["evaluation_test"]


def evaluation_test(
    *,
    completion_params: Sequence[CompletionParams | None] | None = None,
    input_messages: Sequence[Sequence[Messages]] | None = None,
    input_rows: Sequence[Sequence[EvaluationRow]] | None = None,
    input_dataset: Sequence[Any] | str | os.PathLike[str] | None = None,
    data_loaders: Any = None,
    dataset_adapter: DatasetAdapter | None = None,
    combine_datasets: bool = True,
    max_dataset_rows: int | None = None,
    filtered_row_ids: Sequence[str] | None = None,
    preprocess_fn: Preprocess | None = None,
    rollout_processor: RolloutProcessor | None = None,
    rollout_processor_kwargs: Mapping[str, Any] | None = None,
    evaluation_test_kwargs: Sequence[Mapping[str, Any] | None] | None = None,
    mode: Mode = "pointwise",
    num_runs: int = 1,
    aggregation_method: AggregationMethod = "mean",
    passed_threshold: Threshold | None = None,
    must_pass: MustPassMarker | None = None,
    max_unscored: float = 0.0,
    score_asserts: bool = False,
    scorer_timeout: float | None = None,
    max_concurrent_rollouts: int = 96,
    max_concurrent_evaluations: int = 96,
    steps: int = 30,
    mcp_config_path: str | None = None,
    server_script_path: str | None = None,
    logger: DatasetLogger | None = None,
    exception_handler_config: ExceptionHandlerConfig | None = None,
    disable_browser_open: bool = False,
) -> Callable[[Callable[..., Any]], Callable[..., Coroutine[Any, Any, Any]]]:
    """Make a scoring function an eval, with a pytest case for each dataset, completion_params and kwargs entry.

    The function takes `row` (or `rows`, in the other modes) and any fixtures. It returns a number, a bool, a dict
    of named scores, an EvaluateResult or the row. `await function(row)` still calls just the function.

    Args:
        completion_params: The model, such as {"model": "hf/NAME"}, and its settings. One case each.
        input_messages: Datasets, each a list of conversations. Give exactly one of the four data arguments.
        input_rows: Datasets, each a list of rows.
        input_dataset: Files or URLs.
        data_loaders: One loader, or a list with one case each.
        dataset_adapter: Turns the files' records into rows. Without it, common column names are mapped.
        combine_datasets: False makes each file a case.
        max_dataset_rows: Keep the first so many.
        filtered_row_ids: Keep the rows with these ids.
        preprocess_fn: Rows to rows, after filtering.
        rollout_processor: What plays each row. The default sends one request.
        rollout_processor_kwargs: The processor's `config.kwargs`.
        evaluation_test_kwargs: Further arguments of the function. One case each.
        mode: What one call scores: a rollout, the repeats of a "question", one rollout of each model ("groupwise"),
            or "all" of a run.
        num_runs: Repeats of each row.
        aggregation_method: How the runs' scores become one.
        passed_threshold: The lowest score that passes, optionally with the highest standard error.
        must_pass: The rows that each fail the test by scoring below 1: a column's name, ids, or a function of a row.
        max_unscored: The share of rows that may end without a score before the test fails.
        score_asserts: A failed assert scores 0, and returning nothing scores 1.
        scorer_timeout: Seconds after which a call of the function is given up, and its rows are unscored.
        max_concurrent_rollouts: Rollouts in flight, over all runs.
        max_concurrent_evaluations: Calls of an async function in flight, over all runs.
        steps: The most turns in an episode.
        mcp_config_path: The MCP servers of AgentRolloutProcessor.
        server_script_path: Passed on in the processor's config.
        logger: Where rows go. The default is the SQLite store.
        exception_handler_config: Which failures are tried again, and how often.
        disable_browser_open: Do not open a tab when a viewer is running.
    """
    if rollout_processor is None:
        rollout_processor = SingleTurnRolloutProcessor()
    arguments = dict(locals())

    def decorate(function: Callable[..., Any]) -> Callable[..., Coroutine[Any, Any, Any]]:
        evaluation = Evaluation(function, **arguments)

        @functools.wraps(function)
        async def test(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            return await call_directly(evaluation, args, kwargs)

        limits = {
            "max_rollout_concurrency": max_concurrent_rollouts,
            "max_evaluation_concurrency": max_concurrent_evaluations,
        }
        vars(test).update(
            __test__=True, __ep_params__=evaluation, _origin_func=function, _metainfo={"mode": mode, **limits}
        )
        return test

    return decorate
