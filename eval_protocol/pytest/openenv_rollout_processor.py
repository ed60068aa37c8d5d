from eval_protocol.rollouts import OpenEnvRolloutProcessor

__all__ = ["OpenEnvRolloutProcessor"]
