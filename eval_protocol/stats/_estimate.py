"""One eval's score, and how far it can be trusted."""

import math
import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from eval_protocol.stats._distributions import Z_95, t_quantile
from eval_protocol.stats._moments import deviation, in_unit_range, mean_of

_RESAMPLES = 100


@dataclass(frozen=True)
class Estimate:
    """A mean with its 95% interval. What the scores cannot tell is None, never 0."""

    mean: float
    standard_error: float | None
    ci_low: float | None
    ci_high: float | None
    questions: int


def estimate(scores_by_question: Iterable[Sequence[float]]) -> Estimate:
    """The mean of the per-question means. Questions without scores are left out.

    Scores in [0, 1] get a Wilson interval on the effective sample size, and others Student's t interval.

    >>> round(estimate([[1]] * 14 + [[0]] * 6).standard_error, 3)
    0.105
    """
    groups = [scores for scores in scores_by_question if len(scores)]
    if not groups:
        raise ValueError("There are no scores to estimate from.")
    means = [mean_of(scores) for scores in groups]
    mean, count = mean_of(means), len(means)
    error = deviation(means) / math.sqrt(count) if count > 1 else 0.0
    margin = error * t_quantile(0.975, count - 1) if error else 0.0
    if in_unit_range(groups):
        low, high = _unit_interval(min(max(mean, 0.0), 1.0), margin, count)
        # Equal scores are not certainty. They get the error that one question at the far end would have given.
        return Estimate(mean, (error or max(mean, 1 - mean) / count) if count > 1 else None, low, high, count)
    if not error:
        return Estimate(mean, None, None, None, count)
    return Estimate(mean, error, mean - margin, mean + margin, count)


def _unit_interval(mean: float, margin: float, count: int) -> tuple[float, float]:
    # However alike the scores are, this share of questions could all score 0, or 1, and have missed the sample.
    unseen = Z_95**2 / (count + Z_95**2)
    low, high = mean * (1 - unseen), mean + (1 - mean) * unseen
    if margin and 0 < mean < 1:
        # Wilson's interval, with `weight` as z² / (n + z²). Its n is never below the number of questions, since
        # scores in [0, 1] vary no more than coin tosses do.
        weight = min(unseen, margin**2 / (mean * (1 - mean) + margin**2))
        centre = mean + (0.5 - mean) * weight
        half = math.sqrt(weight * (1 - weight) * mean * (1 - mean) + weight**2 / 4)
        low, high = min(low, centre - half), max(high, centre + half)
    return max(low, 0.0), min(high, 1.0)


def bootstrap_mean(scores: Iterable[float], seed: int = 0) -> float:
    """The mean of 100 resample means. The same scores in any order give the same result."""
    pool = sorted(scores)
    if not pool:
        raise ValueError("There are no scores to resample.")
    source = random.Random(seed)
    return mean_of([mean_of(source.choices(pool, k=len(pool))) for _ in range(_RESAMPLES)])
