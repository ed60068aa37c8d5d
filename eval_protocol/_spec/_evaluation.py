"""The frozen description of an eval, which pytest, the CLI, TRL and Ray all consume."""

import os
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from numbers import Real
from typing import Any, Literal, get_args

from pydantic import ValidationError

from eval_protocol._spec._signature import check_signature, required_parameters, row_parameter
from eval_protocol.dataset_logger import DatasetLogger
from eval_protocol.exceptions import ConfigurationError
from eval_protocol.models import CompletionParams, EvaluationRow, EvaluationThreshold, Message, generate_id
from eval_protocol.rollouts import ExceptionHandlerConfig, RolloutProcessor, SingleTurnRolloutProcessor

Mode = Literal["pointwise", "question", "groupwise", "all"]
AggregationMethod = Literal["mean", "max", "min", "bootstrap"]
Threshold = float | Mapping[str, Any] | EvaluationThreshold
DatasetAdapter = Callable[[list[dict[str, Any]]], list[EvaluationRow]]
Preprocess = Callable[[list[EvaluationRow]], list[EvaluationRow]]
MustPassMarker = str | Collection[str] | Callable[[EvaluationRow], object]
Messages = Sequence[Message | Mapping[str, Any]]

SOURCES = ("input_messages", "input_rows", "input_dataset", "data_loaders")


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """A scoring function with the arguments of `evaluation_test`, which documents them."""

    function: Callable[..., Any]
    _: KW_ONLY
    completion_params: Sequence[CompletionParams | None] | None = None
    input_messages: Sequence[Sequence[Messages]] | None = None
    input_rows: Sequence[Sequence[EvaluationRow]] | None = None
    input_dataset: Sequence[Any] | str | os.PathLike[str] | None = None
    data_loaders: Any = None
    dataset_adapter: DatasetAdapter | None = None
    combine_datasets: bool = True
    max_dataset_rows: int | None = None
    filtered_row_ids: Sequence[str] | None = None
    preprocess_fn: Preprocess | None = None
    rollout_processor: RolloutProcessor = field(default_factory=SingleTurnRolloutProcessor)
    rollout_processor_kwargs: Mapping[str, Any] | None = None
    evaluation_test_kwargs: Sequence[Mapping[str, Any] | None] | None = None
    mode: Mode = "pointwise"
    num_runs: int = 1
    aggregation_method: AggregationMethod = "mean"
    passed_threshold: Threshold | None = None
    must_pass: MustPassMarker | None = None
    max_unscored: float = 0.0
    score_asserts: bool = False
    scorer_timeout: float | None = None
    max_concurrent_rollouts: int = 96
    max_concurrent_evaluations: int = 96
    steps: int = 30
    mcp_config_path: str | None = None
    server_script_path: str | None = None
    logger: DatasetLogger | None = None
    exception_handler_config: ExceptionHandlerConfig | None = None
    disable_browser_open: bool = False
    invocation_id: str = field(default_factory=generate_id)

    def __post_init__(self) -> None:
        _check_choice("mode", self.mode, get_args(Mode))
        _check_choice("aggregation_method", self.aggregation_method, ("mean", "max", "min", "bootstrap"))
        check_signature(self.function, self.mode, asserts=self.score_asserts)
        _check_scoring(self)
        parse_threshold(self.passed_threshold)
        _check_data(self)
        _check_numbers(self)
        _check_dicts("completion_params", self.completion_params)
        _check_dicts("evaluation_test_kwargs", self.evaluation_test_kwargs)
        for kwargs in self.evaluation_test_kwargs or ():
            if reserved := {"row", "rows"} & set(kwargs or ()):
                raise ConfigurationError(f"evaluation_test_kwargs cannot set '{reserved.pop()}', which holds the data.")
        _check_processor(self.rollout_processor)

    @classmethod
    def of(cls, function: "Callable[..., Any] | Evaluation") -> "Evaluation":
        """The description behind an `@evaluation_test` function."""
        evaluation = getattr(function, "__ep_params__", function)
        if not isinstance(evaluation, Evaluation):
            raise ConfigurationError(
                f"{getattr(function, '__name__', function)} is not decorated with @evaluation_test."
            )
        stacked = [
            # A pytest.param holds its value in `values`.
            dict(entry if isinstance(entry, Mapping) else entry.values[0] or {})
            for mark in getattr(function, "pytestmark", ())
            if mark.name == "parametrize" and mark.args[:1] == ("completion_params",) and evaluation.mode != "groupwise"
            for entry in (mark.args[1] if len(mark.args) > 1 else mark.kwargs["argvalues"])
            if entry is not None
        ]
        return replace(evaluation, completion_params=stacked) if stacked else evaluation

    @property
    def name(self) -> str:
        return self.function.__name__

    @property
    def fixture_names(self) -> list[str]:
        """The function's parameters that neither the data nor `evaluation_test_kwargs` fill."""
        filled = {row_parameter(self.mode)}.union(*(kwargs or () for kwargs in self.evaluation_test_kwargs or ()))
        return [name for name in required_parameters(self.function) if name not in filled]

    def __repr__(self) -> str:
        return f"<Evaluation {self.name}>"


