"""What a custom data loader is built from."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from eval_protocol.exceptions import DatasetError
from eval_protocol.models import EvaluationRow

__all__ = ["DataLoaderResult", "EvaluationDataLoader"]


@dataclass
class DataLoaderResult:
    """One variant's rows. With `preprocessed=True`, the loader's `preprocess_fn` leaves them alone."""

    rows: list[EvaluationRow]
    type: str
    variant_id: str
    variant_description: str | None = None
    preprocessed: bool = False


@dataclass(kw_only=True)
class EvaluationDataLoader(ABC):
    """Implement `variants`. The rows of all variants together are one dataset."""

    preprocess_fn: Callable[[list[EvaluationRow]], list[EvaluationRow]] | None = None

    @abstractmethod
    def variants(self) -> Sequence[Callable[[], DataLoaderResult]]: ...

    def load(self) -> list[DataLoaderResult]:
        """Each variant's rows, as preprocessed copies whose `dataset_info` says where they came from."""
        return [self._prepare(variant()) for variant in self.variants()]

    def _prepare(self, result: DataLoaderResult) -> DataLoaderResult:
        rows = _copies(result.rows, f"The data loader {result.variant_id!r}")
        loaded = len(rows)
        if self.preprocess_fn and not result.preprocessed:
            rows = _copies(self.preprocess_fn(rows), "preprocess_fn")
            result = replace(result, preprocessed=True)
        origin = {
            "data_loader_type": result.type,
            "data_loader_variant_id": result.variant_id,
            "data_loader_variant_description": result.variant_description,
            "data_loader_preprocessed": result.preprocessed,
            "data_loader_num_rows": loaded,
            "data_loader_num_rows_after_preprocessing": len(rows),
        }
        for index, row in enumerate(rows):
            metadata = row.input_metadata
            metadata.dataset_info = {**(metadata.dataset_info or {}), **origin, "data_loader_row_idx": index}
        return replace(result, rows=rows)


def _copies(rows: list[EvaluationRow], giver: str) -> list[EvaluationRow]:
    given = list(rows) if isinstance(rows, Iterable) else [rows]
    for row in given:
        if not isinstance(row, EvaluationRow):
            raise DatasetError(f"{giver} must give a list of EvaluationRow, but gave a {type(row).__name__}.")
    return [row.model_copy(deep=True) for row in given]
