"""An agent's environment with a sandbox, and the tools that work in it."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Annotated, Any

from pydantic import Field, ValidationError

from eval_protocol.environments._environment import Step
from eval_protocol.environments._session import describe_faults
from eval_protocol.environments._tools._functions import _Function
from eval_protocol.environments._tools._tool_calls import Tool, ToolOutput
from eval_protocol.environments._tools._toolbox import ToolEnvironment
from eval_protocol.environments._workers import call_once
from eval_protocol.models import EvaluationRow, Message, TerminationReason
from eval_protocol.sandboxes import Sandbox, SandboxSource


async def bash(command: str, *, world: Sandbox, timeout: float | None) -> str:
    """Run a shell command. Each starts anew in the working folder; files and jobs in the background stay."""
    done = await world.exec(command, timeout=timeout)
    ending = f"[Exit status {done.returncode}]" if done.returncode and not done.timed_out else ""
    parts = (part.removesuffix("\n") for part in (done.stdout, done.stderr, ending) if part)
    return "\n".join(parts) or "[No output]"


async def read_file(
    path: str, start_line: Annotated[int, Field(ge=1)] = 1, *, world: Sandbox, timeout: float | None
) -> str:
    """Read a text file. A long one comes in parts."""
    rest = (await world.read(path)).split("\n", start_line - 1)
    if len(rest) < start_line:
        raise OSError(f"{path} ends before line {start_line}")
    text, limit = rest[-1], world.output_kb * 1024
    if len(text) <= limit:
        return text or "[Empty]"
    whole, newline, part = text[:limit].rpartition("\n")
    following = start_line + whole.count("\n") + 1
    return f"{whole if newline else part + ' [The line goes on]'}\n[More follows from start_line={following}]"


async def write_file(path: str, content: str, *, world: Sandbox, timeout: float | None) -> str:
    """Make or replace a file."""
    await world.write(path, content)
    return f"Wrote {path}"


async def edit_file(
    path: str, old: Annotated[str, Field(min_length=1)], new: str, *, world: Sandbox, timeout: float | None
) -> str:
    """Replace the text `old`, which must occur exactly once in the file, with `new`."""
    content = await world.read_bytes(path)
    if (count := content.count(old.encode())) != 1:
        raise OSError(f"The text occurs {count} times in {path}, and must occur once")
    await world.write(path, content.replace(old.encode(), new.encode()))
    return f"Edited {path}"


@cache
def _functions() -> dict[str, _Function]:
    tools: list[Callable[..., Any]] = [bash, read_file, write_file, edit_file]
    return {tool.__name__: _Function(partial(tool, world=None, timeout=None)) for tool in tools}


class SandboxEnvironment(ToolEnvironment):
    def __init__(self, source: SandboxSource, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._source = source
        # A reply often writes a file and then runs it.
        self._in_turn = asyncio.Lock()

    async def _own_tools(self, row: EvaluationRow) -> list[Tool]:
        self._world = await self._closing.enter_async_context(await self._source.for_row(row))
        return [Tool(function.spec, partial(self._use, function)) for function in _functions().values()]

    def _timeout_of(self, tool: str) -> float | None:
        """The sandbox has its own, and a command that reaches it is a result."""
        return None if tool in _functions() else self._timeout

    @property
    def _time_left(self) -> float:
        return (self._world.total_timeout or float("inf")) - self._world._seconds_used

    async def _use(self, function: _Function, arguments: dict[str, Any]) -> ToolOutput:
        try:
            call: Callable[..., Any] = function.bind(arguments)
        except ValidationError as error:
            return ToolOutput.error(f"Wrong arguments. {describe_faults(error.errors())}")
        async with self._in_turn:
            if self._time_left <= 0:
                return ToolOutput("[Not run, as the time is up]")
            try:
                timeout = min(self._world.timeout or self._time_left, self._time_left)
                return ToolOutput(await call(world=self._world, timeout=timeout))
            except OSError as error:
                return ToolOutput.error(error)

    async def step(self, message: Message) -> Step:
        step = await super().step(message)
        return step if self._time_left > 0 else replace(step, done=True, reason=TerminationReason.TIME_LIMIT)

    async def _look_at_world(self, look: Callable[[Any], Any]) -> Any:
        return await call_once(look, self._world)
