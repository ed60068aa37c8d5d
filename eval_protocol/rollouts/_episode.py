"""The one episode loop. It speaks messages only, so single turns, tools, OpenEnv and training all share it."""

import asyncio
import contextlib
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Mapping
from dataclasses import replace
from functools import partial
from types import MappingProxyType
from typing import Any

from eval_protocol._clock import on_own_time, time_limit
from eval_protocol._secrets import redact
from eval_protocol.actions import Constraint
from eval_protocol.environments import Environment, Step
from eval_protocol.exceptions import ConfigurationError, ContextLengthError, DeadlineExceededError
from eval_protocol.models import CompletionParams, EvaluationRow, TerminationReason
from eval_protocol.policies import Policy, Turn, recorded, with_defaults
from eval_protocol.rollouts._description import ProcessorDescription, with_settings
from eval_protocol.rollouts._final_state import FinalState, keep_final_state
from eval_protocol.rollouts._processor import RolloutProcessor, RolloutProcessorConfig
from eval_protocol.rollouts._recorder import EpisodeRecorder
from eval_protocol.rollouts._retry import with_retries


class EpisodeProcessor(RolloutProcessor, ABC):
    """A policy playing a fresh environment for each row."""

    default_completion_params: Mapping[str, Any] = MappingProxyType({})
    max_episode_tokens: int | None = None
    """No new turn starts once the model has sampled this many tokens."""
    max_episode_seconds: float | None = None
    """The episode ends this long after its first turn began, even in the middle of a call. Waits are not counted."""
    _final_state: FinalState | None = None

    @abstractmethod
    def create_environment(self, row: EvaluationRow, config: RolloutProcessorConfig) -> Environment: ...

    def create_policy(self, row: EvaluationRow, params: CompletionParams, config: RolloutProcessorConfig) -> Policy:
        return config.policy_factory(row, params)

    def describe_rollouts(self) -> ProcessorDescription:
        limits = {"max_episode_tokens": self.max_episode_tokens, "max_episode_seconds": self.max_episode_seconds}
        description = with_settings(super().describe_rollouts(), **limits, final_state=self._final_state)
        return replace(description, uses_policy_factory=True)

    async def rollout(self, row: EvaluationRow, config: RolloutProcessorConfig) -> EvaluationRow:
        started = time.perf_counter()
        params = with_defaults(self.default_completion_params, config.completion_params)
        if self.default_completion_params or not row.input_metadata.completion_params:
            row.input_metadata.completion_params = redact(params)
        system_prompt = params.pop("system_prompt", None)
        policy = recorded(self.create_policy(row, params, config), row, params)
        recorder = EpisodeRecorder(row)
        async with self.create_environment(row, config) as environment:
            opening = await environment.reset(row)
            recorder.open(opening, system_prompt)
            if opening.messages or opening.tools:
                recorder.log_progress(config.logger)
            play = self._play(row, config, policy, environment, opening.constraint, recorder)
            reason = await (self._play_in_time(recorder, play) if self.max_episode_seconds else play)
            if self._final_state is not None:
                await keep_final_state(row, environment._look_at_world(partial(self._final_state, row)))
        await environment._settle(_stepping_aside(config.semaphore))
        recorder.finish(reason)
        execution = row.execution_metadata
        execution.duration_seconds = execution.rollout_duration_seconds = time.perf_counter() - started
        return row

    async def _play_in_time(self, recorder: EpisodeRecorder, play: Awaitable[TerminationReason]) -> TerminationReason:
        try:
            async with time_limit(self.max_episode_seconds) as limit:
                return await on_own_time(play)
        except TimeoutError:
            if not limit.expired():
                raise
        if recorder.turns == 0:
            raise DeadlineExceededError(
                f"The model gave no reply within max_episode_seconds={self.max_episode_seconds:g}."
            )
        recorder.abandon_step()
        recorder.drop_unanswered()
        return TerminationReason.TIME_LIMIT

    async def _play(
        self,
        row: EvaluationRow,
        config: RolloutProcessorConfig,
        policy: Policy,
        environment: Environment,
        constraint: Constraint | None,
        recorder: EpisodeRecorder,
    ) -> TerminationReason:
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
                recorder.drop_unanswered()
                return TerminationReason.CONTEXT_LIMIT
            if self.max_episode_tokens is not None and turn.usage is None:
                raise ConfigurationError("max_episode_tokens cannot be kept, since the model reports no token usage.")
            recorder.add_turn(turn)
            with recorder.showing_slow_step(config.logger):
                step = await environment.step(turn.message)
            recorder.add_step(turn.message, step)
            if step.done:
                return _ending(turn, step)
            if limit := self._limit_reached(recorder, config.steps):
                recorder.drop_unanswered()
                return limit
            recorder.log_progress(config.logger)

    def _limit_reached(self, recorder: EpisodeRecorder, steps: int) -> TerminationReason | None:
        if recorder.turns >= steps:
            return TerminationReason.MAX_STEPS
        if self.max_episode_tokens is not None and recorder.sampled_tokens >= self.max_episode_tokens:
            return TerminationReason.TOKEN_LIMIT
        return None

    def _limit_episodes(self, tokens: int | None, seconds: float | None) -> None:
        for name, limit in (("max_episode_tokens", tokens), ("max_episode_seconds", seconds)):
            if limit is not None and not limit > 0:
                raise ConfigurationError(f"{name} is {limit!r}. Give a positive number, or None for no limit.")
        self.max_episode_tokens, self.max_episode_seconds = tokens, seconds


@contextlib.asynccontextmanager
async def _stepping_aside(places: asyncio.Semaphore) -> AsyncIterator[None]:
    """An episode that waits to hear from others must not keep them from starting."""
    places.release()
    try:
        yield
    finally:
        await places.acquire()


def _ending(turn: Turn, step: Step) -> TerminationReason:
    if step.reason not in (None, TerminationReason.STOP):
        return step.reason
    if step.reason is None and turn.message.control_plane_step is not None:
        return TerminationReason.CONTROL_PLANE_SIGNAL
    cause = turn.finish_reason
    return TerminationReason(cause) if cause in ("length", "tool_calls") else TerminationReason.STOP
