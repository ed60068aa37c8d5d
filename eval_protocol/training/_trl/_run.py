"""A training run, as the rollout function, the reward function and the callback share it."""

import atexit
import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from eval_protocol._engine import describe, result_of, run_blocking
from eval_protocol.exceptions import ConfigurationError
from eval_protocol.models import EvaluationRow
from eval_protocol.training._batches import Batch, Budget, Hooks, Journal, Player, figures_of, rank
from eval_protocol.training._rows import NextRows
from eval_protocol.training._trl._callback import EvalProtocolCallback
from eval_protocol.training._trl._eval_in_training import EvalInTraining, Purpose
from eval_protocol.training._trl._trainer import next_advantages


@dataclass(frozen=True, kw_only=True)
class Plan:
    """The arguments of `prepare_training` that steer a run."""

    max_unscored: float = 0.5
    dynamic_sampling: int = 0
    next_rows: NextRows | None = None
    eval_every: int | None = None
    validation: float | None = None
    keep_best: bool = False

    def __post_init__(self) -> None:
        if not 0 <= self.max_unscored < 1:
            raise ConfigurationError(
                f"max_unscored is {self.max_unscored!r}; in training it is a share from 0 to below 1."
            )
        if type(self.dynamic_sampling) is not int or self.dynamic_sampling < 0:
            raise ConfigurationError(
                f"dynamic_sampling is {self.dynamic_sampling!r}; say how often a group may be replaced, such as 4."
            )
        if self.eval_every is not None and (type(self.eval_every) is not int or self.eval_every < 1):
            raise ConfigurationError(f"eval_every is {self.eval_every!r}; give a number of steps, such as 10.")
        if (self.keep_best or self.validation is not None) and not self.eval_every:
            raise ConfigurationError(f"{'keep_best' if self.keep_best else 'validation'} needs eval_every.")
        if not (self.next_rows is None or callable(self.next_rows)):
            raise ConfigurationError(f"next_rows is {self.next_rows!r:.80}; give a function of one argument.")

    def check_against(self, args: Any) -> None:
        if self.keep_best and args.metric_for_best_model:
            raise ConfigurationError(
                "keep_best chooses the best checkpoint, and so does metric_for_best_model or load_best_model_at_end. "
                "Keep one."
            )

    def steering(self) -> list[str]:
        """The settings in use that choose or play rows, which only a rollout function can."""
        return [name for name in ("dynamic_sampling", "next_rows", "eval_every") if getattr(self, name)]


class TrainingRun:
    def __init__(self, evals: Sequence[EvalInTraining], hooks: Hooks, budget: Budget, plan: Plan) -> None:
        self.evals = evals
        self.name = "+".join(one.name for one in evals)
        self.plan = plan
        self.callback = EvalProtocolCallback(step_end=self._end_step, evaluated=self._end_evaluation, end=self.close)
        self.latest_rollout_ids: set[str | None] = set()
        self.on_step_end: Callable[[], None] = lambda: None
        self.on_close: Callable[[], None] = lambda: None
        self.budget = budget
        self._hooks = hooks
        self._played: dict[str, list[EvaluationRow]] = {}

    def eval_of(self, key: str) -> EvalInTraining:
        """By a task's key, which in a mix starts with its eval's name."""
        return next((one for one in self.evals if one.name == key.rpartition("/")[0]), self.evals[0])

    def collect(self, one: EvalInTraining, batch: Batch, player: Player, step: int, purpose: Purpose, of: int) -> None:
        """Play, score and store rows of one eval. They are all or part of a batch `of` so many."""
        for journal in self._journals("training"):
            journal.note_advantages()
        journal = one.journal(purpose, player.params, max(map(len, batch.groups)))
        batch.prepare(journal, step, player)
        try:
            run_blocking(one.play_and_score(batch, self._hooks))
        except BaseException:
            journal.add([job.row for job in batch.jobs if job.attempts])
            raise
        finally:
            # Registered after the loops exist, so that it runs before they are closed.
            atexit.unregister(self._clean_up)
            atexit.register(self._clean_up)
        journal.add(batch.rows)
        self.budget.settle()
        one.pass_on_remarks(batch.rows)
        if purpose != "validation":
            self._played.setdefault(one.name, []).extend(batch.rows)
            one.stop_if_most_fail(batch.rows, of, self.plan.max_unscored)

    def mark_replaced(self, rows: Sequence[EvaluationRow]) -> None:
        for journal in self._journals("training"):
            journal.mark_replaced(rows)

    def hand_over(self, rows: Sequence[EvaluationRow], trainer: Any) -> None:
        """The trainer is about to get this batch. It is None where TRL does not show it to a reward function."""
        self.latest_rollout_ids = {row.execution_metadata.rollout_id for row in rows}
        played, self._played = self._played, {}
        if trainer is None:
            return
        if self.callback not in trainer.callback_handler.callbacks:
            trainer.add_callback(self.callback)
        log = trainer._metrics["train" if trainer.model.training else "eval"]
        for name, its_rows in played.items():
            for figure, value in figures_of(its_rows).items():
                log[f"evals/{name}/{figure}"].append(value)
        if trainer.model.training:
            advantages = next_advantages(trainer)
            for journal in self._journals("training"):
                journal.expect_advantages(rows, advantages)

    def _journals(self, purpose: Purpose) -> list[Journal]:
        return [one.journals[purpose] for one in self.evals if purpose in one.journals]

    def _end_step(self) -> None:
        if journals := self._journals("training"):
            rows = [row for journal in journals for row in journal.end_step()]
            if self._hooks.after_step and rank() == 0:
                run_blocking(result_of(partial(self._hooks.after_step, rows)))
            try:
                self.on_step_end()
            except BaseException as error:
                self.close(error)
                raise

    def _end_evaluation(self) -> None:
        for one in self.evals:
            if journal := one.journals.pop("evaluation", None):
                journal.close()

    def close(self, error: BaseException | None = None) -> None:
        """End the experiments, and stop what the processors started. Another batch would begin a new run."""
        failure = None if error is None else describe(error)
        if isinstance(error, KeyboardInterrupt):
            failure = "The run was interrupted."
        self._played = {}
        try:
            for one in self.evals:
                one.recent.clear()
                while one.journals:
                    one.journals.popitem()[1].close(failure)
        finally:
            self._clean_up()

    def _clean_up(self) -> None:
        atexit.unregister(self._clean_up)
        self.on_step_end = lambda: None
        with contextlib.ExitStack() as undo:
            for one in self.evals:
                undo.callback(lambda engine: run_blocking(engine.clean_up()), one.engine)
            self.on_close()
