"""Stores to look at, and the real server in a process of its own."""

import re
import signal
import subprocess
import sys

from eval_protocol._results._tally import Tally
from eval_protocol.models import EvaluateResult, EvaluationRow, Experiment, Message, MetricResult, Status


def make_row(run, index=0, score=1.0, *, repeat=0, question=None, answer="yes", reason=None, **execution):
    """`score` is a number, None for a running row, or text for a row that failed with that cause."""
    row = EvaluationRow(
        messages=[Message(role="user", content=question or f"Question {index}?")],
        input_metadata={"row_id": f"q{index}", "completion_params": run.completion_params},
        ground_truth="yes",
        execution_metadata={
            "experiment_id": run.experiment_id,
            "invocation_id": run.invocation_id,
            "rollout_id": f"{run.experiment_id}-{index}-{repeat}",
            "row_index": index,
            "run_index": repeat,
            **execution,
        },
        eval_metadata={"name": run.name, "num_runs": run.num_runs, "aggregation_method": "mean"},
    )
    if isinstance(score, str):
        row.rollout_status = Status.error(score)
    elif score is not None:
        row.messages.append(Message(role="assistant", content=answer))
        row.rollout_status = Status.rollout_finished()
        row.evaluation_result = EvaluateResult(score=score, reason=reason)
    return row


def start_run(store, experiment_id="run", *, name="test_math", model="openai/small", **fields):
    run = Experiment(experiment_id=experiment_id, name=name, model=model, completion_params={"model": model}, **fields)
    store.log_experiment(run)
    store.flush()
    return run


def write(store, *rows):
    for row in rows:
        store.log(row)
    store.flush()


def finish_run(store, run, rows):
    tally = Tally()
    for row in rows:
        tally.add(row)
        store.log(row)
    run.status, run.summary, run.total = "finished", tally.summary(num_runs=run.num_runs), tally.outcomes.total()
    store.log_experiment(run)
    store.flush()
    return run


def add_run(store, experiment_id, scores, **fields):
    """A finished run. Each of `scores` is a question's score, or a list with one for each repeat."""
    questions = [entry if isinstance(entry, list) else [entry] for entry in scores]
    run = start_run(store, experiment_id, num_runs=len(questions[0]), **fields)
    rows = [make_row(run, i, score, repeat=r) for i, repeats in enumerate(questions) for r, score in enumerate(repeats)]
    return finish_run(store, run, rows)


def add_priced_run(store, experiment_id, scores, dollars=0.001):
    """Question n takes n + 1 seconds, and is judged at half the policy's cost."""
    run = start_run(store, experiment_id, model=f"openai/{experiment_id}")
    usage, cost = {"total_tokens": 100}, {"total_cost_dollar": dollars}
    judged = {"role": "judge", "reply": {"role": "assistant"}, "cost": {"total_cost_dollar": (dollars or 0) / 2}}
    rows = [
        make_row(run, i, score, usage=usage, cost_metrics=cost, rollout_duration_seconds=i + 1, calls=[judged])
        for i, score in enumerate(scores)
    ]
    for index, row in enumerate(rows):
        row.input_metadata.dataset_info = {"topic": "odd" if index % 2 else "even"}
    return finish_run(store, run, rows)


def add_steered_run(store):
    """Training with a replaced group, then a step that is as older rows were and still runs; and its validation."""
    run = start_run(store, kind="training")
    for index, (step, scores) in enumerate([(1, [1, 1]), (1, [1, 0, "failed"]), (2, [1, None])]):
        for repeat, score in enumerate(scores):
            stamps = {"replaced": index == 0, "invalid_actions": 2 * index, "tool_errors": 1 - index}
            training = {"step": step, "group_id": f"g{index}", **(stamps if step == 1 else {})}
            row = make_row(run, index, score, repeat=repeat, training=training)
            if step == 1 and row.evaluation_result:
                brief = MetricResult(score=score, reason="", is_score_valid=bool(score))
                row.evaluation_result.metrics = {"right": MetricResult(score=score, reason=""), "brief": brief}
            write(store, row)
    checked = start_run(store, "checked", kind="training", fingerprint={"_validates": "run"})
    write(store, *(make_row(checked, n, n / 2, training={"step": n, "group_id": f"v{n}"}) for n in (0, 2)))
    return run


class Viewer:
    """`ep logs`, on a free port. Its error output goes to a file beside the store."""

    def __init__(self, db_path, *arguments):
        self._command = [sys.executable, "-c", "from eval_protocol.cli import main; main()", "logs", "--db", db_path]
        self._arguments = arguments
        self._errors = db_path.with_name("viewer-errors.txt")
        self.port = 0

    def start(self):
        with self._errors.open("w") as errors:
            command = [*self._command, "--port", str(self.port), *self._arguments]
            self.process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, text=True)
        first_line = self.process.stdout.readline()
        assert first_line.startswith("Viewer: "), self.errors()
        self.link = first_line.split()[1]
        self.port = int(re.search(r":(\d+)", self.link)[1])
        self.url = f"http://127.0.0.1:{self.port}"
        self.socket_url = f"ws://127.0.0.1:{self.port}/ws"
        return self

    def stop(self, how=signal.SIGINT):
        self.process.send_signal(how)
        try:
            self.process.communicate(timeout=30)
        finally:
            self.process.kill()

    def errors(self):
        return self._errors.read_text()

    def __enter__(self):
        return self.start()

    def __exit__(self, *exc_info):
        if self.process.poll() is None:
            self.stop()
