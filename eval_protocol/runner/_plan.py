"""The work of a case, as lazy groups of jobs. A group is what one call of the scorer gets."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from functools import partial

from eval_protocol._engine import Rollout, Track
from eval_protocol._spec import Dataset, Evaluation
from eval_protocol.models import EvaluationRow, Status, generate_id
from eval_protocol.rollouts import NoOpRolloutProcessor


class Job(Rollout):
    """A rollout of one experiment. Its row's statuses say what is left to do."""

    def __init__(self, track: Track, row: EvaluationRow, fresh: Callable[[], EvaluationRow]) -> None:
        super().__init__(row, fresh)
        self.track = track

    @property
    def needs_rollout(self) -> bool:
        return self.row.rollout_status.is_running()


def dataset_job(
    evaluation: Evaluation, dataset: Dataset, track: Track, row_index: int, run_index: int, rollout_id: str
) -> Job:
    fresh = partial(_fresh_row, evaluation, dataset, track, row_index, run_index, rollout_id)
    return Job(track, fresh(), fresh)


def _fresh_row(
    evaluation: Evaluation, dataset: Dataset, track: Track, row_index: int, run_index: int, rollout_id: str
) -> EvaluationRow:
    row = track.stamp(dataset[row_index], row_index, run_index, rollout_id)
    row.created_at = datetime.now(UTC)
    row.input_metadata.completion_params = track.completion_params()
    # With NoOp the dataset's rollout is the rollout, and one that had failed must not be scored as an answer.
    if not row.rollout_status.is_running() and type(evaluation.rollout_processor) is not NoOpRolloutProcessor:
        row.rollout_status = Status.rollout_running()
        row.evaluation_result = None
    return row


JobMaker = Callable[[Track, int, int, str], Job | None]


def plan(mode: str, tracks: Sequence[Track], places: Iterable[tuple[int, int]], make: JobMaker) -> Iterator[list[Job]]:
    """`places` are pairs of row index and run index. `make` is given a new rollout id, which it need not use."""
    groups = filter(None, (_group(mode, tracks, *place, make) for place in places))
    if mode != "all":
        return groups
    runs: dict[int | None, list[Job]] = {}
    for (job,) in groups:
        runs.setdefault(job.row.execution_metadata.run_index, []).append(job)
    return iter(runs.values())


def _group(mode: str, tracks: Sequence[Track], row_index: int, run_index: int, make: JobMaker) -> list[Job]:
    base = generate_id()
    ids = [f"{base}_{member}" for member in range(len(tracks))] if mode == "groupwise" else [base]
    jobs = (make(track, row_index, run_index, rollout_id) for track, rollout_id in zip(tracks, ids, strict=True))
    return [job for job in jobs if job is not None]
