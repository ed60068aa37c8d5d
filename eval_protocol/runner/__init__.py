"""A test case from start to verdict: what to play, what to reuse, and where. pytest is one caller among several."""

from eval_protocol._results import Comparison, ExperimentResult, compare_experiments
from eval_protocol._spec import Evaluation, Settings
from eval_protocol.runner._case_run import Observer as Observer, run_case as run_case
from eval_protocol.runner._part import NothingToRunError as NothingToRunError
from eval_protocol.runner._prepare import logger_of as logger_of
from eval_protocol.runner._progress import ProgressLine as ProgressLine
from eval_protocol.runner._run import run_evaluation, run_evaluation_async

__all__ = [
    "Comparison",
    "Evaluation",
    "ExperimentResult",
    "Settings",
    "compare_experiments",
    "run_evaluation",
    "run_evaluation_async",
]
