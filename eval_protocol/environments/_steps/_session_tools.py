"""An environment whose actions are tool calls appears to the model as tools."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from eval_protocol.environments._environment import Step
from eval_protocol.environments._observations import plain
from eval_protocol.environments._prompts import ObservationWriter
from eval_protocol.environments._session import Result, Session
from eval_protocol.environments._steps._mistakes import Mistakes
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


@dataclass(frozen=True)
class _Played:
    """One call. It has an `action` if that reached the environment, and a `result` if it was taken."""

    output: ToolOutput
    reward: float | None = None
    action: dict[str, Any] | None = None
    result: Result | None = None
    raised: str | None = None
    ends: TerminationReason | None = None

    @property
    def done(self) -> bool:
        return self.result.done if self.result else self.ends is not None


class SessionTools:
    def __init__(self, session: Session, mistakes: Mistakes, *, images: bool) -> None:
        self._mistakes = mistakes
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
        played: list[_Played] = []
        for call in message.tool_calls:
            # Some environments pay their reward again for a step after the end.
            over = any(earlier.done for earlier in played)
            played.append(_Played(ToolOutput("Not run: the episode is over.")) if over else await self._run(call))
        rewards = [call.reward for call in played if call.reward is not None]
        last = next((call.result for call in reversed(played) if call.result), Result(None))
        ends = next(filter(None, (call.ends for call in played)), None)
        info = {
            "tool_errors": sum(call.output.is_error for call in played),
            "env_error": next(filter(None, (call.raised for call in played)), None),
            "call_rewards": [call.reward for call in played] if rewards and len(played) > 1 else None,
        }
        return Step(
            messages=answer(message.tool_calls, [call.output for call in played], images=self._images),
            done=last.done or ends is not None,
            reason=ends or last.reason,
            reward=sum(rewards) if rewards else None,
            action=[call.action for call in played if call.action],
            observation=plain(last.observation),
            info={name: value for name, value in info.items() if value} or None,
        )

    async def _run(self, call: ToolCall) -> _Played:
        action = None
        try:
            action = call_action(call.function.name, read_arguments(call, self._offered))
            result = await self._session.step(action)
        except Exception as error:  # noqa: BLE001  (raised again unless it is the model's)
            mistake = self._mistakes.judge(error)
            if not mistake.raised:
                return _Played(ToolOutput.error(mistake.text), mistake.reward)
            return _Played(ToolOutput.error(mistake.text), mistake.reward, action, None, mistake.text, mistake.ends)
        self._mistakes.taken(result)
        output = read_output(plain(result.observation))
        unpriced = output.is_error and result.reward is None
        return _Played(output, self._mistakes.rejected() if unpriced else result.reward, action, result)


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
