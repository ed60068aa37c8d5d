"""What an environment does with its seed is found out in a run, and by replaying an episode in `ep probe`."""

import itertools
import random
import warnings

import pytest

from eval_protocol import create_rows_from_indices
from eval_protocol._engine import run_blocking
from eval_protocol.cli._probe import _lines
from eval_protocol.rollouts import EnvironmentRolloutProcessor, OpenEnvRolloutProcessor, check_seed
from eval_protocol.runner import Evaluation, Observer, Settings
from eval_protocol.training import probe
from tests.environments.support import make_config, make_row, play
from tests.support.evals import make_eval, run_one
from tests.support.openenv_server import serve, text_app

draws = itertools.count(100)


class OneQuestion:
    def reset(self, seed):
        return "What is 2+2?"

    def step(self, reply):
        return "Marked.", reply == "4", True


class HiddenSecret:
    """Every wrong guess looks the same, whatever the seed."""

    def reset(self, seed):
        self.secret = random.Random(seed).randrange(100, 10**6)
        return "Guess."

    def step(self, reply):
        return "Marked.", reply == str(self.secret), True


class NewSecret:
    def reset(self, seed):
        self.secret = next(draws)
        return "Guess."

    def step(self, reply):
        return f"It was {self.secret}.", 0, True


class Timed:
    def reset(self, seed):
        return f"Print {seed}."

    def step(self, reply):
        took = next(draws) / 7000
        log = f"Ran in {took:.4f}s. Execution time: {took}"
        return {"stdout": log, "execution_time": took, "stats": {"durationMs": took}}, 1 - took / 1e6, True


def score(row):
    return row.get_total_reward()


@pytest.mark.parametrize(
    ("kind", "reply", "in_a_run", "in_the_probe"),
    [
        (OneQuestion, "4", "6 rows opened alike", "the same results on each of 6 rows"),
        (OneQuestion, "5", "6 rows opened alike", "the same results on each of 6 rows"),
        (NewSecret, "5", "two episodes with the same seed", "played again with the same seed"),
        (HiddenSecret, "5", None, None),
        (Timed, "5", None, None),
    ],
)
def test_an_ignored_seed_is_named_and_nothing_else(model_server, kind, reply, in_a_run, in_the_probe):
    model_server.script = lambda request: reply
    evaluation = make_eval(
        score, create_rows_from_indices(6), model_server, rollout_processor=EnvironmentRolloutProcessor(kind)
    )
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        found, _ = run_blocking(probe(Evaluation.of(evaluation), Settings(), runs=2, solved_at=1, observer=Observer()))
    said = [str(warning.message) for warning in caught if "seed" in str(warning.message)]
    printed = [line for line in _lines(found) if "seed" in line]
    assert [in_a_run in text for text in said] == [True] * bool(in_a_run)
    assert [in_the_probe in text for text in printed] == [True] * bool(in_the_probe)
    assert len(model_server.requests) == 12


def test_a_server_with_one_question_is_named_in_a_single_run(model_server):
    app = text_app(lambda memory, **_: "What is 2+2?", lambda memory, said: ("Marked.", said == "4", True))
    with serve(app) as url, pytest.warns(UserWarning, match="12 rows opened alike"):
        run_one(
            score,
            create_rows_from_indices(12),
            model_server,
            rollout_processor=OpenEnvRolloutProcessor(env_base_url=url),
        )


@pytest.mark.parametrize(("seeded", "words"), [(True, None), (False, "left another secret in its state")])
async def test_a_secret_that_garbage_never_draws_out_is_seen_in_the_servers_state(model_server, seeded, words):
    from openenv.core.env_server import Action, Environment, Observation, State, create_fastapi_app

    class Guess(Action):
        message: str

    class Wordle(Environment):
        secret = ""

        def reset(self, seed=None, **_):
            self.secret = "".join(random.Random(seed if seeded else next(draws)).choices("abcdefgh", k=9))
            return Observation()

        def step(self, action):
            return Observation(done=True)

        @property
        def state(self):
            return State(episode_id=str(next(draws)), secret=self.secret)

    with serve(create_fastapi_app(Wordle, Guess, Observation)) as url:
        processor, others = OpenEnvRolloutProcessor(env_base_url=url), [make_row(name) for name in "abc"]
        played = await play(processor, model_server)
        found = await check_seed(processor, make_config({}), played, make_row, others, others)
    assert not found.held_out_is_trained_on
    assert found.warning is None if seeded else words in found.warning
