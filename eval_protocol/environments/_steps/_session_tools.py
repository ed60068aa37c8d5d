"""An environment whose actions are tool calls appears to the model as tools."""

from collections.abc import Mapping
from typing import Any

from eval_protocol.actions import ActionError
from eval_protocol.environments._environment import Step
from eval_protocol.environments._observations import plain
from eval_protocol.environments._prompts import ObservationWriter
from eval_protocol.environments._session import RefusedActionError, Result, Session
from eval_protocol.environments._tools import ToolOutput, answer, read_arguments, spec_from_mcp, tool_names
from eval_protocol.exceptions import DeadlineExceededError, UnavailableError
from eval_protocol.models import EvaluationRow, Message, TerminationReason, ToolCall

_FAILURES = {"timeout": DeadlineExceededError, "transport_error": UnavailableError}


def is_tool_style(action_schema: dict[str, Any] | None) -> bool:
    """A server may also declare OpenEnv's bare base action, and take tool calls through that."""
    fields = (action_schema or {}).get("properties", {})
    return set(fields) == {"metadata"} or ("tool_name" in fields and "call_tool" in str(fields.get("type")))


def call_action(name: str, arguments: Mapping[str, Any]) -> dict[str, Any]:
    return {"type": "call_tool", "tool_name": name, "arguments": dict(arguments)}


class SessionTools:
    def __init__(self, session: Session, *, images: bool) -> None:
        self._session = session
        self._images = images
        self._offered: list[str] = []
        self._acted = False

    async def offer(self, row: EvaluationRow) -> list[dict[str, Any]]:
        listing = plain((await self._session.list_tools()).observation)
        if not isinstance(listing, dict) or not listing.get("tools"):
            raise UnavailableError(f"The environment takes tool calls, but lists no tools: {listing!r:.300}")
        specs = [spec_from_mcp(tool) for tool in listing["tools"]]
        self._offered = tool_names(specs if row.tools is None else row.tools)
        return specs

    async def step(self, message: Message) -> Step:
        """The calls run in order, since they share one environment. A reply with none is the final answer."""
        if not message.tool_calls:
            # An episode with no step at all would look as if it had no environment, and go unscored.
            return Step(done=True, reason=TerminationReason.STOP, action=None if self._acted else [])
        self._acted = True
        played: list[tuple[dict[str, Any], Result]] = []
        outputs = [await self._run(call, played) for call in message.tool_calls]
        rewards = [result.reward for _, result in played if result.reward is not None]
        last = played[-1][1] if played else Result(None)
        errors = sum(output.is_error for output in outputs)
        return Step(
            messages=answer(message.tool_calls, outputs, images=self._images),
            done=last.done,
            reason=last.reason,
            reward=sum(rewards) if rewards else None,
            action=[action for action, _ in played],
            observation=plain(last.observation),
            info={"tool_errors": errors} if errors else None,
        )

    async def _run(self, call: ToolCall, played: list[tuple[dict[str, Any], Result]]) -> ToolOutput:
        # Some environments pay their reward again for a step after the end.
        if played and played[-1][1].done:
            return ToolOutput("Not run: the episode is over.")
        try:
            action = call_action(call.function.name, read_arguments(call, self._offered))
            result = await self._session.step(action)
        except (ActionError, RefusedActionError) as mistake:
            return ToolOutput.error(mistake)
        played.append((action, result))
        return read_output(plain(result.observation))


def read_output(observation: Any) -> ToolOutput:
    match observation:
        case {"error": {"error_type": str(kind), "message": message}} if kind in _FAILURES:
            raise _FAILURES[kind](f"The environment's tool {observation.get('tool_name')} failed: {message}")
        case {"error": {"message": problem}} | {"error": str(problem)} if problem:
            return ToolOutput.error(problem)
        case {"result": {"content": [] | [{"type": _}, *_]} as result}:
            return ToolOutput.from_mcp(result)
        case {"result": {"data": value}} | {"result": value}:
            return ToolOutput.of(value)
    return ToolOutput(*ObservationWriter().write(observation))
