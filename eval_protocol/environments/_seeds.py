"""A row decides its task, so that repeats and the episodes of a training group all play the same one."""

import hashlib
import json
from typing import Any

from eval_protocol.exceptions import ConfigurationError
from eval_protocol.models import EvaluationRow


def row_number(row: EvaluationRow) -> int:
    """A number below 2**31 that is the same for this row in every run and process."""
    identity = row.input_metadata.row_id or json.dumps([message.text for message in row.messages])
    return int.from_bytes(hashlib.sha256(identity.encode(errors="replace")).digest()[:4]) >> 1


def reset_arguments(row: EvaluationRow) -> dict[str, Any]:
    """The row's own arguments for `reset`, and a seed. A seed of None means that none is sent."""
    given = (row.input_metadata.dataset_info or {}).get("reset") or {}
    if not isinstance(given, dict):
        raise ConfigurationError(f'dataset_info["reset"] is {given!r:.80}. It should be a dict, such as {{"seed": 1}}.')
    arguments = {"seed": row_number(row), **given}
    if arguments["seed"] is None:
        del arguments["seed"]
    return arguments


def apart_from_seed(row: EvaluationRow) -> int:
    """Equal, within a process, for unplayed rows that only their seeds can make different questions."""
    arguments = {name: value for name, value in reset_arguments(row).items() if name != "seed"}
    prompt = [(message.role, message.content) for message in row.messages]
    return hash(repr([prompt, row.tools, row.ground_truth, arguments]))
