"""Running an eval: scheduling, retries, scoring and the verdict. pytest is one caller among several."""

from typing import TYPE_CHECKING

from eval_protocol._lazy import export_lazily
from eval_protocol._results import Comparison, ExperimentResult, compare_experiments
from eval_protocol._spec import Evaluation, Settings
from eval_protocol.runner._run import run_evaluation, run_evaluation_async

if TYPE_CHECKING:
    from eval_protocol.runner._breaker import Breaker as Breaker
    from eval_protocol.runner._case_run import (
        Observer as Observer,
        processor_config as processor_config,
        run_case as run_case,
    )
    from eval_protocol.runner._plan import Job as Job
    from eval_protocol.runner._prepare import logger_of as logger_of
    from eval_protocol.runner._progress import ProgressLine as ProgressLine

__all__ = [
    "Comparison",
    "Evaluation",
    "ExperimentResult",
    "Settings",
    "compare_experiments",
    "run_evaluation",
    "run_evaluation_async",
]

export_lazily(__name__)
