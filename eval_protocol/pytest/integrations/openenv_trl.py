"""An import path of the interface."""

from eval_protocol.training import create_openenv_rollout_func

__all__ = ["create_openenv_rollout_func"]
