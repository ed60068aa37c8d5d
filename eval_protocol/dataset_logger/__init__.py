"""Rows to SQLite, with queries and the change feed."""

from eval_protocol.dataset_logger.dataset_logger import DatasetLogger

default_logger: DatasetLogger = None  # type: ignore[assignment]

__all__ = ["DatasetLogger", "default_logger"]
