"""Two evals with different processors and scorers, and a curriculum over both, for `ep train`."""

import itertools
import os
import signal

from eval_protocol import EvaluationRow, Message, evaluation_test
from eval_protocol.rollouts import EnvironmentRolloutProcessor
from tests.training.tiny import Colours, numbered_rows

PARAMS = [{"model": "openai/replaced-by-the-trainer", "max_tokens": 1}]
OPPOSITES = {"up": "down", "down": "up"}
ROWS = [
    EvaluationRow(messages=[Message(role="user", content=" ".join([*start, word]))], ground_truth=OPPOSITES[word])
    for word in OPPOSITES
    for length in range(4)
    for start in itertools.product(["system", "left", "right"], repeat=length)
]


@evaluation_test(
    input_rows=[numbered_rows(60)], completion_params=PARAMS, rollout_processor=EnvironmentRolloutProcessor(Colours)
)
def colours(row):
    return row.get_total_reward()


@evaluation_test(input_rows=[ROWS], completion_params=PARAMS)
def opposites(row):
    return row.get_answer().strip() == row.ground_truth


@evaluation_test(input_rows=[ROWS], completion_params=PARAMS)
def best_at_step_two(row):
    """What the model says moves the weights, and the step decides which of them are the best."""
    training = row.execution_metadata.training
    return row.get_turn_tokens()[0].completion_ids[0] / 12 - 10 * abs(training.step - 2) if training else 0


def widening(progress):
    """Depends on its own state and on the rewards so far, so a run that lost either would play other rows."""
    if os.environ.get("KILL_AT_STEP") == str(progress.step):
        os.kill(os.getpid(), signal.SIGKILL)
    progress.state["calls"] = progress.state.get("calls", 0) + 1
    return [one for one in progress.candidates if not one.rewards][: 4 + 3 * progress.state["calls"]]
