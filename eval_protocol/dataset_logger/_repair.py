"""Assignments to a row are not validated, so a stored row may not fit its model. Its run must stay readable."""

import json
from typing import Any

from pydantic import ValidationError

from eval_protocol.models import EvaluationRow


def parse_row(text: str) -> EvaluationRow:
    """What should be text is read as text. Any other misfit is moved to the row's `invalid_fields`, by its path."""
    try:
        return EvaluationRow.from_json(text)
    except ValidationError:
        data = dict(json.loads(text))
    while True:
        try:
            return EvaluationRow.model_validate(data)
        except ValidationError as error:
            fault = error.errors()[0]
        holder, path = _locate(data, fault["loc"])
        value = holder[path[-1]]
        if fault["type"] == "string_type" and value == fault["input"] and not isinstance(value, str):
            holder[path[-1]] = json.dumps(value, ensure_ascii=False)
        elif fault["type"] == "bool_type":
            # The default could turn a score that counted as invalid into a valid one.
            holder[path[-1]] = bool(value)
        else:
            data.setdefault("invalid_fields", {})[".".join(map(str, path))] = holder.pop(path[-1])


def _locate(data: Any, location: tuple[int | str, ...]) -> tuple[Any, list[int | str]]:
    """The container and the path of the deepest value on the way. A location may go on to name a type or a gap."""
    holder, path = data, []
    for step in location:
        if not ((isinstance(data, dict) and step in data) or (isinstance(data, list) and isinstance(step, int))):
            break
        holder, data = data, data[step]  # type: ignore[index]
        path.append(step)
    return holder, path
