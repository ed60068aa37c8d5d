"""A row decides its task, so that repeats and the episodes of a training group all play the same one."""

import hashlib
import json
import warnings
from typing import Any

from eval_protocol.exceptions import ConfigurationError
from eval_protocol.models import EvaluationRow

_STEPS_WATCHED = 4
_MOST_REMEMBERED = 4096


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


class Notices:
    """Warnings that an experiment gives once, and the evidence for the one about seeds."""

    def __init__(self) -> None:
        self._given: set[str] = set()
        self._outcomes: dict[int, int] = {}

    def warn(self, topic: str, message: str) -> None:
        if topic not in self._given:
            self._given.add(topic)
            warnings.warn(message, stacklevel=2)

    def seed_is_ignored(self, evidence: str) -> None:
        self.warn(
            "seed",
            f"The environment ignores the seed: {evidence}. Repeats of a row, compared runs and the episodes of a "
            "training group may each get a different task.",
        )

    def watch(self, past: int, step: int, cause: Any, observation: Any) -> int:
        """Compare with any episode that had the same `past` and `cause`. Returns the past of the next step.

        The first observation is not enough: every game of Wordle opens with the same words.
        """
        if step >= _STEPS_WATCHED or "seed" in self._given:
            return past
        if isinstance(observation, dict):
            observation = {name: value for name, value in observation.items() if not _is_bookkeeping(name)}
        key, outcome = hash((past, repr(cause))), hash(repr(observation))
        if len(self._outcomes) < _MOST_REMEMBERED:
            self._outcomes.setdefault(key, outcome)
        if self._outcomes.get(key, outcome) != outcome:
            self.seed_is_ignored("two episodes with the same seed and the same actions got different observations")
        return key


def _is_bookkeeping(name: str) -> bool:
    return name in ("metadata", "info", "episode_id", "session_id", "timestamp")
