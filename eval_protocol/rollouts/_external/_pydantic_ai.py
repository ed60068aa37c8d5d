"""For eval files that hand over a PydanticAI agent with a model of its own."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from eval_protocol._optional import require
from eval_protocol.exceptions import ConfigurationError
from eval_protocol.models import EvaluationRow, FunctionCall, Message, ToolCall, Usage, is_text
from eval_protocol.rollouts._description import ProcessorDescription, with_settings
from eval_protocol.rollouts._external._agents import answer_text
from eval_protocol.rollouts._processor import RolloutProcessor, RolloutProcessorConfig


class PydanticAgentRolloutProcessor(RolloutProcessor):
    """Runs `agent_factory(config)` on the row. For cost, the cache and training, use ExternalAgentProcessor."""

    def __init__(self, agent_factory: Callable[[RolloutProcessorConfig], Any], usage_limits: Any = None) -> None:
        self.agent_factory = agent_factory
        self.usage_limits = usage_limits

    def describe_rollouts(self) -> ProcessorDescription:
        settings = {"agent_factory": self.agent_factory, "usage_limits": self.usage_limits}
        return replace(with_settings(super().describe_rollouts(), **settings), uses_policy_factory=False)

    async def rollout(self, row: EvaluationRow, config: RolloutProcessorConfig) -> EvaluationRow:
        parts, wrapper = (_module(name) for name in ("messages", "models.wrapper"))
        agent = self.agent_factory(config)

        class NotingTools(wrapper.WrapperModel):  # type: ignore[misc,name-defined]
            async def request(self, messages: Any, settings: Any, parameters: Any) -> Any:
                row.tools = [_tool(tool) for tool in (*parameters.function_tools, *parameters.output_tools)] or None
                return await super().request(messages, settings, parameters)

        if not row.messages or row.messages[-1].role != "user":
            raise ValueError("The row must end with a user message, which is the agent's task.")
        *history, last = row.messages
        result = await agent.run(
            _text(last),
            message_history=list(_history(history, parts)),
            model=NotingTools(agent.model),
            usage_limits=self.usage_limits,
        )
        row.messages = [message for sent in result.all_messages() for message in _messages(sent)]
        if (answer := answer_text(result.output)) is not None and answer != row.get_answer():
            row.messages.append(Message(role="assistant", content=answer, weight=0))
        used = result.usage if hasattr(result.usage, "input_tokens") else result.usage()  # It used to be a method.
        row.execution_metadata.usage = Usage(
            prompt_tokens=used.input_tokens, completion_tokens=used.output_tokens, total_tokens=used.total_tokens
        )
        return row


def _module(name: str) -> Any:
    return require(f"pydantic_ai.{name}", purpose="PydanticAgentRolloutProcessor", install="pydantic-ai")


def _tool(tool: Any) -> dict[str, Any]:
    function = {"name": tool.name, "description": tool.description or "", "parameters": tool.parameters_json_schema}
    return {"type": "function", "function": function}


def _text(message: Message) -> str:
    if isinstance(message.content, list) and not all(map(is_text, message.content)):
        raise ConfigurationError("PydanticAgentRolloutProcessor passes on only text. Use ExternalAgentProcessor.")
    return message.text


def _history(messages: Sequence[Message], parts: Any) -> Iterator[Any]:
    names: dict[str | None, str] = {}
    for message in messages:
        text, calls = _text(message), message.tool_calls or ()
        names |= {call.id: call.function.name for call in calls}
        if message.role == "assistant":
            made = [parts.ToolCallPart(call.function.name, call.function.arguments, call.id) for call in calls]
            yield parts.ModelResponse([parts.TextPart(text), *made] if text else made)
        elif message.role == "tool":
            name = names.get(message.tool_call_id, message.name or "")
            yield parts.ModelRequest([parts.ToolReturnPart(name, text, message.tool_call_id)])
        else:
            yield parts.ModelRequest(
                [(parts.UserPromptPart if message.role == "user" else parts.SystemPromptPart)(text)]
            )


def _messages(sent: Any) -> Iterator[Message]:
    def of_kind(kind: str) -> list[Any]:
        return [part for part in sent.parts if part.part_kind == kind]

    if sent.kind == "response":
        calls = [
            ToolCall(id=part.tool_call_id, function=FunctionCall(name=part.tool_name, arguments=part.args or "{}"))
            for part in of_kind("tool-call")
        ]
        text, thought = ("".join(part.content for part in of_kind(kind)) for kind in ("text", "thinking"))
        yield Message(role="assistant", content=text, reasoning_content=thought or None, tool_calls=calls or None)
        return
    for part in sent.parts:
        if part.part_kind in ("tool-return", "retry-prompt"):
            text = part.model_response() if part.part_kind == "retry-prompt" else part.model_response_str()
            call_id = part.tool_call_id if part.tool_name else None
            yield Message(role="tool" if call_id else "user", content=text, tool_call_id=call_id)
        elif part.part_kind in ("system-prompt", "user-prompt"):
            text = part.content if isinstance(part.content, str) else json.dumps(part.content, default=repr)
            yield Message(role=part.part_kind.removesuffix("-prompt"), content=text)
