"""One experiment while it runs: it stamps its rows, counts them as they end, and hands them back in order."""

import heapq
import json
import os
import time
from array import array
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from typing import Any

from eval_protocol._engine._jobs import Lane
from eval_protocol._results import ExperimentResult, RowBrief, Tally
from eval_protocol._secrets import redact
from eval_protocol._spec import MustPass
from eval_protocol._spool import Spool
from eval_protocol.dataset_logger import (
    DatasetLogger,
    SqliteDatasetLoggerAdapter,
    SqliteEvaluationRowStore,
    count_ended,
    log_as_json,
    parse_row,
)
from eval_protocol.models import (
    EvalMetadata,
    EvaluationRow,
    Experiment,
    Status,
    forget_scoring_calls,
    forget_scoring_remarks,
    generate_id,
    parse_json,
    remarks_of,
    set_remarks,
)

_EXAMPLES = 5


class Track(Lane):
    def __init__(self, experiment: Experiment, logger: DatasetLogger, version: str) -> None:
        super().__init__(logger)
        self.keeps_only_the_last = isinstance(logger, SqliteDatasetLoggerAdapter)
        self.experiment = experiment
        self.tally = Tally()
        self.notes: list[Callable[[], str]] = []
        """Remarks for the user, worded when the experiment ends."""
        self.must_pass: MustPass | None = None
        self.reused = 0
        """Rows that an earlier run had finished, which say nothing about this one's speed."""
        self.run_ids = [generate_id() for _ in range(experiment.num_runs)]
        self.started = time.monotonic()
        self._version = version
        self._params = json.dumps(json.loads(experiment.to_json())["completion_params"])
        self._ended = Spool()
        self._places = array("Q")
        self._scored = bytearray()
        self._lowest: list[tuple[float, int, int]] = []

    def stamp(self, row: EvaluationRow, row_index: int, run_index: int, rollout_id: str) -> EvaluationRow:
        """Make `row` this experiment's, waiting for its score."""
        experiment, execution, inputs = self.experiment, row.execution_metadata, row.input_metadata
        execution.invocation_id = experiment.invocation_id
        execution.experiment_id = experiment.experiment_id
        execution.run_id = self.run_ids[run_index]
        execution.rollout_id = rollout_id
        execution.row_index, execution.run_index = row_index, run_index
        execution.experiment_duration_seconds = execution.training = None
        inputs.session_data = {**(inputs.session_data or {}), "mode": experiment.mode}
        row.pid = os.getpid()
        row.eval_metadata = EvalMetadata(
            name=experiment.name,
            description=experiment.description,
            version=self._version,
            status=Status.eval_running(),
            num_runs=experiment.num_runs,
            aggregation_method=experiment.aggregation_method,
            passed_threshold=experiment.passed_threshold,
        )
        return row

    def begin(
        self, row: EvaluationRow, row_index: int, run_index: int, rollout_id: str, *, plays: bool = True
    ) -> EvaluationRow:
        """Stamp a dataset's row, which may be an earlier run's export. Unless it is to be played, it is the rollout."""
        execution = self.stamp(row, row_index, run_index, rollout_id).execution_metadata
        row.created_at = datetime.now(UTC)
        row.input_metadata.completion_params = json.loads(self._params)
        if not plays:
            return forget_scoring_calls(forget_scoring_remarks(row))
        if execution.calls:
            execution.calls = None
        if remarks_of(row):
            set_remarks(row, {})
        if not row.rollout_status.is_running():
            row.rollout_status, row.evaluation_result = Status.rollout_running(), None
            execution.usage = execution.cost_metrics = execution.tokens = execution.token_error = None
        return row

    def log(self, row: EvaluationRow) -> str | None:
        logger = self.logger
        # A subclass of either has its own `log`.
        if type(logger) is SqliteDatasetLoggerAdapter and type(logger.store) is SqliteEvaluationRowStore:
            return log_as_json(logger.store, row)
        return super().log(row)

    def count(self, row: EvaluationRow, stored: str | None) -> None:
        execution, score = row.execution_metadata, row.get_score()
        place = (execution.row_index or 0) * self.experiment.num_runs + (execution.run_index or 0)
        self.tally.add(row)
        if not stored and row.input_metadata.completion_params != self.experiment.completion_params:
            # A processor has set its own.
            row.input_metadata.completion_params = redact(row.input_metadata.completion_params or {})
        if score is not None:
            keep = heapq.heappush if len(self._lowest) < _EXAMPLES else heapq.heappushpop
            keep(self._lowest, (-score, -place, len(self._ended)))
        self._places.append(place)
        self._scored.append(score is not None)
        self._ended.append((stored or row.to_json()).encode())

    def result(self, *, complete: bool) -> ExperimentResult:
        experiment = self.experiment
        experiment.status = "finished" if complete else "aborted"
        experiment.duration_seconds = (experiment.duration_seconds or 0) + time.monotonic() - self.started
        experiment.summary = self.tally.summary(experiment.aggregation_method, experiment.num_runs)
        lowest = [parse_row(self._ended[index].decode()) for *_, index in sorted(self._lowest, reverse=True)]
        result = ExperimentResult(
            experiment=experiment,
            summary=experiment.summary,
            examples=[RowBrief.of(row) for row in lowest],
            notes=[*(text for note in self.notes if (text := note())), *experiment.summary.remarks],
        )
        result.scores = self.tally.scores_by_question()
        result._rows = self
        return result

    def check_stored(self) -> None:
        """Call it once the figures are made. If the store has lost rows, the record must not claim to be whole."""
        experiment, logger = self.experiment, self.logger
        if not isinstance(logger, SqliteDatasetLoggerAdapter):
            return
        # Rows that were written after their run was deleted return to it with its record.
        logger.log_experiment(experiment.model_copy(update={"status": "running", "summary": None, "passed": None}))
        ended = self.tally.outcomes.total()
        if (stored := count_ended(logger.store, experiment.experiment_id)) < ended:
            experiment.status, experiment.passed = "aborted", False
            experiment.summary = logger.store.summarize(experiment)
            experiment.failures.append(
                f"The store {logger.store.db_path} has only {stored:,} of this run's {ended:,} rows: it, or the run, "
                "was deleted in mid-run."
            )

    def __iter__(self) -> Iterator[EvaluationRow]:
        return (parse_row(json.dumps(record)) for record, _ in self.records())

    def records(self) -> Iterator[tuple[dict[str, Any], bool]]:
        """Each ended row as JSON values, in dataset order and with the experiment's figures, and whether it scored."""
        experiment, summary = self.experiment, self.experiment.summary
        for index in sorted(range(len(self._places)), key=self._places.__getitem__):
            record = parse_json(self._ended[index])
            record["execution_metadata"]["experiment_duration_seconds"] = experiment.duration_seconds
            if record["eval_metadata"]:
                record["eval_metadata"]["passed"] = experiment.passed
            if summary and (result := record["evaluation_result"]):
                for name, value in (("agg_score", summary.score), ("standard_error", summary.standard_error)):
                    result[name] = value if result.get(name) is None else result[name]
            yield record, bool(self._scored[index])
