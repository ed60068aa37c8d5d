from eval_protocol.rollouts._agent import AgentRolloutProcessor

__all__ = ["AgentRolloutProcessor"]
