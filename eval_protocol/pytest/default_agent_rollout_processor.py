from eval_protocol.rollouts import AgentRolloutProcessor

__all__ = ["AgentRolloutProcessor"]
