"""From a failure to a regression test: some of a run's rows, as they were before the model saw them."""

import json
from collections import Counter
from collections.abc import Container, Iterator, Sequence
from typing import Any, Literal

from eval_protocol.dataset_logger._labels import Label
from eval_protocol.dataset_logger._store import SqliteEvaluationRowStore, labels_of
from eval_protocol.models import EvaluationRow, InputMetadata, Message, digest, undo_scoring, without_rollout

_OF_THE_RUN = {"rollout_status", "evaluation_result", "execution_metadata", "created_at", "eval_metadata", "pid"}


def is_failing(score: float | None, label: Label | None, min_score: float | None = None) -> bool:
    """A person's verdict counts before the scorer's."""
    if label:
        return not label.passed
    return score is not None and score < (1 if min_score is None else min_score)


def export_inputs(
    store: SqliteEvaluationRowStore,
    experiment_ids: Sequence[str],
    which: Literal["failing", "labelled"],
    *,
    min_score: float | None = None,
    notes: Counter[str] | None = None,
) -> Iterator[str]:
    """Lines of JSONL, one for each question of which any rollout is failing, or labelled."""
    written = set()
    for experiment_id in experiment_ids:
        labels = labels_of(store, experiment_id)
        for scored in store.iter_scores(experiment_id):
            label = labels.get(scored.rollout_id)
            if which == "failing" and scored.score is None and not label and notes is not None:
                notes["unscored rollouts left out"] += 1
            wanted = is_failing(scored.score, label, min_score) if which == "failing" else label is not None
            if wanted and (row := store.get_row(scored.rollout_id)):
                line = _inputs_of(row)
                if (key := digest(line)) not in written:
                    written.add(key)
                    yield line


def _inputs_of(played: EvaluationRow) -> str:
    row = without_rollout(undo_scoring(played))
    if len(row.messages) == len(played.messages):  # It came with its answer, as a trace does.
        while row.messages and row.messages[-1].role in ("assistant", "tool"):
            row.messages.pop()
    record = json.loads(row.to_json(exclude=_OF_THE_RUN))
    metadata = record["input_metadata"]
    del metadata["completion_params"]
    if list(metadata["session_data"] or ()) == ["mode"]:  # Every run notes its own.
        del metadata["session_data"]
    # People read and edit this file, so our own empty fields are left out.
    record["input_metadata"] = _without_empty(metadata, InputMetadata.model_fields)
    record["messages"] = [
        _without_empty(item, Message.model_fields.keys() - {"content"}) for item in record["messages"]
    ]
    line = json.dumps(_without_empty(record, EvaluationRow.model_fields), ensure_ascii=False)
    # Half a surrogate pair has no UTF-8, and this is also how JSON writes it.
    return line.encode(errors="backslashreplace").decode() + "\n"


def _without_empty(fields: dict[str, Any], names: Container[str]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None or name not in names}
