"""Episodes in any OpenEnv environment."""

import copy
import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from types import MappingProxyType
from typing import Any

from eval_protocol.actions import ActionFormat
from eval_protocol.environments import (
    Connector,
    Dialogue,
    Environment,
    Notices,
    OnEnvError,
    PromptBuilder,
    Source,
    SteppedEnvironment,
    reset_arguments,
)
from eval_protocol.exceptions import ConfigurationError
from eval_protocol.models import CompletionParams, EvaluationRow
from eval_protocol.policies import Policy
from eval_protocol.rollouts._description import ProcessorDescription, prompt_of, with_settings
from eval_protocol.rollouts._episode import EpisodeProcessor
from eval_protocol.rollouts._final_state import FinalState, checked_final_state
from eval_protocol.rollouts._own_policy import own_policy
from eval_protocol.rollouts._processor import RolloutProcessor, RolloutProcessorConfig
from eval_protocol.tokens import row_to_samples

_SOURCES = ("env_factory", "env_base_url", "env_app", "env_command", "hub_repo_id", "docker_image")
# A subclass that lists its settings may lack these.
_OPTIONAL = ("final_state", "invalid_action_reward", "on_env_error")


class OpenEnvRolloutProcessor(EpisodeProcessor):
    """Plays one episode a row. A source is all it needs: `OpenEnvRolloutProcessor(env_base_url="http://...")`.

    The sources are `env_factory`, `env_base_url`, `env_app`, `env_command`, `hub_repo_id` and `docker_image`, and the
    first one given counts. A server that we start is stopped when the experiment ends.

    `prompt_builder(observation, step, history)` and `action_parser(text)` replace the defaults, which follow the
    environment's schema. With an `action_format`, the parser gets what the format read, and `constrain=True` has the
    decoder enforce it. `images=True` shows screenshots to the model.

    `invalid_action_reward` is what an action earns that cannot be read or taken. `on_env_error` is what follows when
    the environment raises on one: "feedback" to the model (the default for a server), "end" or "retry".

    `num_generations` and the last five settings are accepted for existing eval files, and do nothing.
    """

    default_completion_params = MappingProxyType({"temperature": 0.0, "max_tokens": 100})

    def __init__(
        self,
        env_factory: Callable[[], Any] | None = None,
        prompt_builder: PromptBuilder | None = None,
        action_parser: Callable[[Any], Any] | None = None,
        *,
        env_base_url: str | None = None,
        env_app: Any = None,
        env_command: str | Sequence[str | os.PathLike[str]] | None = None,
        hub_repo_id: str | None = None,
        docker_image: str | None = None,
        env_client_cls: type | None = None,
        action_format: ActionFormat | None = None,
        constrain: bool = False,
        images: bool = False,
        invalid_action_reward: float | None = None,
        on_env_error: OnEnvError | None = None,
        max_episode_tokens: int | None = None,
        max_episode_seconds: float | None = None,
        final_state: FinalState | None = None,
        request_timeout_s: float | None = 15.0,
        startup_timeout_s: float = 300.0,
        default_headers: Mapping[str, str] | None = None,
        env_vars: Mapping[str, str] | None = None,
        tasks: Sequence[str] | None = None,
        task_var: str | None = None,
        miniwob_url: str | None = None,
        provider: Any = None,
        docker_port: int | None = None,
        policy_factory: Callable[..., Any] | None = None,
        num_generations: int | None = None,
        benchmark: str = "miniwob",
        headless: bool = True,
        viewport_width: int = 1280,
        viewport_height: int = 720,
        timeout_ms: int = 10000,
    ) -> None:
        self._source = Source(
            env_factory=env_factory,
            env_client_cls=env_client_cls,
            env_base_url=env_base_url,
            env_app=env_app,
            env_command=env_command,
            hub_repo_id=hub_repo_id,
            docker_image=docker_image,
            provider=provider,
            docker_port=docker_port,
            env_vars=_variables(env_vars, miniwob_url),
            tasks=tasks or (),
            task_var=task_var,
            default_headers=default_headers,
            request_timeout_s=request_timeout_s,
            startup_timeout_s=startup_timeout_s,
        )
        self._source.report_unused(env_vars=env_vars, miniwob_url=miniwob_url)
        self._dialogue = Dialogue(
            prompt_builder=prompt_builder,
            action_parser=action_parser,
            action_format=action_format,
            constrain=constrain,
            images=images,
            invalid_action_reward=invalid_action_reward,
            on_env_error=on_env_error,
        )
        self.policy_factory = policy_factory
        self._final_state = checked_final_state(final_state)
        self._limit_episodes(max_episode_tokens, max_episode_seconds)
        # Made by the first episode, so that rescoring starts no server, and each Ray worker has its own.
        self._running: tuple[Connector, Notices] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_running": None}

    def describe_rollouts(self) -> ProcessorDescription:
        settings = self._source.settings() | vars(self._dialogue) | {"policy_factory": self.policy_factory}
        return replace(
            with_settings(super().describe_rollouts(), **settings),
            task=lambda row: [prompt_of(row), reset_arguments(row), self._source.task(row)],
            runs_user_coroutines=self._final_state is not None or not self._plays_as(OpenEnvRolloutProcessor),
            uses_policy_factory=self.policy_factory is None,
        )

    def create_environment(self, row: EvaluationRow, config: RolloutProcessorConfig) -> Environment:
        connector, notices = self._running = self._running or (Connector(self._source), Notices())
        return SteppedEnvironment(connector.open, self._dialogue, notices)

    def create_policy(self, row: EvaluationRow, params: CompletionParams, config: RolloutProcessorConfig) -> Policy:
        if self.policy_factory is None:
            return super().create_policy(row, params, config)
        return own_policy(self.policy_factory, params)

    async def rollout(self, row: EvaluationRow, config: RolloutProcessorConfig) -> EvaluationRow:
        row = await super().rollout(row, config)
        execution = row.execution_metadata
        extra = execution.extra = execution.extra or {}
        if task := self._source.task(row):
            extra["task"] = task
        if execution.tokens:
            # Only where the turns really are one sequence. `row_to_samples` says why they are not.
            with suppress(ValueError):
                (sample,) = row_to_samples(row)
                extra.update(
                    prompt_ids=sample.prompt_ids, completion_ids=sample.completion_ids, loss_mask=sample.loss_mask
                )
        return row

    async def acleanup(self) -> None:
        if self._running is not None:
            await self._running[0].pool.aclose()

    def cleanup(self) -> None:
        running, self._running = self._running, None
        if running is not None:
            running[0].pool.close()
            running[1].conclude()


