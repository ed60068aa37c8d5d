"""Agents that run their own loop."""

from eval_protocol.rollouts._external._langgraph import LangGraphRolloutProcessor
from eval_protocol.rollouts._external._processor import ExternalAgentProcessor
from eval_protocol.rollouts._external._pydantic_ai import PydanticAgentRolloutProcessor

__all__ = ["ExternalAgentProcessor", "LangGraphRolloutProcessor", "PydanticAgentRolloutProcessor"]
