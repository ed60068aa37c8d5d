from eval_protocol.rollouts._openenv import OpenEnvRolloutProcessor

__all__ = ["OpenEnvRolloutProcessor"]
