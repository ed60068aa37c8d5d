"""An action that the environment did not take: what the model is told, what it costs, and what the user hears."""

import math
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from numbers import Real
from typing import Literal, get_args

from eval_protocol._blame import Blame, whose_fault
from eval_protocol._secrets import scrub
from eval_protocol.actions import ActionError
from eval_protocol.environments._notices import Notices
from eval_protocol.environments._session import FailedStepError, RefusedActionError, Result
from eval_protocol.exceptions import ConfigurationError, UnavailableError
from eval_protocol.models import EvaluationRow, TerminationReason, remark

OnEnvError = Literal["feedback", "end", "retry"]

_RAISED = (
    "The environment raised on {count} action{s}, in {rows} of the rows. That was scored as the model's mistake; "
    'if it is the environment\'s, set on_env_error="retry".'
)
_AHEAD = (
    "{count} invalid action{s} earned 0, which is more than {of} of the legal ones did. "
    "Set invalid_action_reward, or a model can gain by not playing."
)


def check_settings(reward: object, on_error: object) -> None:
    if reward is not None and (isinstance(reward, bool) or not isinstance(reward, Real) or not math.isfinite(reward)):
        raise ConfigurationError(f"invalid_action_reward is {reward!r:.80}. Give a number, such as -0.1.")
    if on_error is not None and on_error not in get_args(OnEnvError):
        raise ConfigurationError(f'on_env_error is {on_error!r:.80}. Give "feedback", "end" or "retry".')


@dataclass(frozen=True)
class Mistake:
    text: str
    reward: float | None
    raised: bool = False
    ends: TerminationReason | None = None


class Mistakes:
    """One episode's."""

    def __init__(self, reward: float | None, on_error: OnEnvError | None, notices: Notices) -> None:
        self._reward = None if reward is None else float(reward)
        self._on_error = on_error
        self._notices = notices
        self._invalid = self._raised = self._costly = 0
        self._first_failure: FailedStepError | None = None

    def taken(self, result: Result) -> None:
        self._notices.a_step_succeeded = True
        self._costly += (result.reward or 0) < 0

    def rejected(self) -> float | None:
        """The reward for an action that the environment answered with an error and no reward."""
        self._invalid += 1
        return self._reward

    def judge(self, error: Exception) -> Mistake:
        """What comes of an error from reading or stepping an action. It is raised again unless it is the model's."""
        if isinstance(error, ActionError | RefusedActionError):
            return Mistake(str(error), self.rejected())
        # A class in this process has ActionError for illegal moves, so its other errors are bugs unless the user says.
        if self._on_error is not None and whose_fault(error) is not Blame.WORLD:
            problem, cause = f"{type(error).__name__}: {error}", error
            error = FailedStepError(f"The environment raised {problem}", problem)
            error.__cause__ = cause
        if not isinstance(error, FailedStepError) or self._on_error == "retry":
            raise error
        self._raised += 1
        self._first_failure = self._first_failure or error
        ends = TerminationReason.NON_SKIPPABLE_ERROR if self._on_error == "end" else None
        return Mistake(scrub(error.feedback), self.rejected(), True, ends)

    async def settle(self, row: EvaluationRow, stepping_aside: AbstractAsyncContextManager[object]) -> None:
        """After the episode. Errors are the model's only in an environment that has worked for someone."""
        if self._first_failure is not None and not self._notices.a_step_succeeded:
            async with stepping_aside:
                await self._notices.until_a_step_succeeds_or_none_can()
            if not self._notices.a_step_succeeded:
                raise UnavailableError(
                    f"No step has succeeded in any episode, so the environment is at fault. {self._first_failure}",
                    permanent=True,
                ) from self._first_failure
        if self._raised:
            remark(row, _RAISED, self._raised)
        if self._reward is None and (self._invalid or self._costly):
            remark(row, _AHEAD, self._invalid, of=self._costly)
