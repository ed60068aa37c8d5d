"""Where rows go."""

from abc import ABC, abstractmethod

from eval_protocol.models import EvaluationRow, Experiment

__all__ = ["DatasetLogger"]


class DatasetLogger(ABC):
    """Implement `log` and `read`. An eval calls them on the thread that started it; training, on any thread."""

    keeps_experiments: bool = False
    """False has every row logged once more when its experiment ends, with the aggregate score and verdict on it."""

    @abstractmethod
    def log(self, row: EvaluationRow) -> None:
        """Insert or replace the row, by its rollout id."""

    @abstractmethod
    def read(self, rollout_id: str | None = None) -> list[EvaluationRow]:
        """Every row, newest first, or the one with this rollout id."""

    def log_progress(self, row: EvaluationRow, first_new_message: int) -> None:
        """Note that a running row has grown: only the messages from this index on differ from what was last logged."""
        self.log(row)

    def log_experiment(self, experiment: Experiment) -> None:  # noqa: B027
        """Insert or replace an experiment. Called when it starts and when it ends."""

    def flush(self) -> None:  # noqa: B027
        """Return once everything logged so far is safe, or raise why it is not."""
