"""Freeze a store in today's format, under a host name that is nobody's:

    unshare --map-root-user --uts sh -c 'hostname example && python -m tests.dataset_logger.make_fixture'

Run it once for each new format version, and keep the older files: every later release has to open them.
"""

import gzip
import os
import socket
import tempfile
from pathlib import Path

from eval_protocol import SingleTurnRolloutProcessor, evaluation_test, run_evaluation
from eval_protocol.dataset_logger import Label, _schema, logger_for, set_labels
from eval_protocol.models import CallDelta, Experiment, Message, TrainingMetadata
from tests.dataset_logger.builders import AWKWARD, log_run, make_row, sql
from tests.dataset_logger.test_export import TOKENS, tool_episode
from tests.support.model_server import ModelServer, failure, last_text

FOLDER = Path(__file__).with_name("fixtures")


def run_an_eval():
    replies = {"question 0": "four", "question 1": "five", "question 2": "four"}
    with ModelServer(lambda request: replies.get(last_text(request)) or failure(400)) as server:

        @evaluation_test(
            input_rows=[[make_row(None, index=index, answer=None) for index in range(4)]],
            completion_params=[server.params()],
            rollout_processor=SingleTurnRolloutProcessor(),
            num_runs=2,
            passed_threshold=0.9,
        )
        def test_sums(row):
            return row.get_answer() == row.ground_truth

        run_evaluation(test_sums)


def log_other_kinds(store):
    trained = {"tokens": TOKENS, "training": TrainingMetadata(step=1, group_id="g", advantage=0.5)}
    log_run(store, [trained], experiment_id="trained", name="test_training", kind="training")
    store.log(labelled := tool_episode(1, AWKWARD))
    set_labels(store, {labelled.execution_metadata.rollout_id: Label(passed=True, note="fine", source="fixture")})
    store.delete_experiment(log_run(store, [1]).experiment_id)
    store.log_experiment(run := Experiment(experiment_id="killed", name="test_killed"))
    row = make_row(None, run=run, answer=None, calls=[])
    for turn in range(3):
        row.messages.append(Message(role="assistant", content=f"turn {turn}"))
        row.execution_metadata.calls.append(CallDelta(reply=row.messages[-1]))
        store.log_progress(row, turn + 1)


if __name__ == "__main__":
    assert socket.gethostname() == "example", __doc__
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "store.db")
        os.environ.update(EP_DB_PATH=str(path), EP_OUTPUT_DIR=scratch)
        run_an_eval()
        log_other_kinds(logger_for().store)
        logger_for().store.close()
        sql(path, "VACUUM")
        (FOLDER / f"version-{_schema.VERSION}.db.gz").write_bytes(gzip.compress(path.read_bytes(), mtime=0))
