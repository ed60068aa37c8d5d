"""The one episode loop. It speaks messages only, so single turns, tools, OpenEnv and training all share it."""

import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import partial
from types import MappingProxyType
from typing import Any

from eval_protocol._secrets import redact
from eval_protocol.actions import Constraint
from eval_protocol.environments import Environment
from eval_protocol.exceptions import ConfigurationError, ContextLengthError
from eval_protocol.models import CompletionParams, EvaluationRow, TerminationReason
from eval_protocol.policies import Policy
from eval_protocol.rollouts._processor import RolloutProcessor, RolloutProcessorConfig
from eval_protocol.rollouts._recorder import EpisodeRecorder
from eval_protocol.rollouts._retry import with_retries


class EpisodeProcessor(RolloutProcessor, ABC):
    """A policy playing a fresh environment for each row."""

    default_completion_params: Mapping[str, Any] = MappingProxyType({})
    max_episode_tokens: int | None = None
    """No new turn starts once the model has sampled this many tokens."""
    max_episode_seconds: float | None = None
    """No new turn starts this long after the first."""

    @abstractmethod
    def create_environment(self, row: EvaluationRow, config: RolloutProcessorConfig) -> Environment: ...

    def create_policy(self, row: EvaluationRow, params: CompletionParams, config: RolloutProcessorConfig) -> Policy:
        return config.policy_factory(row, params)

    async def rollout(self, row: EvaluationRow, config: RolloutProcessorConfig) -> EvaluationRow:
        started = time.perf_counter()
        params = {**self.default_completion_params, **config.completion_params}
        if self.default_completion_params or not row.input_metadata.completion_params:
            row.input_metadata.completion_params = redact(params)
        system_prompt = params.pop("system_prompt", None)
        policy = self.create_policy(row, params, config)
        recorder = EpisodeRecorder(row)
        async with self.create_environment(row, config) as environment:
            opening = await environment.reset(row)
            recorder.open(opening, system_prompt)
            recorder.finish(await self._play(row, config, policy, environment, opening.constraint, recorder))
        execution = row.execution_metadata
        execution.duration_seconds = execution.rollout_duration_seconds = time.perf_counter() - started
        return row

    async def _play(
        self,
        row: EvaluationRow,
        config: RolloutProcessorConfig,
        policy: Policy,
        environment: Environment,
        constraint: Constraint | None,
        recorder: EpisodeRecorder,
    ) -> TerminationReason:
        started = time.monotonic()
        logged = 0
        options = {"constraint": constraint} if constraint else {}
        while True:
            try:
                # Asking the model again changes nothing, so a failed call does not cost the whole episode.
                ask = partial(policy.complete, row.messages, row.tools, **options)
                turn = await with_retries(ask, config.exception_handler_config)
            except ContextLengthError:
                # A prompt that never fitted is the eval's fault, and there is no answer to score.
                if recorder.turns == 0:
                    raise
                return TerminationReason.CONTEXT_LIMIT
            if self.max_episode_tokens is not None and turn.usage is None:
                raise ConfigurationError("max_episode_tokens cannot be kept, since the model reports no token usage.")
            recorder.add_turn(turn)
            step = await environment.step(turn.message)
            recorder.add_step(turn.message, step)
            if step.done:
                acted = turn.message.control_plane_step is not None
                return TerminationReason.CONTROL_PLANE_SIGNAL if acted else _ending(turn.finish_reason)
            if limit := self._limit_reached(recorder, config.steps, time.monotonic() - started):
                return limit
            config.logger.log_progress(row, logged)
            logged = len(row.messages)

    def _limit_reached(self, recorder: EpisodeRecorder, steps: int, seconds: float) -> TerminationReason | None:
        if recorder.turns >= steps:
            return TerminationReason.MAX_STEPS
        if self.max_episode_tokens is not None and recorder.sampled_tokens >= self.max_episode_tokens:
            return TerminationReason.TOKEN_LIMIT
        if self.max_episode_seconds is not None and seconds >= self.max_episode_seconds:
            return TerminationReason.TIME_LIMIT
        return None


def _ending(finish_reason: str | None) -> TerminationReason:
    return TerminationReason(finish_reason) if finish_reason in ("length", "tool_calls") else TerminationReason.STOP
