"""The million-row store of the viewer's benchmark, written through the store's own API."""

import itertools
import random

from eval_protocol.dataset_logger import SqliteEvaluationRowStore
from eval_protocol.models import EvaluateResult, EvaluationRow, Experiment, Message, Status, TrainingMetadata, Usage
from tests.server.support import finish_run

# Word n has weight 1/n, as in real text: `w1` is in nearly every row, and `w19000` in a few hundred.
WORDS = [f"w{rank}" for rank in range(1, 20_001)]
WEIGHTS = list(itertools.accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))


def rows_of(run, questions, source):
    """One row object, changed for each rollout, since building a million would take longer than storing them."""
    question, answer = Message(role="user"), Message(role="assistant")
    row = EvaluationRow(messages=[question, answer])
    row.input_metadata.completion_params = run.completion_params
    execution = row.execution_metadata
    execution.experiment_id, execution.invocation_id = run.experiment_id, run.invocation_id
    finished, failed = Status.rollout_finished(), Status.error("HTTP 500 from the model server")
    for index in range(questions):
        question.content = " ".join(source.choices(WORDS, cum_weights=WEIGHTS, k=20))
        row.ground_truth, ease = str(index % 1000), source.random()
        row.input_metadata.row_id, row.input_metadata.dataset_info = f"q{index}", {"topic": f"topic {index % 8}"}
        for repeat in range(run.num_runs):
            execution.rollout_id = f"{run.experiment_id}-{index:06}-{repeat}"
            execution.row_index, execution.run_index = index, repeat
            execution.rollout_duration_seconds = source.random()
            execution.usage = Usage(prompt_tokens=30, completion_tokens=50, total_tokens=source.randrange(80, 400))
            if run.kind == "training":
                execution.training = TrainingMetadata(step=index // 16, group_id=f"g{index}", advantage=0.0)
            answer.content = " ".join(source.choices(WORDS, cum_weights=WEIGHTS, k=40))
            broke = source.random() < 0.002
            row.rollout_status = failed if broke else finished
            row.evaluation_result = None if broke else EvaluateResult(score=source.random() < ease, reason="compared")
            yield row


def new_run(key, name, model="openai/model-0", **fields):
    params = {"model": model}
    return Experiment(experiment_id=key, invocation_id=key, name=name, model=model, completion_params=params, **fields)


def write_run(store, run, rows):
    store.log_experiment(run)
    finish_run(store, run, rows)


def build(path):
    """1,000 runs of 300 rows, two of 50,000, a training run of 100,000, and one run of 500,000."""
    store, source = SqliteEvaluationRowStore(path), random.Random(0)
    plan = [(new_run(f"small-{n}", f"test_{n % 20}", f"openai/model-{n % 3}"), 300) for n in range(1_000)]
    plan += [(new_run(f"medium-{side}", "test_medium"), 50_000) for side in "ab"]
    plan += [(new_run("training", "test_training", kind="training", num_runs=8), 12_500)]
    plan += [(new_run("large", "test_large", num_runs=4), 125_000)]
    for run, questions in plan:
        write_run(store, run, rows_of(run, questions, source))
    store.close()
