"""What a step's episodes come to. The viewer's curves are the same means, of the same fields of the stored rows."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from statistics import fmean

from eval_protocol.models import EvaluationRow


def note_mistakes(row: EvaluationRow) -> None:
    if training := row.execution_metadata.training:
        steps = (message.control_plane_step or {} for message in row.messages)
        infos = [info for step in steps if isinstance(info := step.get("info"), Mapping)]
        training.invalid_actions = sum(bool(info.get("invalid_action")) for info in infos)
        training.tool_errors = sum(count for info in infos if isinstance(count := info.get("tool_errors"), int))


def figures_of(rows: Iterable[EvaluationRow]) -> dict[str, float]:
    """Replaced groups count, or the reward would be that of the middling rows alone."""
    values: dict[str, list[float]] = defaultdict(list)
    groups: dict[str | None, list[float]] = defaultdict(list)
    for row in rows:
        for name, value in _of_one(row).items():
            values[name].append(value)
        if (score := row.get_score()) is not None:
            training = row.execution_metadata.training
            groups[training.group_id if training else None].append(score)
    if groups:  # As in an eval's score, a question counts once however many of its episodes were scored.
        values["reward"] = list(map(fmean, groups.values()))
    return {name: fmean(found) for name, found in values.items()}


def _of_one(row: EvaluationRow) -> dict[str, float]:
    score, training = row.get_score(), row.execution_metadata.training
    figures: dict[str, float] = {
        "turns": len(row.get_assistant_messages()),
        "unscored": score is None,
        "truncated": row.is_truncated(),
    }
    if training:
        figures["invalid_actions"] = training.invalid_actions or 0
        figures["tool_errors"] = training.tool_errors or 0
        figures["replaced"] = training.replaced
    if score is not None and row.evaluation_result:
        for name, part in row.evaluation_result.metrics.items():
            if part.is_score_valid and math.isfinite(part.score):
                figures[f"parts/{name}"] = part.score
    return figures
