"""An import path that existing eval files use."""

from eval_protocol.rollouts import SingleTurnRolloutProcessor

__all__ = ["SingleTurnRolloutProcessor"]
