from eval_protocol.rollouts import LangGraphRolloutProcessor

__all__ = ["LangGraphRolloutProcessor"]
