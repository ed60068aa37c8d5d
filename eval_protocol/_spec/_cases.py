"""An eval's test cases: datasets x completion parameters x keyword arguments."""

import itertools
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from eval_protocol._secrets import REDACTED, redact
from eval_protocol._spec._evaluation import SOURCES, Evaluation
from eval_protocol.models import CompletionParams

_LONGEST_ID = 200
_NOUNS = {"input_messages": "messages", "input_rows": "rows", "input_dataset": "dataset", "data_loaders": "dataset"}


@dataclass(frozen=True, repr=False)
class Case:
    slot: str
    """Its place among the eval's cases, which stays the same when a parameter's value changes."""
    source: str
    """Which of the four data arguments `data` came from."""
    data: Sequence[Any]
    """Conversations, rows, files or loaders, which together make one dataset."""
    members: tuple[CompletionParams, ...]
    """One experiment each. Only a groupwise case has several."""
    kwargs: Mapping[str, Any]
    of: int = 1
    """How many cases the eval has."""
    variant: str = ""
    """The pytest parameters that it runs with."""

    @property
    def id(self) -> str:
        ids = "+".join(filter(None, map(params_id, self.members)))[:_LONGEST_ID]
        return ids or f"{_NOUNS[self.source]}(len={len(self.data)})"

    def __repr__(self) -> str:
        return f"<Case {self.id}>"


def params_id(params: CompletionParams) -> str:
    scalars = (value for _, value in sorted(redact(params).items()) if isinstance(value, str | int | float))
    return ":".join(str(value) for value in scalars if value != REDACTED)[:_LONGEST_ID]


def cases_of(evaluation: Evaluation) -> list[Case]:
    source = next(name for name in SOURCES if getattr(evaluation, name) is not None)
    params = [dict(entry or {}) for entry in evaluation.completion_params or [None]]
    groups = [tuple(params)] if evaluation.mode == "groupwise" else [(entry,) for entry in params]
    all_kwargs = evaluation.evaluation_test_kwargs or [None]
    combinations = list(itertools.product(_datasets(evaluation, source), groups, all_kwargs))
    return [
        Case(str(slot), source, data, members, kwargs or {}, of=len(combinations))
        for slot, (data, members, kwargs) in enumerate(combinations)
    ]


def _datasets(evaluation: Evaluation, source: str) -> list[Sequence[Any]]:
    given = getattr(evaluation, source)
    if source in ("input_messages", "input_rows"):
        return list(given)
    items = list(given) if isinstance(given, list | tuple) else [given]
    if source == "data_loaders":
        return [[loader] for loader in items]
    files = [os.fspath(item) if isinstance(item, os.PathLike) else item for item in items]
    return [files] if evaluation.combine_datasets else [[file] for file in files]
