"""A training run, as the rollout function, the reward function and the callback share it."""

import atexit
import dataclasses
import sys
import warnings
from collections import Counter, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from eval_protocol._engine import Engine, Pipeline, Scorer, describe, result_of, run_blocking
from eval_protocol._spec import Case, Evaluation, Settings, code_version, new_experiment
from eval_protocol.environments import SeedWarning
from eval_protocol.exceptions import ConfigurationError, FailedPreconditionError
from eval_protocol.models import CompletionParams, EvaluationRow, RemarkTotals
from eval_protocol.rollouts import description_of
from eval_protocol.runner import logger_of
from eval_protocol.training._batches import Batch, Hooks, Journal, Player, not_the_policy, rank
from eval_protocol.training._trl._callback import EvalProtocolCallback
from eval_protocol.training._trl._trainer import next_advantages

# A batch in which everything fails is then an outage to ride out, and the second in a row is the end.
_BATCHES_WATCHED = 3


class TrainingRun:
    def __init__(
        self, evaluation: Evaluation, case: Case, fixtures: Mapping[str, Any], hooks: Hooks, max_unscored: float
    ) -> None:
        _check(evaluation, max_unscored)
        self.evaluation = evaluation
        self.case = case
        self.callback = EvalProtocolCallback(step_end=self._end_step, evaluated=self._end_evaluation, end=self.close)
        self.experiment_id: str | None = None
        self.latest_rollout_ids: set[str | None] = set()
        self.on_close: Callable[[], None] = lambda: None
        self.dataset: Iterable[EvaluationRow] = ()
        self.held_out: Sequence[EvaluationRow] = ()
        self._seed_is_checked = False
        self._remarks = RemarkTotals()
        self._engine = Engine(_for_whole_batches(evaluation), Scorer(evaluation, {**fixtures, **case.kwargs}), ())
        self._hooks = hooks
        self._max_unscored = max_unscored
        self._journals: dict[bool, Journal] = {}
        self._recent: deque[Counter[str | None]] = deque(maxlen=_BATCHES_WATCHED)

    def collect(self, batch: Batch, player: Player, state: Any, trainer: Any) -> None:
        """Play, score and store a batch. The `trainer` is None where TRL does not show it to a reward function."""
        training = trainer is None or trainer.model.training
        if trainer is not None and self.callback not in trainer.callback_handler.callbacks:
            trainer.add_callback(self.callback)
        journal = self._journal(training, player.params, batch)
        # Steps are numbered as in the trainer's log, where a batch counts towards the step that it is about to make.
        batch.prepare(journal, (state.global_step if state else 0) + training, player)
        try:
            run_blocking(self._play_and_score(batch))
        except BaseException:
            journal.add([job.row for job in batch.jobs if job.attempts])
            raise
        finally:
            # Registered after the loops exist, so that it runs before they are closed.
            atexit.unregister(self._clean_up)
            atexit.register(self._clean_up)
        journal.add(batch.rows)
        self.latest_rollout_ids = {row.execution_metadata.rollout_id for row in batch.rows}
        if training and trainer is not None:
            journal.expect_advantages(batch.rows, next_advantages(trainer))
        self._pass_on_remarks(batch.rows)
        self._stop_if_most_fail(batch.rows)

    def _journal(self, training: bool, params: CompletionParams, batch: Batch) -> Journal:
        """The trainer's own evaluations are experiments of their own, so that they stay out of the training curve."""
        for journal in self._journals.values():
            journal.note_advantages()
        if training not in self._journals:
            case = dataclasses.replace(self.case, members=(params,))
            own = {"kind": "training" if training else "eval", "num_runs": max(map(len, batch.groups))}
            not_for_training: dict[str, Any] = {"total": None, "passed_threshold": None, "fingerprint": {}}
            experiment = new_experiment(self.evaluation, case, 0, "", 0).model_copy(update=own | not_for_training)
            open_logger = partial(logger_of, self.evaluation, Settings())
            self._journals[training] = Journal(experiment, open_logger, code_version(self.evaluation.function))
            if training:
                self.experiment_id = self._journals[training].experiment.experiment_id
        return self._journals[training]

    async def _play_and_score(self, batch: Batch) -> None:
        self._engine.set_up()
        await self._engine.run(partial(batch.collect, self.evaluation, self._hooks))
        if not self._seed_is_checked:
            await self._engine.run(partial(self._check_seed, batch))

    async def _check_seed(self, batch: Batch, pipeline: Pipeline) -> None:
        """After the first batch, which gives actions to replay, and before anything is learned from it."""
        found = await batch.check_seed(self.evaluation.rollout_processor, pipeline, self.dataset, self.held_out)
        if found is None:
            return
        self._seed_is_checked = True
        if found.held_out_is_trained_on:
            raise ConfigurationError(f"The held-out rows are the task that would be trained on. {found.warning}")
        if found.warning and rank() == 0:
            warnings.warn(found.warning, SeedWarning, stacklevel=1)

    def _pass_on_remarks(self, rows: Sequence[EvaluationRow]) -> None:
        """Each when it first applies, since the run's summary may be days away."""
        said = self._remarks.by_kind()
        for row in rows:
            self._remarks.add(row)
        for kind, sentence in self._remarks.by_kind().items():
            if kind not in said and rank() == 0:
                warnings.warn(sentence, stacklevel=1)

    def _stop_if_most_fail(self, rows: Sequence[EvaluationRow]) -> None:
        self._recent.append(Counter(row.get_unscored_cause() for row in rows))
        causes = sum(self._recent, Counter())
        total = causes.total()
        unscored = total - causes.pop(None, 0)
        if unscored > self._max_unscored * total:
            raise FailedPreconditionError(
                f"Training stopped, since {unscored} of the last {total} episodes have no score. "
                f"The most common cause: {causes.most_common(1)[0][0]}"
            )

    def _end_step(self) -> None:
        if journal := self._journals.get(True):
            rows = journal.end_step()
            if self._hooks.after_step and rank() == 0:
                run_blocking(result_of(partial(self._hooks.after_step, rows)))

    def _end_evaluation(self) -> None:
        if journal := self._journals.pop(False, None):
            journal.close()

    def close(self, error: BaseException | None = None) -> None:
        """End the experiment, and stop what the processor started. Another batch would begin a new run."""
        failure = None if error is None else describe(error)
        if isinstance(error, KeyboardInterrupt):
            failure = "The run was interrupted."
        self._recent.clear()
        try:
            while self._journals:
                self._journals.popitem()[1].close(failure)
        finally:
            self._clean_up()

    def _clean_up(self) -> None:
        atexit.unregister(self._clean_up)
        self.on_close()
        run_blocking(self._engine.clean_up())


def _for_whole_batches(evaluation: Evaluation) -> Evaluation:
    """The default limit is for servers. Here it would split a large batch into rounds, which each take as long."""
    is_default = evaluation.max_concurrent_rollouts == Evaluation.max_concurrent_rollouts
    return dataclasses.replace(evaluation, max_concurrent_rollouts=sys.maxsize) if is_default else evaluation


def _check(evaluation: Evaluation, max_unscored: float) -> None:
    processor = evaluation.rollout_processor
    if evaluation.mode == "all":
        raise ConfigurationError(
            f'{evaluation.name} has mode="all", which scores a whole dataset, and a trainer needs a reward for each '
            'episode of a batch. Use mode="pointwise", or "question" to compare the generations of one prompt.'
        )
    if description_of(processor).uses_policy_factory is False:
        raise ConfigurationError(not_the_policy(processor))
    if not 0 <= max_unscored < 1:
        raise ConfigurationError(f"max_unscored is {max_unscored!r}; in training it is a share from 0 to below 1.")
