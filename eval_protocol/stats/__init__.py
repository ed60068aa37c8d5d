"""Intervals and tests, as pure functions.

The unit is the question: repeats of one question are not independent, so they are averaged before anything else.
"""

from typing import TYPE_CHECKING

from eval_protocol._lazy import export_lazily
from eval_protocol.stats._difference import Difference, paired_difference
from eval_protocol.stats._estimate import Estimate, bootstrap_mean, estimate
from eval_protocol.stats._moments import deviation as deviation, mean_of as mean_of
from eval_protocol.stats._multiple import holm as holm
from eval_protocol.stats._pass_rates import pass_all_k, pass_at_k

if TYPE_CHECKING:
    from eval_protocol.stats._agreement import Rate as Rate, agreement as agreement
    from eval_protocol.stats._corrected import Corrected as Corrected, corrected_score as corrected_score

__all__ = [
    "Difference",
    "Estimate",
    "bootstrap_mean",
    "estimate",
    "paired_difference",
    "pass_all_k",
    "pass_at_k",
]

export_lazily(__name__)
