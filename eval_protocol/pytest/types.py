"""An import path that existing eval files use."""

from eval_protocol.rollouts import RolloutProcessorConfig

__all__ = ["RolloutProcessorConfig"]
