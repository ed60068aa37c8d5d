"""Action formats: one definition gives the prompt text, the constraint and the parser."""

from eval_protocol.actions._constraint import Constraint

__all__ = ["Constraint"]
