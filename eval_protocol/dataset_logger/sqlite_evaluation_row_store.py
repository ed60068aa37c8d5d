from eval_protocol.dataset_logger._store import SqliteEvaluationRowStore

__all__ = ["SqliteEvaluationRowStore"]
