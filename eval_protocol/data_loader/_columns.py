"""A record to a row."""

import math
import re
from collections.abc import Iterable, Mapping
from string import ascii_uppercase
from typing import Any

from pydantic import ValidationError

from eval_protocol.data_loader._exported import exported_fields, is_exported
from eval_protocol.data_loader._faults import Cells, Fault, Record, excerpt
from eval_protocol.data_loader._json import parse_cell
from eval_protocol.data_loader._names import PROMPT_NAMES, assign_roles, normalised
from eval_protocol.exceptions import DatasetError
from eval_protocol.models import EvaluationRow

_ONLY_IN_WHOLE_ROWS = {"input_metadata", "execution_metadata", "rollout_status", "evaluation_result", "eval_metadata"}


def default_dataset_adapter(records: Iterable[Record]) -> list[EvaluationRow]:
    """Rows from records, with common column names mapped and other columns in `dataset_info`."""
    return [to_row(record, f"Record {number}") for number, record in enumerate(records, 1)]


def to_row(record: Record, place: str) -> EvaluationRow:
    return row_and_fields(record, place)[0]


def row_and_fields(record: Record, place: str) -> tuple[EvaluationRow, Record]:
    """The fields are what the row was validated from."""
    try:
        if not isinstance(record, Mapping):
            raise Fault(f"a record must be a dict, not {excerpt(record)}")
        fields = _row_fields(record)
        return EvaluationRow.model_validate(fields), fields
    except Fault as fault:
        raise DatasetError(f"{place}: {fault}.") from None
    except ValidationError as error:
        first = error.errors()[0]
        field = excerpt(".".join(map(str, first["loc"])))
        raise DatasetError(f"{place}: {field} is invalid: {first['msg']}, in {excerpt(first['input'])}.") from None


def _row_fields(record: Record) -> Record:
    if not _ONLY_IN_WHOLE_ROWS.isdisjoint(record):
        return _whole_row(record)
    if is_exported(record):
        return exported_fields(record)
    roles = assign_roles(tuple(record))
    cells = {role: record[column] for role, column in roles.items() if not is_blank(record[column])}
    used = set(roles.values())
    info = {column: value for column, value in record.items() if column not in used}
    if isinstance(record, Cells) and len(lowered := {name.lower(): cell for name, cell in info.items()}) == len(info):
        info = lowered
    if choices := _choices(cells):
        info["choices"] = choices
    if "reset" in cells or "seed" in cells:
        info["reset"] = _reset(cells)
    is_chat = normalised(roles.get("prompt")) == "messages"
    # An environment's row needs no prompt, and neither does one that says so with an empty list of messages.
    needs_none = (is_chat and record[roles["prompt"]] == []) or ("reset" in info and "prompt" not in roles)
    if "prompt" not in cells and not needs_none:
        raise Fault(_no_prompt(record, roles))
    return {
        # Existing evals read a chat record's other keys as attributes of the row.
        **({key: record[key] for key in record if key not in ("messages", "ground_truth")} if is_chat else {}),
        "messages": _messages(cells, choices, is_chat),
        "tools": _structured(cells.get("tools"), "tools"),
        "ground_truth": _ground_truth(record.get(roles.get("ground truth", "")), cells.get("choices")),
        "input_metadata": {"row_id": as_id(cells.get("id")), "dataset_info": info or None},
    }


def _whole_row(record: Record) -> Record:
    """A row's own fields pass through. An eval that mixes them with mapped columns still gets those mapped."""
    own = {key: value for key, value in record.items() if key in _ONLY_IN_WHOLE_ROWS and value is not None}
    rest = {key: value for key, value in record.items() if key not in _ONLY_IN_WHOLE_ROWS}
    if "messages" in record or "prompt" not in assign_roles(tuple(rest)):
        return rest | own
    mapped = _row_fields(rest)
    if isinstance(metadata := own.get("input_metadata"), dict):
        own["input_metadata"] = mapped["input_metadata"] | metadata
    return mapped | own


def is_blank(value: Any) -> bool:
    if isinstance(value, str):
        return not value or value.isspace()
    return value is None or (isinstance(value, float) and math.isnan(value)) or (isinstance(value, list) and not value)


