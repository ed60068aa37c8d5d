"""Never pay twice: continuing a stored experiment, and scoring its rollouts again as a new one."""

import os
from collections.abc import Iterator, Sequence
from contextlib import AsyncExitStack, ExitStack

from eval_protocol._engine import Job, Track
from eval_protocol._spec import HIDDEN, LABEL, RunIdentity, shapes_scores, with_scoring_of
from eval_protocol.dataset_logger import SqliteEvaluationRowStore, claim_experiment
from eval_protocol.exceptions import ConfigurationError, NotFoundError
from eval_protocol.models import EvaluationRow, Experiment, Status, forget_scoring_calls, undo_scoring
from eval_protocol.runner._part import PART
from eval_protocol.runner._plan import JobMaker

_SAME_CASE = ("eval", "folder", "variant", "_slot")


class StoredRows:
    """An experiment's rollouts by their place. Only ids are held; a row is read when it is wanted."""

    def __init__(self, store: SqliteEvaluationRowStore, experiment_id: str) -> None:
        self._store = store
        self.ids: dict[tuple[int, int], str] = {}
        self.any_scored = False
        for position, stored in enumerate(store.iter_scores(experiment_id)):
            row_index = position if stored.row_index is None else stored.row_index
            self.ids[row_index, stored.run_index or 0] = stored.rollout_id
            self.any_scored |= stored.outcome == "scored"

    def get(self, row_index: int, run_index: int) -> EvaluationRow | None:
        rollout_id = self.ids.get((row_index, run_index))
        return None if rollout_id is None else self._store.get_row(rollout_id)

    def questions(self) -> Iterator[EvaluationRow]:
        """One rollout of each of the dataset's rows, as it was before it was scored."""
        return (undo_scoring(row) for place in dict(self.ids.keys()).items() if (row := self.get(*place)))


def experiment_to_resume(
    store: SqliteEvaluationRowStore, wanted: Experiment, identity: RunIdentity
) -> Experiment | None:
    """The last run like `wanted`, as it is stored. None when this case has never run."""
    marks = wanted.fingerprint
    # By its place too, since cases that differ only in an object look alike.
    same_case = [
        experiment
        for experiment in store.list_experiments(name=wanted.name)
        if experiment.kind == "eval"
        and PART not in experiment.fingerprint
        and all(experiment.fingerprint.get(name) == marks[name] for name in _SAME_CASE)
    ]
    found = next((old for old in same_case if not identity.changes_since(old.fingerprint, marks)), None)
    if found is None and same_case:
        raise ConfigurationError(_refusal(same_case[0], identity.changes_since(same_case[0].fingerprint, marks)))
    return found


def _refusal(old: Experiment, changes: dict[str, str]) -> str:
    advice = "Undo the change, or start a new run without --ep-resume."
    if all(map(shapes_scores, changes)):
        advice = f"Score its rollouts again with --ep-rescore {old.experiment_id}, then resume."
    return f"Run {old.experiment_id} cannot be resumed: {'; '.join(changes.values())}. {advice}"


def take_over(
    store: SqliteEvaluationRowStore, found: Experiment, track: Track, afterwards: AsyncExitStack | ExitStack
) -> None:
    """Make `found` the track's experiment. Until `afterwards` closes, nobody else can resume it."""
    kept = ("experiment_id", "invocation_id", "created_at", "duration_seconds", "rescored_from")
    marks = {name: mark for name, mark in found.fingerprint.items() if name != LABEL}
    if any(name.startswith(HIDDEN) and name not in marks for name in track.experiment.fingerprint):
        marks = dict(track.experiment.fingerprint)  # The first release's would go on showing a secret.
    if label := track.experiment.fingerprint.get(LABEL):
        marks[LABEL] = label
    own = {"pid": os.getpid(), "fingerprint": marks}
    track.experiment = track.experiment.model_copy(update={name: getattr(found, name) for name in kept} | own)
    claim_experiment(store, track.experiment, found)

    @afterwards.callback
    def put_back_unless_it_ran() -> None:
        if track.experiment.status == "running":
            store.log_experiment(found)
            store.flush()


