"""One eval of a training run: its engine, its experiments in the store, and the watch on its failures."""

import dataclasses
import sys
import warnings
from collections import Counter, deque
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Literal

from eval_protocol._engine import Engine, Pipeline, Scorer
from eval_protocol._spec import Case, Evaluation, Settings, code_version, new_experiment
from eval_protocol.environments import SeedWarning
from eval_protocol.exceptions import ConfigurationError, FailedPreconditionError
from eval_protocol.models import CompletionParams, EvaluationRow, RemarkTotals
from eval_protocol.policies import Meter
from eval_protocol.rollouts import description_of
from eval_protocol.runner import logger_of
from eval_protocol.training._batches import Batch, Hooks, Journal, Task, not_the_policy, rank

# "evaluation" is the trainer's own, on its eval_dataset.
Purpose = Literal["training", "validation", "evaluation"]

# A batch in which everything fails is then an outage to ride out, and the second in a row is the end.
_BATCHES_WATCHED = 3


class EvalInTraining:
    def __init__(
        self, evaluation: Evaluation, case: Case, fixtures: Mapping[str, Any], meter: Meter, weight: float = 1
    ) -> None:
        check_trainable(evaluation)
        self.evaluation = evaluation
        self.name = evaluation.name
        self.case = case
        self.weight = weight
        self.engine = Engine(for_whole_batches(evaluation), Scorer(evaluation, {**fixtures, **case.kwargs}), (), meter)
        self.experiment_id: str | None = None
        self.dataset: Iterable[EvaluationRow] = ()
        self.held_out: Sequence[EvaluationRow] = ()
        self.validation: Sequence[Task] = ()
        self.journals: dict[Purpose, Journal] = {}
        self.recent: deque[Counter[str | None]] = deque()
        self._seed_is_checked = False
        self._remarks = RemarkTotals()

    def journal(self, purpose: Purpose, params: CompletionParams, group_size: int) -> Journal:
        """Validation and the trainer's own evaluations are experiments of their own, out of the training curve."""
        if purpose not in self.journals:
            case = dataclasses.replace(self.case, members=(params,))
            own: dict[str, Any] = {"kind": "eval" if purpose == "evaluation" else "training", "num_runs": group_size}
            own |= {"total": None, "passed_threshold": None, "fingerprint": {}}
            if purpose == "validation":
                own |= {"case_id": "validation", "fingerprint": {"_validates": self.experiment_id or ""}}
            experiment = new_experiment(self.evaluation, case, 0, "", 0).model_copy(update=own)
            open_logger = partial(logger_of, self.evaluation, Settings())
            self.journals[purpose] = Journal(experiment, open_logger, code_version(self.evaluation.function))
            if purpose == "training":
                self.experiment_id = self.journals[purpose].experiment.experiment_id
        return self.journals[purpose]

    async def play_and_score(self, batch: Batch, hooks: Hooks) -> None:
        self.engine.set_up()
        await self.engine.run(partial(batch.collect, self.evaluation, hooks))
        if not self._seed_is_checked:
            await self.engine.run(partial(self._check_seed, batch))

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

    def pass_on_remarks(self, rows: Sequence[EvaluationRow]) -> None:
        """Each when it first applies, since the run's summary may be days away."""
        said = self._remarks.by_kind()
        for row in rows:
            self._remarks.add(row)
        for kind, sentence in self._remarks.by_kind().items():
            if kind not in said and rank() == 0:
                warnings.warn(sentence, stacklevel=1)

    def stop_if_most_fail(self, rows: Sequence[EvaluationRow], batch_size: int, max_unscored: float) -> None:
        """`rows` may be a small part of a batch, and one bad group must not end the run."""
        self.recent.append(Counter(row.get_unscored_cause() for row in rows))
        while sum(part.total() for part in self.recent) - self.recent[0].total() >= _BATCHES_WATCHED * batch_size:
            self.recent.popleft()
        causes = sum(self.recent, Counter())
        total = causes.total()
        unscored = total - causes.pop(None, 0)
        if unscored > max_unscored * max(total, batch_size):
            raise FailedPreconditionError(
                f"Training on {self.name} stopped, since {unscored} of the last {total} episodes have no score. "
                f"The most common cause: {causes.most_common(1)[0][0]}"
            )


def for_whole_batches(evaluation: Evaluation) -> Evaluation:
    """The default limit is for servers. Here it would split a large batch into rounds, which each take as long."""
    is_default = evaluation.max_concurrent_rollouts == Evaluation.max_concurrent_rollouts
    return dataclasses.replace(evaluation, max_concurrent_rollouts=sys.maxsize) if is_default else evaluation


def check_trainable(evaluation: Evaluation) -> None:
    processor = evaluation.rollout_processor
    if evaluation.mode == "all":
        raise ConfigurationError(
            f'{evaluation.name} has mode="all", which scores a whole dataset, and a trainer needs a reward for each '
            'episode of a batch. Use mode="pointwise", or "question" to compare the generations of one prompt.'
        )
    if description_of(processor).uses_policy_factory is False:
        raise ConfigurationError(not_the_policy(processor))
