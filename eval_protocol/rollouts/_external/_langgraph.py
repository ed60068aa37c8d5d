"""For eval files that hand over a LangGraph graph with a model of its own."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from eval_protocol._optional import require
from eval_protocol.exceptions import ConfigurationError
from eval_protocol.models import CompletionParams, EvaluationRow, Message, Usage, add_usage
from eval_protocol.rollouts._description import ProcessorDescription, with_settings
from eval_protocol.rollouts._processor import RolloutProcessor, RolloutProcessorConfig


class LangGraphRolloutProcessor(RolloutProcessor):
    """Awaits `graph_factory(config).ainvoke(...)`. For cost, the cache and training, use ExternalAgentProcessor.

    The call's `config` comes from `build_invoke_config(config)`, or else `build_graph_kwargs(completion_params)`.
    """

    def __init__(
        self,
        *,
        graph_factory: Callable[[RolloutProcessorConfig], Any],
        to_input: Callable[[EvaluationRow], Any] | None = None,
        apply_result: Callable[[EvaluationRow, Any], EvaluationRow | None] | None = None,
        build_graph_kwargs: Callable[[CompletionParams], dict[str, Any]] | None = None,
        build_invoke_config: Callable[[RolloutProcessorConfig], dict[str, Any]] | None = None,
        input_key: str = "messages",
        output_key: str = "messages",
    ) -> None:
        self.graph_factory = graph_factory
        self.to_input = to_input
        self.apply_result = apply_result
        self.build_graph_kwargs = build_graph_kwargs
        self.build_invoke_config = build_invoke_config
        self.input_key = input_key
        self.output_key = output_key

    def describe_rollouts(self) -> ProcessorDescription:
        settings = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        return replace(with_settings(super().describe_rollouts(), **settings), uses_policy_factory=False)

    async def rollout(self, row: EvaluationRow, config: RolloutProcessorConfig) -> EvaluationRow:
        options = None
        if self.build_invoke_config:
            options = self.build_invoke_config(config)
        elif self.build_graph_kwargs:
            options = self.build_graph_kwargs(config.completion_params)
        given = self.to_input(row) if self.to_input else self._input(row)
        result = await self.graph_factory(config).ainvoke(given, config=options)
        return (self.apply_result or self._apply)(row, result) or row

    def _input(self, row: EvaluationRow) -> dict[str, Any]:
        sent = [message.dump_mdoel_for_chat_completion_request() for message in row.messages]
        return {self.input_key: _langchain().convert_to_messages(sent)}

    def _apply(self, row: EvaluationRow, result: Any) -> EvaluationRow:
        if not (isinstance(result, Mapping) and isinstance(result.get(self.output_key), list)):
            raise ConfigurationError(
                f"The graph's result has no messages under {self.output_key!r}. Pass output_key or apply_result."
            )
        messages = _langchain().convert_to_messages(result[self.output_key])
        row.messages = [Message.model_validate(one) for one in _langchain().convert_to_openai_messages(messages)]
        if used := [usage for message in messages if (usage := getattr(message, "usage_metadata", None))]:
            each = (
                Usage(
                    prompt_tokens=u["input_tokens"],
                    completion_tokens=u["output_tokens"],
                    total_tokens=u["total_tokens"],
                )
                for u in used
            )
            row.execution_metadata.usage = functools.reduce(add_usage, each, Usage())  # type: ignore[arg-type]
        return row


def _langchain() -> Any:
    return require("langchain_core.messages", purpose="LangGraphRolloutProcessor", install="langgraph")
