"""Scorers that ask a model."""

from eval_protocol.scorers._judges._comparing import pairwise, ranking
from eval_protocol.scorers._judges._faithfulness import faithfulness
from eval_protocol.scorers._judges._rubric import judge

__all__ = ["faithfulness", "judge", "pairwise", "ranking"]
