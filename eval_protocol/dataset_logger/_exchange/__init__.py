"""Rows out to files, and back in."""

from eval_protocol.dataset_logger._exchange._export import EXPORT_FORMATS, export_rows
from eval_protocol.dataset_logger._exchange._transfer import Imported, export_run, import_file

__all__ = ["EXPORT_FORMATS", "Imported", "export_rows", "export_run", "import_file"]