def parse_threshold(value: Threshold | None) -> EvaluationThreshold | None:
    if value is None or isinstance(value, EvaluationThreshold):
        return value
    try:
        return EvaluationThreshold.model_validate(value if isinstance(value, Mapping) else {"success": value})
    except ValidationError as error:
        problem = error.errors()[0]
        raise ConfigurationError(
            f"passed_threshold is {value!r} ({problem['loc'][0]}: {problem['msg']}). "
            'Use a number, or {"success": 0.8, "standard_error": 0.05}.'
        ) from None


def _check_choice(name: str, value: object, choices: Sequence[str]) -> None:
    if value not in choices:
        raise ConfigurationError(f"{name} is {value!r}; use one of {', '.join(choices)}.")


def _check_processor(processor: object) -> None:
    if isinstance(processor, type) or not callable(processor):
        raise ConfigurationError(
            f"rollout_processor is {processor!r}; pass an instance, such as NoOpRolloutProcessor()."
        )
    if not hasattr(processor, "setup"):
        raise ConfigurationError(
            f"rollout_processor is {getattr(processor, '__name__', type(processor).__name__)}, which is no processor. "
            "Subclass RolloutProcessor, put this code in `async def rollout(self, row, config)`, and pass an instance."
        )


def _check_scoring(evaluation: Evaluation) -> None:
    if not (isinstance(marker := evaluation.must_pass, Collection | None) or callable(marker)):
        raise ConfigurationError(f"must_pass is {marker!r}; give a column's name, row ids, or a function of a row.")
    if evaluation.score_asserts and evaluation.mode != "pointwise":
        raise ConfigurationError(
            f'score_asserts needs mode="pointwise": with mode="{evaluation.mode}", an assert does not say which row '
            "failed. Return a score for each row."
        )
    if evaluation.score_asserts and sys.flags.optimize:
        raise ConfigurationError("score_asserts would pass every row, since Python skips asserts. Run it without -O.")


def _check_data(evaluation: Evaluation) -> None:
    given = [name for name in SOURCES if getattr(evaluation, name) is not None]
    if len(given) != 1:
        raise ConfigurationError(f"Give exactly one of {', '.join(SOURCES)}; got {' and '.join(given) or 'none'}.")
    source = getattr(evaluation, given[0])
    if isinstance(source, list | tuple) and not source:
        raise ConfigurationError(f"{given[0]} is empty, so there would be nothing to evaluate.")
    if evaluation.data_loaders is not None and evaluation.preprocess_fn is not None:
        raise ConfigurationError("preprocess_fn cannot be used with data_loaders; give it to the loader instead.")
    if any(isinstance(dataset, EvaluationRow) for dataset in evaluation.input_rows or ()):
        raise ConfigurationError("input_rows is a list of datasets, each a list of rows: write input_rows=[rows].")
    for dataset in evaluation.input_messages or ():
        if not isinstance(dataset, list | tuple) or not all(isinstance(row, list | tuple) for row in dataset):
            raise ConfigurationError("input_messages has three levels, datasets, rows and messages: [[[message]]].")
    if isinstance(evaluation.filtered_row_ids, str):
        raise ConfigurationError(f"filtered_row_ids is a list of ids: write [{evaluation.filtered_row_ids!r}].")


def _check_numbers(evaluation: Evaluation) -> None:
    for name in ("num_runs", "steps", "max_concurrent_rollouts", "max_concurrent_evaluations", "max_dataset_rows"):
        value = getattr(evaluation, name)
        if not (isinstance(value, int) and value >= 1) and not (value is None and name == "max_dataset_rows"):
            raise ConfigurationError(f"{name} is {value!r}; it must be a whole number, at least 1.")
    if not (isinstance(evaluation.max_unscored, Real) and 0 <= evaluation.max_unscored <= 1):
        raise ConfigurationError(
            f"max_unscored is {evaluation.max_unscored!r}; it is a share of the rows, from 0 to 1."
        )
    timeout = evaluation.scorer_timeout
    if timeout is not None and not (isinstance(timeout, Real) and timeout > 0):
        raise ConfigurationError(f"scorer_timeout is {timeout!r}; it must be a number of seconds above 0.")


def _check_dicts(name: str, value: object) -> None:
    if value is None:
        return
    if not isinstance(value, list | tuple) or not all(item is None or isinstance(item, Mapping) for item in value):
        raise ConfigurationError(f"{name} must be a list of dicts, one for each test case: write {name}=[{{...}}].")
