"""A trainer's own dataset may give each prompt its arguments for `reset`. TRL shows a rollout function no column."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from eval_protocol.exceptions import ConfigurationError
from eval_protocol.training._trl._prompts import text_of

_COLUMNS = ("reset", "seed")
_WAY_OUT = "Make the rows an eval's dataset and use prepare_training, whose prompts name their rows."


class ResetColumn:
    """Finds a prompt's arguments by its text."""

    def __init__(self, trainer: Any) -> None:
        evaluated = trainer.eval_dataset
        self._training = _by_prompt([trainer.train_dataset])
        self._evaluation = _by_prompt(list(evaluated.values()) if isinstance(evaluated, Mapping) else [evaluated])

    def of(self, prompt: Any, *, training: bool) -> dict[str, Any] | None:
        own, other = (self._training, self._evaluation) if training else (self._evaluation, self._training)
        return own.get(_key(prompt), None if training else other.get(_key(prompt)))


def _by_prompt(datasets: list[Any]) -> dict[str, dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {}
    for dataset in datasets:
        if not (names := [name for name in _COLUMNS if name in _column_names(dataset)]):
            continue
        if not hasattr(dataset, "__len__"):
            raise ConfigurationError(f"The {names[0]} column of a streamed dataset cannot be looked up. {_WAY_OUT}")
        for record in dataset.select_columns(["prompt", *names]) if hasattr(dataset, "select_columns") else dataset:
            arguments = _arguments(record)
            if found.setdefault(_key(record["prompt"]), arguments) != arguments:
                raise ConfigurationError(
                    f"The dataset's {' or '.join(names)} column differs between rows with the prompt "
                    f"{record['prompt']!r:.80}, and TRL shows a rollout function only the prompt. {_WAY_OUT}"
                )
    return found


def _column_names(dataset: Any) -> list[str]:
    if dataset is None:
        return []
    return list(getattr(dataset, "column_names", None) or next(iter(dataset), ()))


def _arguments(record: Mapping[str, Any]) -> dict[str, Any]:
    given = record.get("reset") or {}
    if isinstance(given, str):
        with suppress(ValueError):
            given = json.loads(given)
    if not isinstance(given, dict):
        raise ConfigurationError(f'The reset column has {given!r:.80}. It should be a dict, such as {{"seed": 1}}.')
    # Arrow gives every row every key, and fills the gaps with None.
    pairs = [("seed", record.get("seed")), *given.items()]
    return {name: value for name, value in pairs if value is not None}


def _key(prompt: Any) -> str:
    return json.dumps(prompt if isinstance(prompt, str) else [(m["role"], text_of(m)) for m in prompt])