def resuming(stored: dict[Track, StoredRows], new_job: JobMaker) -> JobMaker:
    """Finished rows are kept, finished rollouts are only scored, and the rest run again under their old ids."""

    def make(track: Track, row_index: int, run_index: int, rollout_id: str) -> Job | None:
        row = stored[track].get(row_index, run_index) if track in stored else None
        if row is None:
            return new_job(track, row_index, run_index, rollout_id)
        execution = row.execution_metadata
        rollout_id = execution.rollout_id or rollout_id
        if row.rollout_status.is_error() or row.rollout_status.is_running():
            job = new_job(track, row_index, run_index, rollout_id)
            return job and job.replaces(row)
        if row.get_outcome() in ("scored", "invalid"):
            track.reused += 1
            if row.evaluation_result:
                row.evaluation_result.agg_score = row.evaluation_result.standard_error = None
        else:
            track.stamp(undo_scoring(row), row_index, run_index, rollout_id)
        return Job(track, row)

    return make


def restore_run_ids(track: Track, stored: StoredRows) -> None:
    places = {run_index: (row_index, run_index) for row_index, run_index in stored.ids}
    for run_index, place in places.items():
        if (row := stored.get(*place)) and row.execution_metadata.run_id:
            track.run_ids[run_index] = row.execution_metadata.run_id


def experiments_to_rescore(store: SqliteEvaluationRowStore, ref: str, mode: str) -> list[Experiment]:
    """The experiment, with the others of its group when the function compares several."""
    try:
        named = store.find_experiment(ref)
    except NotFoundError as error:
        raise ConfigurationError(f"--ep-rescore: {error}") from None
    if mode != "groupwise":
        return [named]
    group = named.fingerprint.get("_group")
    members = [other for other in store.list_experiments(name=named.name) if other.fingerprint.get("_group") == group]
    if group is None or len(members) != int(named.fingerprint["_members"]):
        raise ConfigurationError(f"A groupwise function needs whole groups, and run {named.experiment_id} has none.")
    return sorted(members, key=lambda member: int(member.fingerprint["_slot"].rpartition(".")[2]))


def rescored_experiment(old: Experiment, today: Experiment, stored: StoredRows) -> Experiment:
    """How the rollouts were made comes from the old experiment, and how they are scored from today's."""
    place = {name: today.fingerprint[name] for name in ("dataset", "_slot", "_cases")}
    marks = with_scoring_of(place | old.fingerprint, today.fingerprint)
    kept = {name: getattr(old, name) for name in ("model", "completion_params", "case_id")}
    return today.model_copy(
        update={
            **kept,
            "num_runs": max([old.num_runs, *(run_index + 1 for _, run_index in stored.ids)]),
            "total": max(old.total or 0, len(stored.ids)),
            "fingerprint": marks,
            "rescored_from": old.experiment_id,
        }
    )


def rescoring(stored: dict[Track, StoredRows]) -> JobMaker:
    """Copies under new ids, so the old rows stay as they were. A rollout that failed stays failed."""

    def make(track: Track, row_index: int, run_index: int, rollout_id: str) -> Job | None:
        row = stored[track].get(row_index, run_index)
        if row is None:
            return None
        if row.rollout_status.is_running():
            answered = row.eval_metadata is None and row.last_assistant_message() is not None
            row.rollout_status = Status.rollout_finished() if answered else Status.aborted("The rollout never finished")
        track.stamp(forget_scoring_calls(undo_scoring(row)), row_index, run_index, rollout_id)
        return Job(track, row)

    return make


def link_group(experiments: Sequence[Experiment]) -> None:
    """Let any member of a groupwise case lead to the others."""
    for experiment in experiments:
        experiment.fingerprint.update(_group=experiments[0].experiment_id, _members=str(len(experiments)))
