"""A model with tools, until it answers without calling one."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from eval_protocol import environments, sandboxes
from eval_protocol.environments import Environment, FunctionTools, Notices, ToolEnvironment
from eval_protocol.models import EvaluationRow
from eval_protocol.rollouts._description import ProcessorDescription, prompt_of, with_sandbox, with_settings
from eval_protocol.rollouts._episode import EpisodeProcessor
from eval_protocol.rollouts._final_state import FinalState, checked_final_state
from eval_protocol.rollouts._processor import RolloutProcessorConfig
from eval_protocol.rollouts._user import SimulatedUser, WithUser, checked_user

_TOOL_TIMEOUT = 120.0
_Functions = Sequence[Callable[..., Any]]


class AgentRolloutProcessor(EpisodeProcessor):
    """Offers `tools`, which are typed functions, and the tools of the MCP servers in the eval's `mcp_config_path`.

    For tools that keep state, pass a function from the row to a list of them: it is called once an episode.
    The calls of one reply run at the same time. `images=True` shows the model the pictures that tools return.
    `final_state(row, tools)` is called when the episode ends, and what it returns is `row.get_final_state()`.
    A `sandbox` adds `bash` and tools for files, which work in a fresh one. `final_state` then gets that instead.
    A `user` answers each reply that calls no tool.
    """

    # For subclasses in existing eval files, which had no constructor to call.
    _functions = FunctionTools(())
    _images = False
    _user: SimulatedUser | None = None
    _sandbox: "sandboxes.SandboxSource | None" = None
    _timeout: float | None = _TOOL_TIMEOUT
    _notices = Notices()

    def __init__(
        self,
        tools: _Functions | Callable[[EvaluationRow], _Functions] = (),
        *,
        images: bool = False,
        max_episode_tokens: int | None = None,
        max_episode_seconds: float | None = None,
        tool_timeout_s: float | None = _TOOL_TIMEOUT,
        final_state: FinalState | None = None,
        user: SimulatedUser | None = None,
        sandbox: "sandboxes.SandboxSource | None" = None,
    ) -> None:
        self._sandbox = None if sandbox is None else sandboxes.checked_source(sandbox)
        self._user = checked_user(user)
        self._final_state = checked_final_state(final_state)
        self._functions = FunctionTools(tools)
        self._images = images
        self._timeout = tool_timeout_s
        self._limit_episodes(max_episode_tokens, max_episode_seconds)
        self._notices = Notices()

    def describe_rollouts(self) -> ProcessorDescription:
        description = with_settings(
            super().describe_rollouts(), tools=self._functions.given, images=self._images, user=self._user
        )
        reads_row = callable(self._functions.given) or self._user is not None
        return with_sandbox(replace(description, task=prompt_of, _reads_row=reads_row), self._sandbox)

    def create_environment(self, row: EvaluationRow, config: RolloutProcessorConfig) -> Environment:
        kind = ToolEnvironment if self._sandbox is None else partial(environments.SandboxEnvironment, self._sandbox)
        tools = kind(self._functions, config.mcp_config_path, self._notices, self._timeout, images=self._images)
        return WithUser(tools, self._user, config) if self._user else tools

    def cleanup(self) -> None:
        self._notices = Notices()
