"""Scores from the rewards that an environment gave."""

import math

from eval_protocol.exceptions import FailedPreconditionError
from eval_protocol.models import EvaluateResult, EvaluationRow, as_verdict
from eval_protocol.scorers._reading import right, unscored, wrong

_NO_REWARD = "The episode ended, but the environment never gave a reward"


def environment_return(row: EvaluationRow) -> EvaluateResult:
    """The sum of the episode's rewards, never clipped. It is not a win rate: a lost game may earn partial reward."""
    if (rewards := _rewards(row)) is None:
        return unscored(_NO_REWARD)
    total = math.fsum(rewards)
    return as_verdict(EvaluateResult(score=total, reason=f"Return {total:g} in {_steps(row)}"))


def environment_win(row: EvaluationRow, *, at_least: float = 1.0) -> EvaluateResult:
    """1 when the environment ended the episode and its last reward is `at_least` this much."""
    if _rewards(row) is None:
        return unscored(_NO_REWARD)
    if not row.get_terminated():
        return wrong(f"Not finished after {_steps(row)}")
    last = next(filter(None, (message.control_plane_step for message in reversed(row.messages)))).get("reward")
    if last is None:
        return wrong(f"Ended after {_steps(row)}, without a last reward")
    if last >= at_least:
        return right(f"Won in {_steps(row)}, with reward {last:g}")
    return wrong(f"Lost after {_steps(row)}: the last reward, {last:g}, is below {at_least:g}")


def _rewards(row: EvaluationRow) -> list[float] | None:
    """None when the environment has no rewards to give. An episode that never got as far as one has []."""
    steps = [message.control_plane_step for message in row.messages if message.control_plane_step]
    if not steps:
        raise FailedPreconditionError("The row has no environment steps. Run it with an environment's processor.")
    rewards = [float(step["reward"]) for step in steps if step.get("reward") is not None]
    if not all(map(math.isfinite, rewards)):
        raise FailedPreconditionError("The environment gave a reward that is NaN or infinite.")
    return None if not rewards and row.get_terminated() and not row.is_truncated() else rewards


def _steps(row: EvaluationRow) -> str:
    return f"{row.get_steps()} step{'' if row.get_steps() == 1 else 's'}"
