import importlib
import inspect
import json
from typing import List  # noqa: UP035

import pytest

import eval_protocol
from eval_protocol import EvaluateResult, EvaluationRow, InlineDataLoader, NoOpRolloutProcessor, evaluation_test
from eval_protocol.dataset_logger import default_logger
from tests.support.evals import is_right, make_eval, question, sums


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"input_rows": None}, "exactly one.*got none"),
        ({"input_dataset": ["a.jsonl"]}, "got input_rows and input_dataset"),
        ({"input_rows": []}, "empty"),
        ({"input_rows": sums(2)}, r"input_rows=\[rows\]"),
        ({"input_rows": None, "input_messages": [[{"role": "user"}]]}, "three levels"),
        ({"input_rows": None, "data_loaders": InlineDataLoader(rows=sums(1)), "preprocess_fn": list}, "preprocess_fn"),
        ({"mode": "batch"}, "'batch'"),
        ({"mode": "all"}, "parameter named 'rows'"),
        ({"aggregation_method": "median"}, "'median'"),
        ({"num_runs": 0}, "num_runs"),
        ({"max_unscored": 5}, "share"),
        ({"scorer_timeout": 0}, "scorer_timeout"),
        ({"passed_threshold": float("nan")}, "passed_threshold"),
        ({"passed_threshold": {"succes": 1}}, "passed_threshold"),
        ({"completion_params": {"model": "x"}}, "list of dicts"),
        ({"evaluation_test_kwargs": [{"row": 1}]}, "cannot set 'row'"),
        ({"filtered_row_ids": "q1"}, "list of ids"),
        ({"rollout_processor": NoOpRolloutProcessor}, "instance"),
    ],
)
def test_bad_arguments_are_refused_at_decoration(arguments, words):
    with pytest.raises(ValueError, match=words):
        evaluation_test(**{"input_rows": [sums(1)], **arguments})(is_right)


@pytest.mark.parametrize(
    ("mode", "takes", "returns", "accepted"),
    [
        ("pointwise", EvaluationRow, EvaluationRow, True),
        ("pointwise", "EvaluationRow", "float | EvaluateResult", True),
        ("pointwise", "NotImportedHere", bool, True),
        ("pointwise", dict, EvaluationRow, False),
        ("pointwise", EvaluationRow, None, False),
        ("pointwise", EvaluationRow, list[EvaluateResult], False),
        ("all", List[EvaluationRow], "list[EvaluationRow]", True),  # noqa: UP006
        ("groupwise", list[EvaluationRow], list[float], True),
        ("groupwise", EvaluationRow, list[float], False),
        ("all", list[EvaluationRow], list[str], False),
    ],
)
def test_annotations(mode, takes, returns, accepted):
    function = (lambda row: 1) if mode == "pointwise" else (lambda rows: [1])
    function.__annotations__ = {"row": takes, "rows": takes, "return": returns}
    if accepted:
        assert make_eval(function, sums(1), mode=mode).__ep_params__.mode == mode
    else:
        with pytest.raises(ValueError, match="annotation"):
            make_eval(function, sums(1), mode=mode)


def test_attributes():
    decorated = make_eval(is_right, sums(1), num_runs=3, max_concurrent_rollouts=5)
    assert (inspect.iscoroutinefunction(decorated), decorated._origin_func, decorated.__ep_params__.num_runs) == (
        True,
        is_right,
        3,
    )
    assert decorated._metainfo == {"mode": "pointwise", "max_rollout_concurrency": 5, "max_evaluation_concurrency": 96}


async def test_a_call_with_rows_runs_only_the_body():
    async def count(rows, extra=0):
        return [len(rows) + extra]

    row = question("q", "a", answer="a")
    pointwise, together = make_eval(is_right, sums(1)), make_eval(count, sums(1), mode="all")
    assert (await pointwise(row), await pointwise(row=row)) == (True, True)
    assert (await together([row]), await together(rows=[row], extra=2)) == ([1], [3])
    assert default_logger.read() == []


async def test_a_call_with_a_dataset_runs_an_experiment(model_server, tmp_path):
    path = tmp_path / "data.jsonl"
    path.write_text(json.dumps({"question": "2+2", "answer": "4"}))
    decorated = make_eval(lambda row, weight: weight * is_right(row), sums(5), model_server, passed_threshold=1)
    assert await decorated(dataset_path=[path], completion_params=model_server.params("other"), weight=1) is None
    assert [request["model"] for request in model_server.requests] == ["other"]
    with pytest.raises(AssertionError, match="below the threshold"):
        await decorated(input_rows=sums(1), evaluation_test_kwargs={"weight": 0.5})


IMPORT_PATHS = {
    "": "evaluation_test SingleTurnRolloutProcessor EvaluationRow Message EvaluateResult MetricResult "
    "InputMetadata Status InlineDataLoader DynamicDataLoader load_jsonl "
    "assistant_to_ground_truth create_rows_from_indices",
    ".pytest": "evaluation_test RolloutProcessor RolloutProcessorConfig NoOpRolloutProcessor AgentRolloutProcessor "
    "ExceptionHandlerConfig BackoffConfig get_default_exception_handler_config default_dataset_adapter "
    "RolloutResultPostProcessor NoOpRolloutResultPostProcessor",
    ".pytest.evaluation_test": "evaluation_test",
    ".pytest.types": "RolloutProcessorConfig",
    ".pytest.rollout_processor": "RolloutProcessor",
    ".pytest.exception_config": "BackoffConfig ExceptionHandlerConfig get_default_exception_handler_config",
    ".pytest.default_single_turn_rollout_process": "SingleTurnRolloutProcessor",
    ".pytest.default_no_op_rollout_processor": "NoOpRolloutProcessor",
    ".pytest.default_agent_rollout_processor": "AgentRolloutProcessor",
    ".pytest.openenv_rollout_processor": "OpenEnvRolloutProcessor",
    ".dataset_logger.dataset_logger": "DatasetLogger",
    ".dataset_logger.sqlite_dataset_logger_adapter": "SqliteDatasetLoggerAdapter",
    ".dataset_logger.sqlite_evaluation_row_store": "SqliteEvaluationRowStore",
    ".data_loader.models": "EvaluationDataLoader DataLoaderResult",
    ".common_utils": "load_jsonl",
    ".types": "TerminationReason",
    ".utils.evaluation_row_utils": "filter_longest_conversation multi_turn_assistant_to_ground_truth",
}


@pytest.mark.parametrize("path", IMPORT_PATHS)
def test_import_paths_of_existing_eval_files(path):
    module = importlib.import_module(f"eval_protocol{path}")
    assert [name for name in IMPORT_PATHS[path].split() if not callable(getattr(module, name))] == []


def test_the_package_attribute_stays_the_function():
    importlib.import_module("eval_protocol.pytest.evaluation_test")
    assert inspect.isfunction(eval_protocol.pytest.evaluation_test)
    assert "evaluation_test" in dir(eval_protocol)
    assert not hasattr(eval_protocol, "reward_function")
