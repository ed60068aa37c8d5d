"""An import path that existing eval files use."""

from eval_protocol.models import TerminationReason

__all__ = ["TerminationReason"]
