"""Models behind one interface."""

from eval_protocol.policies._policy import Policy, Turn
from eval_protocol.policies._resolve import create_policy

__all__ = ["Policy", "Turn", "create_policy"]
