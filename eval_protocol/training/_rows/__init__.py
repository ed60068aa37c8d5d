"""Which rows are trained on: those that are not held out, in a mix's proportions, or as a curriculum chooses."""

from eval_protocol.training._rows._best import best_rollouts, sft_dataset, sft_records
from eval_protocol.training._rows._curriculum import Candidate, Curriculum, NextRows, Progress
from eval_protocol.training._rows._holdout import VALIDATION_SHARE, Split, describe_split, split_together
from eval_protocol.training._rows._mix import interleave, weighted_evals

__all__ = [
    "VALIDATION_SHARE",
    "Candidate",
    "Curriculum",
    "NextRows",
    "Progress",
    "Split",
    "best_rollouts",
    "describe_split",
    "interleave",
    "sft_dataset",
    "sft_records",
    "split_together",
    "weighted_evals",
]
