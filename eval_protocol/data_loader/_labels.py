"""A file of labels, in any format that a dataset may have."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from eval_protocol.data_loader._columns import as_id, is_blank
from eval_protocol.data_loader._faults import Fault, Record, excerpt
from eval_protocol.data_loader._names import ID_NAMES, normalised
from eval_protocol.data_loader._sources import Source, read
from eval_protocol.exceptions import DatasetError

_VERDICTS = {
    **dict.fromkeys(["pass", "true", "1", "1.0"], True),
    **dict.fromkeys(["fail", "false", "0", "0.0"], False),
}


@dataclass(frozen=True)
class LabelLine:
    place: str
    rollout_id: str | None
    row_id: str | None
    passed: bool
    note: str


def read_label_lines(source: Source) -> Iterator[LabelLine]:
    """A line whose label is empty has not been labelled yet, and is passed over."""
    for place, record in read(source):
        try:
            if line := _line(place, record):
                yield line
        except Fault as fault:
            raise DatasetError(f"{place}: {fault}.") from None


def _line(place: str, record: Record) -> LabelLine | None:
    found = ", ".join(map(excerpt, list(record)[:12]))
    if "label" not in map(normalised, record):
        raise Fault(f"no column is named label (found: {found})")
    if (label := _cell(record, ["label"])) is None:
        return None
    if (passed := _VERDICTS.get(str(label).strip().lower())) is None:
        raise Fault(f"the label is {excerpt(label)}. Use pass or fail, true or false, 1 or 0")
    rollout_id, row_id = as_id(_cell(record, ["rolloutid"])), as_id(_cell(record, ID_NAMES))
    if rollout_id is None and row_id is None:
        raise Fault(f"the label has neither a rollout_id nor a row_id (columns: {found})")
    return LabelLine(place, rollout_id, row_id, passed, str(_cell(record, ["note", "notes"]) or ""))


def _cell(record: Record, names: Sequence[str]) -> Any:
    """Under the first of the names that the record has. None when it is blank."""
    for name in names:
        columns = [column for column in record if normalised(column) == name]
        if len(columns) > 1:
            raise Fault(f"the columns {', '.join(map(excerpt, columns))} have the same name. Rename all but one")
        if columns:
            return None if is_blank(record[columns[0]]) else record[columns[0]]
    return None
