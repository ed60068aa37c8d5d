"""An agent's environment: its tool calls are answered, and a reply with none ends the episode."""

import asyncio
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack
from functools import partial
from typing import Any

from eval_protocol.actions import ActionError
from eval_protocol.environments._environment import Environment, Opening, Step
from eval_protocol.environments._notices import Notices
from eval_protocol.environments._tools._functions import FunctionTools
from eval_protocol.environments._tools._mcp import connect_servers
from eval_protocol.environments._tools._tool_calls import Tool, ToolOutput, answer, read_arguments, tool_names
from eval_protocol.environments._workers import call_once, deadline
from eval_protocol.exceptions import ConfigurationError, FailedPreconditionError
from eval_protocol.models import EvaluationRow, Message, ToolCall


class ToolEnvironment(Environment):
    def __init__(
        self, functions: FunctionTools, mcp_config_path: str, notices: Notices, timeout: float | None, *, images: bool
    ) -> None:
        self._functions = functions
        self._mcp_config_path = mcp_config_path
        self._notices = notices
        self._timeout = timeout
        self._images = images
        self._tools: dict[str, Tool] = {}
        self._closing = AsyncExitStack()

    async def reset(self, row: EvaluationRow) -> Opening:
        if not row.messages:
            raise ValueError("The row has no messages to send. Give it a user message with the agent's task.")
        async with deadline(self._timeout, "Making the row's tools", "tool_timeout_s"):
            tools = await self._functions.for_row(row, self._notices)
        tools += await self._own_tools(row)
        if self._mcp_config_path:
            tools += await connect_servers(self._mcp_config_path, self._closing, self._timeout)
        specs = [tool.spec for tool in tools]
        names = tool_names(specs)
        if twice := ", ".join(name for name, count in Counter(names).items() if count > 1):
            raise ConfigurationError(f"More than one tool is called {twice}. Rename one, or leave it out.")
        known = dict(zip(names, tools, strict=True))
        offered = names if row.tools is None else tool_names(row.tools)
        if missing := ", ".join(str(name) for name in offered if name not in known):
            raise ConfigurationError(
                f"The row offers {missing}, which no function or MCP server provides. Pass tools=[...] or "
                "mcp_config_path. To score a call without running it, use SingleTurnRolloutProcessor."
            )
        self._known, self._tools = known, {name: known[name] for name in offered}
        return Opening(tools=specs)

    async def _own_tools(self, row: EvaluationRow) -> list[Tool]:
        return []

    def _timeout_of(self, tool: str) -> float | None:
        return self._timeout

    async def step(self, message: Message) -> Step:
        if not (calls := message.tool_calls):
            return Step(done=True)
        running = [asyncio.create_task(self._run(call)) for call in calls]
        try:
            outputs = await asyncio.gather(*running)
        finally:
            for task in running:
                task.cancel()
        errors = sum(output.is_error for output in outputs)
        return Step(
            messages=answer(calls, outputs, images=self._images), info={"tool_errors": errors} if errors else None
        )

    async def _run(self, call: ToolCall) -> ToolOutput:
        try:
            arguments = read_arguments(call, self._tools)
        except ActionError as mistake:
            return ToolOutput.error(mistake)
        async with deadline(self._timeout_of(call.function.name), f"The tool {call.function.name}", "tool_timeout_s"):
            return await self._tools[call.function.name].run(arguments)

    async def _look_at_world(self, look: Callable[[Any], Any]) -> Any:
        async with deadline(self._timeout, "It", "tool_timeout_s"):
            return await call_once(look, _Tools(self._known))

    async def aclose(self) -> None:
        await self._closing.aclose()


class _Tools(list[Callable[..., Any]]):
    """An episode's tools, by place or by name. A function is the user's own object, and an MCP tool is awaited."""

    def __init__(self, tools: Mapping[str, Tool]) -> None:
        self._named = {name: tool.function or partial(_text_from, tool) for name, tool in tools.items()}
        super().__init__(self._named.values())

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str) and key not in self._named:
            raise LookupError(f"There is no tool {key!r}. The tools are: {', '.join(self._named) or 'none'}")
        return self._named[key] if isinstance(key, str) else super().__getitem__(key)


async def _text_from(tool: Tool, /, **arguments: Any) -> str:
    output = await tool.run(arguments)
    if output.is_error:
        raise FailedPreconditionError(output.text)
    return output.text
