"""Running an eval: scheduling, retries, scoring and the verdict. pytest is one caller among several."""

from eval_protocol.runner._compare import Comparison, compare_experiments
from eval_protocol.runner._evaluation import Evaluation
from eval_protocol.runner._result import ExperimentResult
from eval_protocol.runner._run import run_evaluation, run_evaluation_async
from eval_protocol.runner._settings import Settings

__all__ = [
    "Comparison",
    "Evaluation",
    "ExperimentResult",
    "Settings",
    "compare_experiments",
    "run_evaluation",
    "run_evaluation_async",
]
