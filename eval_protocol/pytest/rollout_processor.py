"""An import path that existing eval files use."""

from eval_protocol.rollouts import RolloutProcessor

__all__ = ["RolloutProcessor"]
