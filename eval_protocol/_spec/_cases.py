"""An eval's test cases: datasets x completion parameters x keyword arguments."""

import itertools
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from eval_protocol._secrets import REDACTED, redact
from eval_protocol._spec._evaluation import SOURCES, Evaluation
from eval_protocol._text import one_line
from eval_protocol.exceptions import ConfigurationError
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
    variant_once_shown: str | None = None
    """The same as the first release wrote it, which hid less."""
    labels: tuple[str | None, ...] = ()
    """The members' names in ids and reports. They are kept out of the parameters, so nothing can send them."""
    siblings: tuple[tuple[CompletionParams, str | None], ...] = ()
    """All the eval's parameters with their labels, this case's included."""
    dataset: int = 0
    """The place of `data` among the eval's `datasets`."""
    datasets: int = 1
    dataset_name: str = ""
    """Set when the eval has several datasets."""

    def label(self, member: int) -> str | None:
        return self.labels[member] if member < len(self.labels) else None

    @property
    def id(self) -> str:
        names = (self.label(member) or params_id(params) for member, params in enumerate(self.members))
        ids = "+".join(filter(None, names))[:_LONGEST_ID]
        return ids or f"{_NOUNS[self.source]}(len={len(self.data)})"

    def __repr__(self) -> str:
        return f"<Case {self.id}>"


def params_id(params: CompletionParams) -> str:
    if label := _labelled(params)[1]:
        return label
    scalars = (value for _, value in sorted(redact(params).items()) if isinstance(value, str | int | float))
    return ":".join(str(value) for value in scalars if value != REDACTED)[:_LONGEST_ID]


def cases_of(evaluation: Evaluation) -> list[Case]:
    source = next(name for name in SOURCES if getattr(evaluation, name) is not None)
    entries = tuple(_labelled(entry or {}) for entry in evaluation.completion_params or [None])
    groups = [entries] if evaluation.mode == "groupwise" else [(entry,) for entry in entries]
    all_kwargs = evaluation.evaluation_test_kwargs or [None]
    datasets = _datasets(evaluation, source)
    combinations = list(itertools.product(enumerate(datasets), groups, all_kwargs))
    return [
        Case(
            str(slot),
            source,
            data,
            tuple(params for params, _ in group),
            kwargs or {},
            of=len(combinations),
            labels=tuple(label for _, label in group),
            siblings=entries,
            dataset=place,
            datasets=len(datasets),
            dataset_name=_dataset_name(datasets, place) if len(datasets) > 1 else "",
        )
        for slot, ((place, data), group, kwargs) in enumerate(combinations)
    ]


def _labelled(entry: Mapping[str, Any]) -> tuple[CompletionParams, str | None]:
    params = dict(entry)
    label = params.pop("label", None)
    if not isinstance(label, str | int | float | None):
        raise ConfigurationError(f"label in completion_params is a {type(label).__name__}. Give the case a short name.")
    return params, None if label is None else one_line(str(label), _LONGEST_ID) or None


def _dataset_name(datasets: list[Sequence[Any]], place: int) -> str:
    """Its file's name, where that tells it from the others."""
    firsts = [data[0] if isinstance(data, list) and data else None for data in datasets]
    files = [os.path.basename(first.partition("?")[0]) if isinstance(first, str) else "" for first in firsts]
    return files[place] if files[place] and files.count(files[place]) == 1 else f"dataset {place + 1}"


def _datasets(evaluation: Evaluation, source: str) -> list[Sequence[Any]]:
    given = getattr(evaluation, source)
    if source in ("input_messages", "input_rows"):
        return list(given)
    items = list(given) if isinstance(given, list | tuple) else [given]
    if source == "data_loaders":
        return [[loader] for loader in items]
    files = [os.fspath(item) if isinstance(item, os.PathLike) else item for item in items]
    return [files] if evaluation.combine_datasets else [[file] for file in files]