def _variables(env_vars: Mapping[str, str] | None, miniwob_url: str | None) -> dict[str, str]:
    variables = {**({"MINIWOB_URL": miniwob_url} if miniwob_url else {}), **(env_vars or {})}
    return {name: str(value) for name, value in variables.items()}


def reconfigured(
    processor: OpenEnvRolloutProcessor, changes: Mapping[str, Any], kind: type[RolloutProcessor] | None = None
) -> RolloutProcessor:
    """The same environment with some settings changed: a new `kind`, or else a copy, which keeps a subclass's state.

    It is for another model to play, so the processor's own `policy_factory` is left behind.
    """
    limits = {"max_episode_tokens": processor.max_episode_tokens, "max_episode_seconds": processor.max_episode_seconds}
    source, dialogue = vars(processor._source), vars(processor._dialogue)
    other_source = dict.fromkeys(_SOURCES) if changes.keys() & set(_SOURCES) else {}
    settings = {**limits, "final_state": processor._final_state, **source, **dialogue, **other_source, **changes}
    if kind is not None:
        return kind(**{name: value for name, value in settings.items() if value is not None or name not in _OPTIONAL})
    if unknown := ", ".join(sorted(changes.keys() - inspect.signature(OpenEnvRolloutProcessor).parameters.keys())):
        raise ConfigurationError(
            f"OpenEnvRolloutProcessor does not take {unknown}. For a subclass, give processor_cls."
        )
    as_given = {"env_vars": settings["env_vars"], "miniwob_url": settings.get("miniwob_url")}
    settings["env_vars"] = _variables(**as_given)
    changed = copy.copy(processor)
    changed._source = Source(**{name: settings[name] for name in source})
    changed._source.report_unused(**as_given)
    changed._dialogue = Dialogue(**{name: settings[name] for name in dialogue})
    changed._limit_episodes(settings["max_episode_tokens"], settings["max_episode_seconds"])
    changed._final_state = checked_final_state(settings.get("final_state"))
    changed.policy_factory = settings.get("policy_factory")
    return changed
