"""A training run in the store. Only the main process writes, since a store does not span hosts."""

import time
from collections.abc import Callable, Sequence

from eval_protocol._engine import Track
from eval_protocol.dataset_logger import DatasetLogger
from eval_protocol.models import EvaluationRow, Experiment, TrainingMetadata
from eval_protocol.training._batches._figures import note_mistakes
from eval_protocol.training._batches._processes import gather, rank


class NoLogger(DatasetLogger):
    """For the other processes, whose rows reach the store through the main one."""

    def log(self, row: EvaluationRow) -> None:
        """Keep nothing."""

    def read(self, rollout_id: str | None = None) -> list[EvaluationRow]:
        return []


class Journal:
    """One experiment, which all processes open together. Its rows are listed by group, then by their place in it."""

    def __init__(self, experiment: Experiment, open_logger: Callable[[], DatasetLogger], version: str) -> None:
        self.experiment = experiment = gather(experiment)[0]
        self.logger = NoLogger() if rank() else open_logger()
        self.groups = 0
        self._step = 0
        self._track = Track(experiment, self.logger, version)
        self._awaiting: Sequence[EvaluationRow] = ()
        self._advantages: Sequence[float] = ()
        self._since_last_step: list[EvaluationRow] = []
        self._track.run_ids = []
        self.logger.log_experiment(experiment)
        self.logger.flush()  # A store that cannot be written is found before any compute is spent.

    def begin_batch(self, step: int) -> None:
        if step != self._step:
            self._step, self._since_last_step = step, []

    def stamp(self, row: EvaluationRow, group: int, member: int, rollout_id: str) -> EvaluationRow:
        track, name = self._track, self.experiment.experiment_id
        track.run_ids += [f"{name}_{run}" for run in range(len(track.run_ids), member + 1)]
        track.begin(row, group, member, rollout_id).evaluation_result = None
        row.execution_metadata.training = TrainingMetadata(step=self._step, group_id=f"{name}-{group}")
        return row

    def add(self, rows: Sequence[EvaluationRow]) -> None:
        for row in rows:
            note_mistakes(row)
            self._track.tally.add(row)
            self.logger.log(row)
        self._since_last_step += rows

    def mark_replaced(self, rows: Sequence[EvaluationRow]) -> None:
        for row in rows:
            if training := self._training_of(row):
                training.replaced, training.tokens_in_loss = True, 0
                self.logger.log(row)

    def _training_of(self, row: EvaluationRow) -> TrainingMetadata | None:
        """None for a row of another eval in the same batch."""
        execution = row.execution_metadata
        return execution.training if execution.experiment_id == self.experiment.experiment_id else None

    def expect_advantages(self, rows: Sequence[EvaluationRow], advantages: Sequence[float]) -> None:
        """The trainer fills these in after it has been given the rows, so they are read at the next chance."""
        self._awaiting, self._advantages = rows, advantages

    def note_advantages(self) -> None:
        rows, self._awaiting = self._awaiting, ()
        if len(self._advantages) != len(rows):
            return
        for row, advantage in zip(rows, self._advantages, strict=True):
            if training := self._training_of(row):
                training.advantage = advantage
                self.logger.log(row)

    def end_step(self) -> list[EvaluationRow]:
        """The rows that were collected since the step before."""
        self.note_advantages()
        rows, self._since_last_step = self._since_last_step, []
        return rows

    def close(self, failure: str | None = None) -> None:
        experiment, tally = self.experiment, self._track.tally
        experiment.status = "aborted" if failure else "finished"
        experiment.failures = [failure] if failure else []
        experiment.summary = tally.summary()
        experiment.total = tally.outcomes.total()
        experiment.duration_seconds = time.monotonic() - self._track.started
        self._track.check_stored()
        self.logger.log_experiment(experiment)
        self.logger.flush()
