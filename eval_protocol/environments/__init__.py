"""What a model acts in."""

from eval_protocol.environments._environment import Environment, Opening, Step
from eval_protocol.environments._images import image_part
from eval_protocol.environments._prompts import trim_history

__all__ = ["Environment", "Opening", "Step", "image_part", "trim_history"]
