"""The processes of a training job. Whatever gathers must be called by all of them, equally often."""

from collections.abc import Sequence
from typing import TypeVar

from eval_protocol.models import EvaluationRow

_T = TypeVar("_T")


def rank() -> int:
    from accelerate import PartialState

    return int(PartialState().process_index)


def gather(value: _T) -> list[_T]:
    """Every process's value, by rank."""
    from accelerate.utils import gather_object

    return list(gather_object([value]))


def gather_rows(rows: Sequence[EvaluationRow]) -> list[EvaluationRow]:
    """Every process's rows, by rank. This one's are the objects themselves, and the others' are copies."""
    from accelerate import PartialState

    if PartialState().num_processes == 1:
        return list(rows)
    # JSON rather than pickle, since a row may hold anything.
    parts = gather([row.to_json() for row in rows])
    own = rank()
    return [
        row
        for index, part in enumerate(parts)
        for row in (rows if index == own else map(EvaluationRow.from_json, part))
    ]
