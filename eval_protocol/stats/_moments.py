"""Means and spreads that do not mistake rounding for variation."""

import math
from collections.abc import Sequence
from itertools import chain

ROUNDING = 1e-12
"""Scores this close, relative to their size, are equal: 0.1 + 0.2 is not an improvement on 0.3."""


def mean_of(scores: Sequence[float]) -> float:
    mean, first = math.fsum(scores) / len(scores), float(scores[0])
    if not math.isfinite(mean):
        raise ValueError("A score is NaN or infinite. Leave unscored rows out.")
    # Rounding could otherwise put the mean of equal scores below a threshold that each of them meets.
    return first if 0 < abs(mean - first) <= math.ulp(first) and len(set(scores)) == 1 else mean


def deviation(values: Sequence[float]) -> float:
    """The sample standard deviation of two or more values."""
    mean = mean_of(values)
    spread = math.dist(values, [mean] * len(values)) / math.sqrt(len(values) - 1)
    return spread if spread > ROUNDING * abs(mean) else 0.0


def in_unit_range(groups: Sequence[Sequence[float]]) -> bool:
    distinct = set(chain.from_iterable(groups))
    return min(distinct) >= -ROUNDING and max(distinct) <= 1 + ROUNDING
