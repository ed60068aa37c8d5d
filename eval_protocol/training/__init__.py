"""An eval as the task and the reward of TRL's trainers. TRL and torch are imported only when a function is called."""

from eval_protocol.training._setup import TrainingSetup, prepare_training

__all__ = ["TrainingSetup", "prepare_training"]
