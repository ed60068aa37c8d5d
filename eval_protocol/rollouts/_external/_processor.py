"""An agent that runs its own loop, with the eval's model behind the address that it is given."""

import inspect
import time
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

from eval_protocol._endpoint import Door, Endpoint, Listener, close_idle_servers, open_door
from eval_protocol._hosts import is_loopback
from eval_protocol._secrets import redact, scrub
from eval_protocol.environments import Opening, Program
from eval_protocol.exceptions import ConfigurationError
from eval_protocol.models import EvaluationRow
from eval_protocol.rollouts._description import ProcessorDescription, with_sandbox, with_settings
from eval_protocol.rollouts._external._agents import (
    Agent,
    Command,
    Function,
    Service,
    Stage,
    Words,
    host_of,
    words_of,
)
from eval_protocol.rollouts._external._episode import Episode
from eval_protocol.rollouts._external._in_sandbox import InSandbox
from eval_protocol.rollouts._external._place import Output, Place, ThisMachine
from eval_protocol.rollouts._external._user_code import UserCode
from eval_protocol.rollouts._final_state import FinalState, checked_final_state, keep_final_state
from eval_protocol.rollouts._processor import RolloutProcessor, RolloutProcessorConfig
from eval_protocol.rollouts._recorder import EpisodeRecorder
from eval_protocol.rollouts._user import SimulatedUser, UserSide, checked_user
from eval_protocol.sandboxes import SandboxSource, checked_source


class ExternalAgentProcessor(RolloutProcessor):
    """Runs your agent as it is. Its requests go to the eval's model, and onto the row. Give one of:

    - `function(row, endpoint)`, sync or async, which may return the final answer.
    - `command`, a list of words or a function like that which gives one. It gets the prompt on stdin, and
      `endpoint.env` and `env` as variables. What it prints is its answer.
    - `url`, to which the task is posted with `headers`. For a service on another machine, the endpoint must `listen`
      at a "host:port" that it can reach, and `public_url` says how, where that differs.

    `world(row)` makes an episode's own state, which is `endpoint.world` and goes to `final_state(row, world)`.
    A command may run in a `sandbox` instead, which is then its world.
    With a `user`, the agent is run once for each of the user's messages.
    """

    def __init__(
        self,
        function: Callable[[EvaluationRow, Endpoint], Any] | None = None,
        *,
        command: Words | Callable[[EvaluationRow, Endpoint], Words] | None = None,
        url: str | None = None,
        env: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
        user: SimulatedUser | None = None,
        world: Callable[[EvaluationRow], Any] | None = None,
        sandbox: SandboxSource | None = None,
        final_state: FinalState | None = None,
        max_episode_tokens: int | None = None,
        max_episode_seconds: float | None = None,
        idle_timeout_s: float | None = 600.0,
        listen: str | None = None,
        public_url: str | None = None,
    ) -> None:
        self._agent = _agent_of(function, command, url, env, headers)
        self._listener = _listener_of(listen, public_url, url)
        self._user = checked_user(user)
        self._world = world
        self._sandbox = checked_source(sandbox)
        if sandbox is not None and (command is None or world is not None):
            raise ConfigurationError("sandbox= is for command=, and takes the place of world=.")
        self._final_state = checked_final_state(final_state)
        if world is not None and not _takes(world, 1):
            raise ConfigurationError("world must be a function of the row, so that each episode gets its own.")
        self.max_episode_tokens = max_episode_tokens
        self.max_episode_seconds = max_episode_seconds
        self.idle_timeout_s = idle_timeout_s
        for name in ("max_episode_tokens", "max_episode_seconds", "idle_timeout_s"):
            if (limit := getattr(self, name)) is not None and not limit > 0:
                raise ConfigurationError(f"{name} is {limit!r}. Give a positive number, or None for no limit.")

    def describe_rollouts(self) -> ProcessorDescription:
        description = with_settings(
            super().describe_rollouts(),
            **_settings_of(self._agent),
            user=self._user,
            world=self._world,
            final_state=self._final_state,
            max_episode_tokens=self.max_episode_tokens,
            max_episode_seconds=self.max_episode_seconds,
        )
        description = with_sandbox(description, self._sandbox)
        own_coroutines = not self._plays_as(ExternalAgentProcessor)
        return replace(
            description, runs_user_coroutines=own_coroutines, uses_policy_factory=True, drops_answers=not self._user
        )

    async def rollout(self, row: EvaluationRow, config: RolloutProcessorConfig) -> EvaluationRow:
        started = time.perf_counter()
        params = dict(config.completion_params)
        if not row.input_metadata.completion_params:
            row.input_metadata.completion_params = redact(params)
        recorder = EpisodeRecorder(row)
        while not self._user and row.messages and row.messages[-1].role == "assistant":
            row.messages.pop()
        recorder.open(Opening(), params.pop("system_prompt", None))
        user = UserSide(self._user, row, config) if self._user else None
        if user:
            await user.open(row)
        async with AsyncExitStack() as closing:
            code = UserCode(self._agent.function if isinstance(self._agent, Function) else None)
            closing.callback(code.close)
            made = await code.call(self._world, row) if self._world else {}
            world = await closing.enter_async_context(code.entered(made))
            episode = Episode(row, params, config, self.max_episode_tokens)
            # Frameworks read a slash as naming a provider of their own.
            name = str(params.get("model") or "model").rpartition("/")[2]
            door = await closing.enter_async_context(open_door(episode.session, name, self._listener))
            stage = Stage(await self._open_place(row, door, world, closing), code, Output())
            seconds = self.max_episode_seconds
            if isinstance(stage.place, InSandbox):
                seconds = stage.place.seconds(seconds)
            reason = await episode.play(self._agent, stage, user, seconds=seconds, idle_seconds=self.idle_timeout_s)
            if self._final_state:
                await keep_final_state(row, code.call(self._final_state, row, stage.place.endpoint.world))
            recorder.finish(reason)
        execution = row.execution_metadata
        execution.duration_seconds = execution.rollout_duration_seconds = time.perf_counter() - started
        return row

    async def _open_place(self, row: EvaluationRow, door: Door, world: Any, closing: AsyncExitStack) -> Place:
        if self._sandbox is not None:
            return await InSandbox.open(self._sandbox, row, door, closing)
        return ThisMachine(replace(door.endpoint(), world=world))

    async def acleanup(self) -> None:
        await close_idle_servers()


