"""What a scorer says about a row."""

from typing import Any

from pydantic import Field

from eval_protocol.models._base import KeyedModel, Model


class MetricResult(KeyedModel):
    score: float
    reason: str
    is_score_valid: bool = True
    data: dict[str, Any] = Field(default_factory=dict)


class StepOutput(Model):
    step_index: int | str
    base_reward: float
    terminated: bool = False
    control_plane_info: dict[str, Any] | None = None
    metrics: dict[str, Any] = Field(default_factory=dict)
    reason: str | None = None


class EvaluateResult(KeyedModel):
    """A score of any size. With `is_score_valid=False` the row is unscored, and `score` is ignored."""

    # A slot, so that it is neither compared, copied nor stored.
    __slots__ = ("_is_verdict",)

    score: float
    is_score_valid: bool = True
    reason: str | None = None
    metrics: dict[str, MetricResult] = Field(default_factory=dict)
    step_outputs: list[StepOutput] | None = None
    error: str | None = None
    trajectory_info: dict[str, Any] | None = None
    final_control_plane_info: dict[str, Any] | None = None
    agg_score: float | None = None
    standard_error: float | None = None

    def __bool__(self) -> bool:
        """True, as for any object. Only fresh from a ready-made scorer does it answer `and`, `or` and `assert`."""
        if not _is_verdict(self):
            return True
        if not self.is_score_valid:
            raise ValueError(f"An unscored result is neither true nor false: {self.reason or self.error}")
        if self.score not in (0, 1):
            raise ValueError(
                f"A score of {self.score:g} is neither true nor false. Compare its .score, or use scorers.weighted."
            )
        return bool(self.score)


_VERDICT = vars(EvaluateResult)["_is_verdict"]


def _is_verdict(result: EvaluateResult) -> bool:
    try:
        return bool(_VERDICT.__get__(result))
    except AttributeError:
        return False


def as_verdict(result: EvaluateResult, is_verdict: bool = True) -> EvaluateResult:
    """It stays one until it is put on a row, where `if row.evaluation_result:` asks whether there is a result."""
    _VERDICT.__set__(result, is_verdict)
    return result
