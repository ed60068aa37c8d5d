"""Ready-made scoring functions. Each takes a row and returns an EvaluateResult with a reason.

A wrong or empty answer scores 0. What is not the model's fault never does: an unusable ground truth raises
DatasetError, and a scorer that cannot decide marks its result invalid. Either way the row is unscored.
"""

from eval_protocol.scorers._all_of import all_of
from eval_protocol.scorers._choice import multiple_choice
from eval_protocol.scorers._code import code_tests
from eval_protocol.scorers._environment import environment_return, environment_win
from eval_protocol.scorers._judges import faithfulness, judge, pairwise, ranking
from eval_protocol.scorers._numeric import numeric
from eval_protocol.scorers._overlap import token_f1
from eval_protocol.scorers._structure import json_schema, think_answer
from eval_protocol.scorers._symbolic import symbolic
from eval_protocol.scorers._text import exact, regex
from eval_protocol.scorers._tool_calls import tool_calls
from eval_protocol.scorers._weighted import weighted

__all__ = [
    "all_of",
    "code_tests",
    "environment_return",
    "environment_win",
    "exact",
    "faithfulness",
    "json_schema",
    "judge",
    "multiple_choice",
    "numeric",
    "pairwise",
    "ranking",
    "regex",
    "symbolic",
    "think_answer",
    "token_f1",
    "tool_calls",
    "weighted",
]
