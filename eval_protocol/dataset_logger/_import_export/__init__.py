"""Rows out to files, and back in."""

from eval_protocol.dataset_logger._import_export._export import EXPORT_FORMATS, export_rows
from eval_protocol.dataset_logger._import_export._inputs import export_inputs, is_failing
from eval_protocol.dataset_logger._import_export._transfer import Imported, export_run, import_file

__all__ = ["EXPORT_FORMATS", "Imported", "export_inputs", "export_rows", "export_run", "import_file", "is_failing"]
