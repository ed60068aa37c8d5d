from eval_protocol.rollouts import PydanticAgentRolloutProcessor

__all__ = ["PydanticAgentRolloutProcessor"]
