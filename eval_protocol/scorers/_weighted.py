"""Several scores as one."""

import inspect
import math

from eval_protocol.exceptions import ConfigurationError
from eval_protocol.models import EvaluateResult, MetricResult, as_verdict
from eval_protocol.scorers._reading import unscored


def weighted(**parts: tuple[float, EvaluateResult | float | None]) -> EvaluateResult:
    """The sum of weight times score, with each part kept as a metric. One unscored part leaves the whole unscored.

    weighted(correct=(0.8, numeric(row)), form=(0.2, think_answer(row)))
    """
    if not parts:
        raise ConfigurationError("weighted() needs parts, such as weighted(correct=(0.8, numeric(row))).")
    metrics, terms, causes = {}, [], []
    for name, part in parts.items():
        weight, result = _checked(name, part)
        valid = result.is_score_valid and math.isfinite(result.score)
        reason = result.reason or result.error or f"Scored {result.score:g}"
        metrics[name] = MetricResult(score=result.score, reason=reason, is_score_valid=valid)
        for inner, metric in result.metrics.items():
            # A judge has one metric, which repeats its score and holds its call.
            if len(result.metrics) == 1 and (metric.score, metric.reason) == (result.score, reason):
                metrics[name].data = metric.data
            else:
                metrics[f"{name}.{inner}"] = metric
        terms.append((weight * result.score, f"{name} {result.score:g} x {weight:g} ({reason})"))
        if not valid:
            causes.append(f"{name} is unscored: {reason}")
    if causes:
        return as_verdict(unscored("; ".join(causes)).model_copy(update={"metrics": metrics}))
    # Rounded, so that weights such as 0.7 + 0.1 reach a threshold of 0.8.
    total = float(f"{math.fsum(term for term, _ in terms):.15g}")
    return as_verdict(EvaluateResult(score=total, reason="; ".join(text for _, text in terms), metrics=metrics))


def _checked(name: str, part: object) -> tuple[float, EvaluateResult]:
    match part:
        case (int() | float() as weight, value) if math.isfinite(weight):
            if isinstance(value, EvaluateResult):
                return weight, value
            if value is None:
                return weight, unscored("it is None")
            if hasattr(value, "__float__"):
                return weight, EvaluateResult(score=float(value))
            if inspect.iscoroutine(value):
                value.close()
                raise ConfigurationError(f"The part {name} is async. Write {name}=({weight}, await ...).")
    raise ConfigurationError(f"The part {name} must be a (weight, result) pair, such as {name}=(0.5, numeric(row)).")