def _agent_of(
    function: Any, command: Any, url: str | None, env: Mapping[str, str] | None, headers: Mapping[str, str] | None
) -> Agent:
    if sum(given is not None for given in (function, command, url)) != 1:
        raise ConfigurationError("ExternalAgentProcessor takes exactly one of a function, command= and url=.")
    if (env is not None and command is None) or (headers is not None and url is None):
        raise ConfigurationError("env= is for command=, and headers= is for url=.")
    if url is not None:
        redact({"headers": headers or {}})  # So that their values are kept out of errors.
        return Service(url, dict(headers or {}))
    given = command if function is None else function
    if (function is not None or callable(command)) and not _takes(given, 2):
        raise ConfigurationError(
            f"The agent is {scrub(repr(given)):.80}, which is not a function of (row, endpoint). A command goes in "
            "command=[...], and an address in url=."
        )
    if function is not None:
        return Function(function)
    variables = {name: str(value) for name, value in (env or {}).items()}
    redact(variables)  # This remembers their keys, so that they are hidden in the agent's output.
    return Command(command if callable(command) else words_of(command), variables)


def _takes(function: Any, arguments: int) -> bool:
    try:
        inspect.signature(function).bind(*range(arguments))
    except TypeError:
        return False
    except ValueError:  # Some built-in functions do not say.
        pass
    return True


def _settings_of(agent: Agent) -> dict[str, Any]:
    if isinstance(agent, Service):
        return {"url": agent.url, "headers": agent.headers, "service": Program()}
    if not isinstance(agent, Command):
        return {"function": agent.function} if isinstance(agent, Function) else {}
    if callable(agent.words):
        return {"command": agent.words, "env": agent.env, "program": Program()}
    return {"command": Program(words_of(agent.words)), "env": agent.env}


def _listener_of(listen: str | None, public_url: str | None, url: str | None) -> Listener:
    if public_url is not None:
        host_of(public_url, "public_url")
    if url is not None and not is_loopback(host_of(url, "url")) and listen is None and public_url is None:
        raise ConfigurationError(
            f"The agent at {scrub(url)} is on another machine, and its endpoint listens only on this one. Pass "
            'listen="ADDRESS", with an address of this machine that it can reach, or the public_url= of a tunnel.'
        )
    if listen is None:
        return Listener(public_url=public_url)
    try:
        parts = urlsplit(f"//{listen}")
        host, port = parts.hostname, parts.port or 0
    except ValueError:
        host, port = None, 0
    if not host or parts.path:
        raise ConfigurationError(f'listen is {listen!r}. Give a host, or a host and a port, such as "10.0.0.5:8100".')
    if public_url is None and host in ("0.0.0.0", "::"):
        raise ConfigurationError(f"listen={listen!r} is no address to give an agent. Pass public_url= too.")
    if public_url is not None and not port:
        raise ConfigurationError(f'public_url must lead to a known port. Pass listen="{listen}:PORT".')
    return Listener(host, port, public_url)
