"""The work of a case, as lazy groups of jobs. A group is what one call of the scorer gets."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence

from eval_protocol._engine import Job, Track
from eval_protocol._spec import Dataset
from eval_protocol.models import EvaluationRow, generate_id


def dataset_job(dataset: Dataset, plays: bool, track: Track, row_index: int, run_index: int, rollout_id: str) -> Job:
    def fresh() -> EvaluationRow:
        return track.begin(dataset[row_index], row_index, run_index, rollout_id, plays=plays)

    return Job(track, fresh(), fresh)


JobMaker = Callable[[Track, int, int, str], Job | None]


def plan(mode: str, tracks: Sequence[Track], places: Iterable[tuple[int, int]], make: JobMaker) -> Iterator[list[Job]]:
    """`places` are pairs of row index and run index, sorted. `make` gets a new rollout id, which it need not use."""
    groups = filter(None, (_group(mode, tracks, *place, make) for place in places))
    if mode == "question":
        questions = itertools.groupby(groups, lambda group: group[0].row.execution_metadata.row_index)
        return ([job for (job,) in repeats] for _, repeats in questions)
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
