"""Several checks as one pass or fail."""

import inspect
import math

from eval_protocol.exceptions import ConfigurationError
from eval_protocol.models import EvaluateResult, as_verdict
from eval_protocol.scorers._reading import right, wrong
from eval_protocol.scorers._weighted import weighted

_Check = EvaluateResult | float | None


def all_of(*unnamed: _Check, **checks: _Check) -> EvaluateResult:
    """1 when every check scores 1, else 0, with each kept as a metric. One unscored check leaves the whole unscored.

    all_of(state=row.get_final_state() == row.ground_truth, asked=tool_calls(row, "confirm"))
    """
    checks = {f"check {place}": check for place, check in enumerate(unnamed, 1)} | checks
    if not checks:
        raise ConfigurationError("all_of() needs checks, such as all_of(correct=numeric(row)).")
    for name, check in checks.items():
        if inspect.iscoroutine(check):
            check.close()
            raise ConfigurationError(f"The check {name} is async. Write {name}=await ...")
        if not (check is None or isinstance(check, EvaluateResult) or hasattr(check, "__float__")):
            raise ConfigurationError(f"The check {name} is a {type(check).__name__}. Give a result, or True or False.")
    parts = weighted(**{name: (1, check) for name, check in checks.items()})
    if not parts.is_score_valid:
        return parts
    metrics = parts.metrics
    failed = [name for name in checks if metrics[name].score < 1 and not math.isclose(metrics[name].score, 1)]
    reasons = [
        f"{name} ({metrics[name].reason})" if isinstance(checks[name], EvaluateResult) else name for name in failed
    ]
    result = wrong(f"Failed: {'; '.join(reasons)}") if failed else right(f"Passed: {', '.join(checks)}")
    return as_verdict(result.model_copy(update={"metrics": metrics}))
