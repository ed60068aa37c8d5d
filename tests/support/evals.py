"""Short ways to build and run evals in tests."""

from eval_protocol import EvaluationRow, Message, NoOpRolloutProcessor, evaluation_test, run_evaluation
from eval_protocol.dataset_logger import logger_for
from eval_protocol.rollouts import BackoffConfig, ExceptionHandlerConfig


def question(text, truth=None, row_id=None, answer=None):
    messages = [Message(role="user", content=text)]
    if answer is not None:
        messages.append(Message(role="assistant", content=answer))
    return EvaluationRow(messages=messages, ground_truth=truth, input_metadata={"row_id": row_id})


def sums(count):
    """Questions that the scripted server answers correctly by default."""
    return [question(f"What is {n}+1?", str(n + 1), f"q{n}") for n in range(count)]


def is_right(row):
    return row.get_answer() == row.ground_truth


def quick_retries(**backoff):
    return ExceptionHandlerConfig(backoff_config=BackoffConfig(**{"base_delay": 0.001, **backoff}))


def make_eval(function, rows, server=None, **arguments):
    """An eval on the scripted server, or on the rows as they are when there is none."""
    if server is not None:
        arguments.setdefault("completion_params", [server.params()])
    else:
        arguments.setdefault("rollout_processor", NoOpRolloutProcessor())
    arguments.setdefault("exception_handler_config", quick_retries())
    return evaluation_test(input_rows=[rows], **arguments)(function)


def run_one(function, rows, server=None, settings=None, **arguments):
    (result,) = run_evaluation(make_eval(function, rows, server, **arguments), settings=settings)
    return result


def stored_rows(result):
    return list(logger_for().store.iter_rows(result.experiment.experiment_id))
