from eval_protocol.dataset_logger._loggers import SqliteDatasetLoggerAdapter

__all__ = ["SqliteDatasetLoggerAdapter"]
