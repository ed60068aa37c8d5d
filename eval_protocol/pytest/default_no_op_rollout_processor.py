"""An import path that existing eval files use."""

from eval_protocol.rollouts import NoOpRolloutProcessor

__all__ = ["NoOpRolloutProcessor"]
