"""The ready-made data loaders."""

import inspect
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from eval_protocol.data_loader._sources import load_rows
from eval_protocol.data_loader.models import DataLoaderResult, EvaluationDataLoader
from eval_protocol.exceptions import ConfigurationError
from eval_protocol.models import EvaluationRow, Message


@dataclass(kw_only=True)
class InlineDataLoader(EvaluationDataLoader):
    """Rows written in the eval's file. Each list in `messages` becomes one more row."""

    rows: Sequence[EvaluationRow] | None = None
    messages: Sequence[Sequence[Message]] | None = None
    id: str = "inline"
    description: str | None = None

    def __post_init__(self) -> None:
        if self.rows is None and self.messages is None:
            raise ConfigurationError("InlineDataLoader needs rows or messages.")
        if any(isinstance(conversation, Message | dict) for conversation in self.messages or ()):
            raise ConfigurationError("InlineDataLoader's messages are one list per row: [[Message(...)], ...].")

    def variants(self) -> Sequence[Callable[[], DataLoaderResult]]:
        return [self._load]

    def _load(self) -> DataLoaderResult:
        rows = [*(self.rows or ()), *(EvaluationRow(messages=list(messages)) for messages in self.messages or ())]
        return DataLoaderResult(rows, type(self).__name__, self.id, self.description)


@dataclass(kw_only=True)
class DynamicDataLoader(EvaluationDataLoader):
    """Rows from functions, which are called when the eval runs. Each function is one variant."""

    generators: Sequence[Callable[[], list[EvaluationRow]]]

    def variants(self) -> Sequence[Callable[[], DataLoaderResult]]:
        return [partial(self._load, generator) for generator in self.generators]

    def _load(self, generator: Callable[[], list[EvaluationRow]]) -> DataLoaderResult:
        named = generator.func if isinstance(generator, partial) else generator
        name = getattr(named, "__name__", type(named).__name__)
        return DataLoaderResult(generator(), type(self).__name__, name, inspect.getdoc(named))


@dataclass(kw_only=True)
class EvaluationRowJsonlDataLoader(EvaluationDataLoader):
    """Rows from a JSONL file, or from anything else that `load_rows` reads."""

    jsonl_path: str | os.PathLike[str]
    id: str = "jsonl"
    description: str | None = None

    def variants(self) -> Sequence[Callable[[], DataLoaderResult]]:
        return [self._load]

    def _load(self) -> DataLoaderResult:
        return DataLoaderResult(list(load_rows(self.jsonl_path)), type(self).__name__, self.id, self.description)