def _no_prompt(record: Record, roles: Mapping[str, str]) -> str:
    if "prompt" in roles:
        return f"{excerpt(roles['prompt'])} is empty. Fill it in, or remove the record"
    columns = ", ".join(map(excerpt, list(record)[:12])) or "none"
    return f"no column holds the prompt (found: {columns}). Name one of them {PROMPT_NAMES}, or pass a dataset_adapter"


def _structured(value: Any, role: str) -> Any:
    """A table has only text, so it holds a list or an object as JSON."""
    try:
        return parse_cell(value) if isinstance(value, str) else value
    except Fault as fault:
        raise Fault(f"the {role} must be JSON, but {excerpt(value)} is not ({fault})") from None


def _text(value: Any, role: str) -> str:
    if isinstance(value, dict | list | bytes):
        raise Fault(f"the {role} must be text, not {excerpt(value)}. Pass a dataset_adapter")
    return str(value)


def _after_system(system: list[Record], messages: Any) -> list[Any]:
    if not isinstance(messages, list) or any(isinstance(message, str) for message in messages):
        raise Fault(f"expected a list of messages, each with a role and content, not {excerpt(messages)}")
    for number, message in enumerate(messages, 1):
        # Its text would otherwise be dropped, and an empty message sent.
        if isinstance(message, dict) and "content" not in message and message.get("role") != "assistant":
            raise Fault(f"message {number} has no content, only {excerpt(list(message))}. Pass a dataset_adapter")
    if not (system and any(isinstance(message, dict) and message.get("role") == "system" for message in messages)):
        return system + messages
    if system[0] not in messages:
        raise Fault("there is a system prompt both in the messages and in its own column. Keep one")
    return messages


def _messages(cells: Record, choices: list[str], is_chat: bool) -> list[Any]:
    system = []
    if "system prompt" in cells:
        system.append({"role": "system", "content": _text(cells["system prompt"], "system prompt")})
    if (prompt := cells.get("prompt")) is None:
        return system
    if is_chat or isinstance(prompt, list):
        return _after_system(system, _structured(prompt, "messages"))
    listed = "\n".join(f"{letter}. {choice}" for letter, choice in zip(ascii_uppercase, choices, strict=False))
    parts = [_text(prompt, "prompt"), _text(cells.get("subject", ""), "input"), listed]
    return [*system, {"role": "user", "content": "\n\n".join(filter(None, parts))}]


def _choices(cells: Record) -> list[str]:
    if "choice A" in cells:
        last = max(role for role in cells if role.startswith("choice "))[-1]
        choices = [cells.get(f"choice {letter}", "") for letter in ascii_uppercase if letter <= last]
    elif "choices" in cells:
        choices = cells["choices"] = _structured(cells["choices"], "choices")
    else:
        return []
    if isinstance(choices, dict):
        letters = list(ascii_uppercase[: len(choices)])
        keyed = {str(key).upper(): choice for key, choice in choices.items()}
        choices = [keyed[letter] for letter in letters] if sorted(keyed) == letters else choices.get("text", choices)
    if not isinstance(choices, list) or len(choices) > len(ascii_uppercase):
        raise Fault(f"the choices must be a list of at most 26 texts, not {excerpt(choices)}. Pass a dataset_adapter")
    return [_text(choice, "choice") for choice in choices]


def _ground_truth(value: Any, choices: Any) -> Any:
    """Choices that bring labels of their own, as ARC's do, are shown under letters, so the answer follows."""
    labels = choices.get("label") if isinstance(choices, dict) else None
    if isinstance(labels, list) and value in labels[: len(ascii_uppercase)]:
        return ascii_uppercase[labels.index(value)]
    return value


def _reset(cells: Record) -> Record:
    reset = _structured(cells.get("reset", {}), "reset arguments")
    if not isinstance(reset, dict):
        raise Fault(f'the reset arguments must be an object such as {{"seed": 1}}, not {excerpt(reset)}')
    if "seed" not in cells:
        return reset
    if not (whole := re.fullmatch(r"\s*(-?[0-9]{1,40})(\.0+)?\s*", str(cells["seed"]))):
        raise Fault(f"the seed must be a whole number, not {excerpt(cells['seed'])}")
    seed = int(whole[1])
    if reset.get("seed", seed) != seed:
        raise Fault(f"the seed is {seed}, but {excerpt(reset['seed'])} in the reset arguments. Keep one")
    return {**reset, "seed": seed}


def as_id(value: Any) -> str | None:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return None if value is None else _text(value, "id").strip()
