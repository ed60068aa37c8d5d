"""Rows to SQLite, with queries and the change feed."""

from typing import TYPE_CHECKING

from eval_protocol._lazy import export_lazily
from eval_protocol.dataset_logger._labels import Label as Label
from eval_protocol.dataset_logger._loggers import (
    SqliteDatasetLoggerAdapter,
    default_db_path,
    default_logger,
    logger_for,
    storage_is_enabled as storage_is_enabled,
)
from eval_protocol.dataset_logger._reading import Changes, RowScore
from eval_protocol.dataset_logger._repair import parse_row as parse_row
from eval_protocol.dataset_logger._replies import ReplyFile as ReplyFile
from eval_protocol.dataset_logger._search import search_query
from eval_protocol.dataset_logger._snapshot import bindable as bindable
from eval_protocol.dataset_logger._store import (
    SqliteEvaluationRowStore,
    claim_experiment as claim_experiment,
    count_ended as count_ended,
    labels_of as labels_of,
    log_as_json as log_as_json,
    set_labels as set_labels,
)
from eval_protocol.dataset_logger.dataset_logger import DatasetLogger

if TYPE_CHECKING:
    from eval_protocol.dataset_logger._import_export import (
        EXPORT_FORMATS,
        Imported,
        export_inputs as export_inputs,
        export_rows,
        export_run,
        import_file,
        is_failing as is_failing,
    )

__all__ = [
    "EXPORT_FORMATS",
    "Changes",
    "DatasetLogger",
    "Imported",
    "RowScore",
    "SqliteDatasetLoggerAdapter",
    "SqliteEvaluationRowStore",
    "default_db_path",
    "default_logger",
    "export_rows",
    "export_run",
    "import_file",
    "logger_for",
    "search_query",
]

export_lazily(__name__)
