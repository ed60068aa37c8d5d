"""What makes two rows one question.

Rows with one id are one question, everywhere. Rows with different ids are counted apart, but if they set the same task,
training on one gives the other away, so a hold-out keeps them together.
"""

from collections.abc import Sequence

from eval_protocol.models import EvaluationRow, digest
from eval_protocol.rollouts._description import ProcessorDescription


def inseparable(rows: Sequence[EvaluationRow], description: ProcessorDescription) -> list[list[int]]:
    """The rows' places, in groups that share an id or a task. The groups' order follows a hash of their tasks."""
    tasks = [_task(row, description) for row in rows]
    leader = {task: task for task in tasks}

    def leader_of(task: tuple[str, str]) -> tuple[str, str]:
        while leader[task] != task:
            leader[task] = leader[leader[task]]
            task = leader[task]
        return task

    by_id: dict[str, tuple[str, str]] = {}
    for row, task in zip(rows, tasks, strict=True):
        if (row_id := row.input_metadata.row_id) is not None:
            first, second = sorted((leader_of(by_id.setdefault(row_id, task)), leader_of(task)))
            leader[second] = first
    groups: dict[tuple[str, str], list[int]] = {}
    for place, task in enumerate(tasks):
        groups.setdefault(leader_of(task), []).append(place)
    return [groups[task] for task in sorted(groups)]


def _task(row: EvaluationRow, description: ProcessorDescription) -> tuple[str, str]:
    """What the processor says of it, and what else can make it another."""
    info = row.input_metadata.dataset_info or {} if description._reads_row else {}
    # A loader notes each row's position.
    own = {str(name): value for name, value in info.items() if not str(name).startswith("data_loader_")}
    # A lone prompt is the whole task, and two truths for it are two wordings of one answer.
    truth = None if description.single_turn and not row.tools else row.ground_truth
    return digest(description.task(row)), digest([row.tools, repr(truth), repr(sorted(own.items()))])
