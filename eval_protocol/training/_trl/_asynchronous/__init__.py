"""An eval as the rollout loop of TRL's AsyncGRPOTrainer, which plays it in a process of its own."""

from eval_protocol.training._trl._asynchronous._setup import async_rollout_loop

__all__ = ["async_rollout_loop"]
