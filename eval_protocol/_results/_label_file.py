"""Putting a file's labels on a stored run's rollouts."""

from pathlib import PurePath

from eval_protocol._secrets import scrub
from eval_protocol.data_loader import LabelLine, read_label_lines
from eval_protocol.dataset_logger import Label, SqliteEvaluationRowStore, labels_of, set_labels
from eval_protocol.exceptions import DatasetError


def label_from_file(store: SqliteEvaluationRowStore, run: str, source: str, *, drawn_at_random: bool = False) -> int:
    """Store all of the file's labels, or none if a line is bad. Returns how many. `run` is a whole id."""
    rollouts = _Rollouts(store, run)
    lines: dict[str, LabelLine] = {}
    for line in read_label_lines(source):
        earlier = lines.setdefault(rollouts.named_by(line), line)
        if earlier.passed != line.passed:
            raise DatasetError(f"{line.place}: this rollout has the opposite label in {earlier.place}. Keep one.")
    name = PurePath(scrub(source)).name
    if not lines:
        raise DatasetError(f"{name}: every label is empty.")
    stored = labels_of(store, run)
    labels = {}
    for rollout_id, line in lines.items():
        old = stored.get(rollout_id, Label(passed=line.passed))
        labels[rollout_id] = Label(
            passed=line.passed,
            note=line.note or (old.note if old.passed == line.passed else ""),
            drawn_at_random=drawn_at_random or old.drawn_at_random,
            source=name,
        )
    set_labels(store, labels)
    return len(labels)


class _Rollouts:
    def __init__(self, store: SqliteEvaluationRowStore, run: str) -> None:
        self._store, self._run = store, run
        self._by_row: dict[str | None, list[str]] = {}
        for row in store.iter_scores(run):
            self._by_row.setdefault(row.row_id, []).append(row.rollout_id)
        self._own = {rollout_id for ids in self._by_row.values() for rollout_id in ids}

    def named_by(self, line: LabelLine) -> str:
        if line.rollout_id is not None:
            if line.rollout_id in self._own or self._is_rescored_twin(line.rollout_id):
                return line.rollout_id
            raise DatasetError(f"{line.place}: run {self._run} has no rollout {line.rollout_id[:80]!r}.")
        found, row_id = self._by_row.get(line.row_id, []), str(line.row_id)[:80]
        if not found:
            raise DatasetError(f"{line.place}: run {self._run} has no row {row_id!r}.")
        if len(found) > 1:
            raise DatasetError(
                f"{line.place}: row {row_id!r} has {len(found)} rollouts. Say which in a rollout_id column: "
                f"`ep export {self._run} -o rows.csv` lists them."
            )
        return found[0]

    def _is_rescored_twin(self, rollout_id: str) -> bool:
        """A file that was made for one run also labels the runs that re-scored it."""
        row = self._store.get_row(rollout_id)
        return row is not None and self._origin(row.execution_metadata.experiment_id or "") == self._origin(self._run)

    def _origin(self, run: str) -> str:
        seen = set()
        while run not in seen and (found := self._store.get_experiment(run)) and found.rescored_from:
            seen.add(run)
            run = found.rescored_from
        return run
