"""A CSV that `ep export` wrote, as a dataset. Its `answer` is the model's, and must not become the ground truth."""

import re

from eval_protocol.data_loader._faults import Cells, Fault, Record
from eval_protocol.data_loader._json import parse_cell

_TELLING = {"rollout_id", "outcome", "question", "answer", "expected"}
_OF_THE_RUN = """row_index run_index outcome score truncated answer reason cause metrics turns prompt_tokens
    completion_tokens cost_dollars duration_seconds step eval model experiment_id rollout_id created_at"""
_NOT_FIELDS = frozenset({*_OF_THE_RUN.split(), "row_id", "question", "expected", "system_prompt", "other_fields"})
_NO_FORMULA = re.compile(r"^'(?=\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r])")


def is_exported(record: Record) -> bool:
    return isinstance(record, Cells) and record.keys() >= _TELLING


def exported_fields(record: Record) -> Record:
    cells = {_NO_FORMULA.sub("", name): _NO_FORMULA.sub("", cell) for name, cell in record.items() if cell}
    if "question" not in cells:
        raise Fault("'question' is empty. Fill it in, or export as JSON Lines, which keeps whole rows")
    system = [{"role": "system", "content": cells["system_prompt"]}] if "system_prompt" in cells else []
    info = {name.removeprefix("dataset_info."): cell for name, cell in cells.items() if name not in _NOT_FIELDS}
    if not isinstance(others := parse_cell(cells.get("other_fields", "{}")), dict):
        raise Fault("'other_fields' must be a JSON object")
    return {
        "messages": [*system, {"role": "user", "content": cells["question"]}],
        "ground_truth": cells.get("expected"),
        "input_metadata": {"row_id": cells.get("row_id"), "dataset_info": info | others or None},
    }
