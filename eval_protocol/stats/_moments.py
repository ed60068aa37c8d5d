"""Means and spreads that neither overflow nor mistake rounding for variation."""

import math
from collections.abc import Sequence

ROUNDING = 1e-12
"""Scores this close, relative to their size, are equal: 0.1 + 0.2 is not an improvement on 0.3."""


def mean_of(scores: Sequence[float]) -> float:
    if not all(map(math.isfinite, scores)):
        raise ValueError("A score is NaN or infinite. Leave unscored rows out.")
    if len(scores) == 1:
        return float(scores[0])
    # Rounding could otherwise put the mean of equal scores below a threshold that each of them meets.
    return float(min(max(math.fsum(scores) / len(scores), min(scores)), max(scores)))


def deviation(values: Sequence[float]) -> float:
    """The sample standard deviation of two or more values."""
    mean = mean_of(values)
    spread = math.dist(values, [mean] * len(values)) / math.sqrt(len(values) - 1)
    return spread if spread > ROUNDING * abs(mean) else 0.0


def in_unit_range(groups: Sequence[Sequence[float]]) -> bool:
    return min(map(min, groups)) >= -ROUNDING and max(map(max, groups)) <= 1 + ROUNDING
