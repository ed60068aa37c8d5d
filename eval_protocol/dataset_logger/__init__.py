"""Rows to SQLite, with queries and the change feed."""

from eval_protocol.dataset_logger._loggers import (
    SqliteDatasetLoggerAdapter,
    default_db_path,
    default_logger,
    logger_for,
)
from eval_protocol.dataset_logger._reading import Changes, RowScore
from eval_protocol.dataset_logger._search import search_query
from eval_protocol.dataset_logger._store import SqliteEvaluationRowStore
from eval_protocol.dataset_logger.dataset_logger import DatasetLogger

__all__ = [
    "Changes",
    "DatasetLogger",
    "RowScore",
    "SqliteDatasetLoggerAdapter",
    "SqliteEvaluationRowStore",
    "default_db_path",
    "default_logger",
    "logger_for",
    "search_query",
]
