"""What `--ep-max-cost` refuses before a case starts, and what it has to say afterwards."""

from collections.abc import Sequence

from eval_protocol._engine import Track
from eval_protocol._reports import cost_text
from eval_protocol._spec import Evaluation, Settings, with_allowance
from eval_protocol.exceptions import ConfigurationError
from eval_protocol.policies import Meter
from eval_protocol.rollouts import description_of


def meter_for(evaluation: Evaluation, settings: Settings, tracks: Sequence[Track]) -> Meter:
    meter = Meter(with_allowance(settings)._allowance)
    processor = description_of(evaluation.rollout_processor)
    given = [name for name in ("max_cost", "rpm", "tpm") if getattr(settings, name) is not None]
    if given and processor.plays and processor.uses_policy_factory is False and not settings.rescore:
        raise ConfigurationError(
            f"--ep-{given[0].replace('_', '-')} cannot see the calls of {type(evaluation.rollout_processor).__name__}, "
            "which does not take its model from config.policy_factory."
        )
    for track in tracks:
        track.meter = meter
    if given:
        tracks[0].notes.append(lambda: _note(meter))
    return meter


def reason_for_stopping(meter: Meter, evaluation: Evaluation) -> str | None:
    """None when no row was held back, even if the last calls went over."""
    if meter.stopped is None:
        return None
    if meter.stopped.is_misuse:
        raise ConfigurationError(meter.stopped.reason)
    allowance = meter.allowance
    return (
        f"{meter.stopped.reason} Calls came to {cost_text(allowance.spent)}, as those in flight were finished: "
        f"up to one for each of the {evaluation.max_concurrent_rollouts:,} rollouts and "
        f"{evaluation.max_concurrent_evaluations:,} scorers that may run at once can overshoot. "
        "--ep-resume goes on from here, with a new budget."
    )


def spending_text(meter: Meter) -> str | None:
    if meter.allowance.max_cost is not None:
        return f"{cost_text(meter.allowance.spent)} of {meter.allowance.budget_text}"
    return f"{'at least ' * bool(meter.unpriced)}{cost_text(meter.spent)}" if meter.spent else None


def _note(meter: Meter) -> str:
    if meter.stopped:
        return ""
    if not meter.calls:
        return "No call was paced or charged: none reached a model through config.policy_factory or create_policy."
    return "" if meter.allowance.max_cost is None else f"Spent so far: {spending_text(meter)}."
