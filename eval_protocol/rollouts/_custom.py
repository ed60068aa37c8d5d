"""Episodes in a class of the user's own, in this process."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from eval_protocol.actions import ActionFormat
from eval_protocol.environments import (
    CustomEnvironment,
    Dialogue,
    Environment,
    Notices,
    OnEnvError,
    PromptBuilder,
    reset_arguments,
    takes_argument,
)
from eval_protocol.exceptions import ConfigurationError
from eval_protocol.models import EvaluationRow
from eval_protocol.rollouts._description import ProcessorDescription, any_content, prompt_of, with_settings
from eval_protocol.rollouts._episode import EpisodeProcessor
from eval_protocol.rollouts._final_state import FinalState, checked_final_state
from eval_protocol.rollouts._processor import RolloutProcessorConfig


class EnvironmentRolloutProcessor(EpisodeProcessor):
    """Plays one episode a row, each on a new `factory()`. Its methods may be sync or async:

        class Countdown:
            def reset(self, seed):  # also gets the row's dataset_info["reset"], and `row` if it asks for it
                return "the first observation"

            def step(self, reply):  # annotate it with a pydantic model or a dataclass to get that instead of text
                return "the next observation", reward, done

    A subclass of `Environment` deals in whole messages instead. The other settings are `OpenEnvRolloutProcessor`'s.
    """

    def __init__(
        self,
        factory: Callable[[], Any],
        *,
        prompt_builder: PromptBuilder | None = None,
        action_parser: Callable[[Any], Any] | None = None,
        action_format: ActionFormat | None = None,
        constrain: bool = False,
        images: bool = False,
        invalid_action_reward: float | None = None,
        on_env_error: OnEnvError | None = None,
        max_episode_tokens: int | None = None,
        max_episode_seconds: float | None = None,
        step_timeout_s: float | None = 120.0,
        final_state: FinalState | None = None,
    ) -> None:
        if not callable(factory):
            name = type(factory).__name__
            raise ConfigurationError(
                f"Each episode needs a new environment. Pass the class, {name}, rather than {name}()."
            )
        self._factory = factory
        self._dialogue = Dialogue(
            prompt_builder=prompt_builder,
            action_parser=action_parser,
            action_format=action_format,
            constrain=constrain,
            images=images,
            invalid_action_reward=invalid_action_reward,
            on_env_error=on_env_error,
        )
        self._final_state = checked_final_state(final_state)
        self._timeout = step_timeout_s
        self._limit_episodes(max_episode_tokens, max_episode_seconds)
        self._notices = Notices()

    def describe_rollouts(self) -> ProcessorDescription:
        description = with_settings(super().describe_rollouts(), factory=self._factory, **vars(self._dialogue))
        reset = getattr(self._factory, "reset", None)
        # What a function will make is not known until it is called.
        reads_row = not callable(reset) or "row" in inspect.signature(reset).parameters
        return replace(description, task=self._task_of, _reads_row=reads_row)

    def _task_of(self, row: EvaluationRow) -> object:
        reset = getattr(self._factory, "reset", None)
        if callable(reset) and not takes_argument(inspect.signature(reset).parameters, "seed"):
            return any_content(row)
        return [prompt_of(row), reset_arguments(row)]

    def create_environment(self, row: EvaluationRow, config: RolloutProcessorConfig) -> Environment:
        return CustomEnvironment(self._factory, self._dialogue, self._notices, self._timeout)

    def cleanup(self) -> None:
        notices, self._notices = self._notices, Notices()
        notices.conclude()
