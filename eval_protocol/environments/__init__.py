"""What a model acts in."""

from eval_protocol.environments._environment import Environment, Opening, Step

__all__ = ["Environment", "Opening", "Step"]
