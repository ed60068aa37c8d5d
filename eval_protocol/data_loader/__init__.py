"""Files to rows."""

from typing import TYPE_CHECKING

from eval_protocol._lazy import export_lazily
from eval_protocol.data_loader._columns import default_dataset_adapter, row_and_fields as row_and_fields
from eval_protocol.data_loader._faults import Record as Record
from eval_protocol.data_loader._sources import load_records, load_rows, read as read

if TYPE_CHECKING:
    from eval_protocol.data_loader._labels import LabelLine as LabelLine, read_label_lines as read_label_lines
    from eval_protocol.data_loader._loaders import DynamicDataLoader, EvaluationRowJsonlDataLoader, InlineDataLoader
    from eval_protocol.data_loader.models import DataLoaderResult, EvaluationDataLoader

__all__ = [
    "DataLoaderResult",
    "DynamicDataLoader",
    "EvaluationDataLoader",
    "EvaluationRowJsonlDataLoader",
    "InlineDataLoader",
    "default_dataset_adapter",
    "load_records",
    "load_rows",
]

export_lazily(__name__)
