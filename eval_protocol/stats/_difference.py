"""Did it get worse? Two runs, paired by question."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from eval_protocol.stats._distributions import coin_cdf, normal_cdf, t_cdf, t_quantile
from eval_protocol.stats._moments import ROUNDING, deviation, in_unit_range, mean_of

_Pair = tuple[Sequence[float], Sequence[float]]

_SIGNIFICANCE = 0.05
_POWER = 0.8
# Five flips one way and none back are the least that is significant. When 6.7 are expected, 80% of runs have five.
_FEWEST_DETECTABLE_FLIPS = 6.7


@dataclass(frozen=True)
class Difference:
    """B minus A, with its two-sided 95% interval. What the scores cannot tell is None, never 0."""

    difference: float
    standard_error: float | None
    ci_low: float | None
    ci_high: float | None
    p_value: float
    """Two-sided. It is below 0.05 exactly when the interval leaves out 0."""
    p_worse: float
    """One-sided. It is below 0.05 exactly when the verdict is "worse"."""
    detectable: float | None
    """The smallest true difference that gets a verdict about four times in five. None when no difference would."""
    questions: int
    improved: list[str]
    regressed: list[str]
    verdict: Literal["better", "worse", "inconclusive"]


def paired_difference(a: Mapping[str, Sequence[float]], b: Mapping[str, Sequence[float]]) -> Difference:
    """Compare the questions that have scores on both sides. Swapping the sides mirrors the result.

    A change must pass two tests, and the larger p-value is reported. The paired t-test asks whether it would hold
    on other questions. The shuffle test asks whether one model, run twice, could have given it; that keeps the
    verdict honest when few questions changed, or when one side has more repeats.
    """
    keys = [key for key, scores in a.items() if len(scores) and len(b.get(key, ()))]
    if not keys:
        raise ValueError("The two runs have no scored question in common.")
    pairs = [(a[key], b[key]) for key in keys]
    changes = [_change(*pair) for pair in pairs]
    improved = [key for key, change in zip(keys, changes, strict=True) if change > 0]
    regressed = [key for key, change in zip(keys, changes, strict=True) if change < 0]
    difference, count = mean_of(changes), len(keys)
    groups = [scores for pair in pairs for scores in pair]
    limit = 1.0 if in_unit_range(groups) else math.inf
    step = _typical_step(changes, groups, limit)
    if count == 1 or not step:
        return Difference(difference, None, None, None, 1.0, 1.0, None, count, improved, regressed, "inconclusive")

    error = deviation(changes) / math.sqrt(count)
    # Two imagined questions, one step up and one down, keep a handful of equal changes from looking certain.
    padded = math.hypot(error, step / count, step / count)
    shuffle_worse, shuffle_better = _shuffle_test(pairs, changes)
    p_worse = max(t_cdf(difference / padded, count - 1), shuffle_worse)
    p_better = max(t_cdf(-difference / padded, count - 1), shuffle_better)
    p_value = min(1.0, 2 * min(p_worse, p_better))

    low, high = _interval(difference, padded, count, limit, significant=p_value < _SIGNIFICANCE)
    detectable = _detectable(padded, step, count)
    return Difference(
        difference=difference,
        standard_error=error or padded,
        ci_low=low,
        ci_high=high,
        p_value=p_value,
        p_worse=p_worse,
        detectable=detectable if detectable <= limit else None,
        questions=count,
        improved=improved,
        regressed=regressed,
        verdict="worse" if p_worse < _SIGNIFICANCE else "better" if p_better < _SIGNIFICANCE else "inconclusive",
    )


def _change(before: Sequence[float], after: Sequence[float]) -> float:
    old, new = mean_of(before), mean_of(after)
    return 0.0 if math.isclose(old, new, rel_tol=ROUNDING) else new - old


def _typical_step(changes: Sequence[float], groups: Sequence[Sequence[float]], limit: float) -> float:
    """How far a question moves when it does. If none did, how far one could."""
    if sizes := [abs(change) for change in changes if change]:
        return mean_of(sizes)
    return limit if math.isfinite(limit) else max(map(max, groups)) - min(map(min, groups))


def _shuffle_test(pairs: Sequence[_Pair], changes: Sequence[float]) -> tuple[float, float]:
    """The chances of a total this low, and this high, if each question's scores were dealt to A and B at random."""
    sizes = {abs(change) for change in changes if change}
    if not sizes:
        return 1.0, 1.0
    if len(sizes) == 1 and all(len(before) == len(after) == 1 for before, after in pairs):
        # McNemar's exact test.
        ups, downs = sum(change > 0 for change in changes), sum(change < 0 for change in changes)
        return coin_cdf(ups, ups + downs), coin_cdf(downs, ups + downs)
    spreads = [deviation([*before, *after]) * math.sqrt(1 / len(before) + 1 / len(after)) for before, after in pairs]
    spread = math.hypot(*spreads)
    z = math.fsum(changes) / spread if spread else 0.0
    return normal_cdf(z), normal_cdf(-z)


def _interval(difference: float, error: float, count: int, limit: float, *, significant: bool) -> tuple[float, float]:
    """Student's interval, made to agree with the p-value about 0."""
    t = t_quantile(1 - _SIGNIFICANCE / 2, count - 1)
    # However small the changes seen, questions that flip entirely could have missed the sample.
    wide = t * (max(error, math.sqrt(2) / count) if math.isfinite(limit) else error)
    low, high = difference - wide, difference + wide
    if not significant:
        low, high = min(low, 0.0), max(high, 0.0)
    elif difference < 0:
        high = difference + t * error
    else:
        low = difference - t * error
    return max(low, -limit), min(high, limit)


def _detectable(error: float, step: float, count: int) -> float:
    errors = t_quantile(1 - _SIGNIFICANCE, count - 1) + t_quantile(_POWER, count - 1)
    # A real change d brings variance of its own. This solves d = errors * sqrt(error² + d * step / 2 / count).
    half = errors**2 * step / count / 4
    return max(half + math.hypot(half, errors * error), _FEWEST_DETECTABLE_FLIPS * step / count)
