"""Writes that wait for their commit, merged by id."""

from dataclasses import dataclass, field

from eval_protocol.dataset_logger._progress import Progress
from eval_protocol.dataset_logger._snapshot import Snapshot
from eval_protocol.models import Experiment

Write = Snapshot | Experiment | tuple[str, Progress]

_OVERHEAD_BYTES = 2_000


@dataclass(slots=True)
class Batch:
    experiments: dict[str, Experiment] = field(default_factory=dict)
    rows: dict[str, Snapshot] = field(default_factory=dict)
    progress: dict[str, Progress] = field(default_factory=dict)
    """By rollout id. It is newer than that rollout's entry in `rows`."""
    size: int = 0
    """Roughly the bytes that were added. Zero means empty."""

    def add(self, write: Write) -> None:
        self.size += _OVERHEAD_BYTES
        if isinstance(write, Snapshot):
            # The old entry goes first, so that the batch stays in the order of the latest writes.
            self.rows.pop(write.rollout_id, None)
            self.progress.pop(write.rollout_id, None)
            self.rows[write.rollout_id] = write
            self.size += len(write.data)
        elif isinstance(write, tuple):
            rollout_id, progress = write
            earlier = self.progress.setdefault(rollout_id, progress)
            earlier.messages.update(progress.messages)
            earlier.calls.update(progress.calls)
            earlier.growth, earlier.spending = progress.growth, progress.spending
            self.size += sum(map(len, progress.messages.values())) + sum(map(len, progress.calls.values()))
        else:
            self.experiments[write.experiment_id] = write

    def extend(self, newer: "Batch") -> None:
        writes: list[Write] = [*newer.experiments.values(), *newer.rows.values(), *newer.progress.items()]
        for write in writes:
            self.add(write)
