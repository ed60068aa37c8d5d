"""Turns are batched across episodes, and environments step at the same time."""

import asyncio
import threading

import pytest

from eval_protocol.exceptions import ConfigurationError
from eval_protocol.training import prepare_training
from eval_protocol.training._batches import _generation
from eval_protocol.training._trl._own_model import OwnModel
from tests.training.tiny import Colours, colour_eval, first_batch, numbered_rows, stored


@pytest.fixture
def rounds(monkeypatch):
    """How many turns each call of the model had."""
    sizes, generate = [], OwnModel.generate

    def counted(self, requests):
        assert threading.current_thread() is threading.main_thread()
        sizes.extend([len(requests)] if requests else [])
        return generate(self, requests)

    monkeypatch.setattr(OwnModel, "generate", counted)
    return sizes


def test_each_round_holds_every_episode_that_is_still_going(trainer_for, rounds, monkeypatch):
    monkeypatch.setattr(_generation, "_LEAST_PATIENCE", 60)
    everyone = asyncio.Barrier(8)

    class Together(Colours):
        async def step(self, reply):
            if len(self.colours) == self.turns:
                await everyone.wait()
            return super().step(reply)

    rows = [numbered_rows(1, turns=1)[0], numbered_rows(2, turns=3)[1]]
    setup = prepare_training(colour_eval(environment=Together, input_rows=[rows]))
    setup._run.evals[0]._seed_is_checked = True  # Its replay would wait at the barrier alone.
    first_batch(trainer_for(setup))
    assert rounds == [8, 4, 4]


def test_a_slow_environment_does_not_hold_up_the_others(trainer_for, rounds, monkeypatch):
    monkeypatch.setattr(_generation, "_LEAST_PATIENCE", 0.05)
    finished, others_done = [], asyncio.Event()

    class OneIsStuck(Colours):
        async def reset(self, seed, turns, row):
            if (row.input_metadata.row_id, row.execution_metadata.run_index) == ("0", 0):
                await others_done.wait()
            return super().reset(seed, turns)

        async def step(self, reply):
            if len(self.colours) == 1:
                finished.append(self)
            if len(finished) == 7:
                others_done.set()
            return super().step(reply)

    setup = prepare_training(colour_eval(environment=OneIsStuck, input_rows=[numbered_rows(2, turns=3)]))
    assert [sum(mask) for mask in first_batch(trainer_for(setup))["env_mask"]] == [3] * 8
    assert rounds[-3:] == [1, 1, 1]


@pytest.mark.parametrize("error", [MemoryError("out of memory"), KeyboardInterrupt()])
def test_a_fault_of_the_model_ends_the_run_and_leaves_no_row_running(trainer_for, monkeypatch, error):
    def fail(self, requests):
        raise error

    monkeypatch.setattr(OwnModel, "generate", fail)
    with pytest.raises(type(error)):
        first_batch(trainer_for(prepare_training(colour_eval())))
    experiment, rows = stored()
    assert (experiment.status, [row.get_outcome() for row in rows]) == ("aborted", ["aborted"] * 8)


def test_a_sharded_model_is_refused_before_it_can_hang(trainer_for):
    trainer = trainer_for(prepare_training(colour_eval()))
    trainer.is_fsdp_enabled = True
    with pytest.raises(ConfigurationError, match="With FSDP"):
        first_batch(trainer)


def test_a_batch_above_the_default_concurrency_is_sampled_in_one_round(trainer_for, rounds, monkeypatch):
    monkeypatch.setattr(_generation, "_LEAST_PATIENCE", 60)
    setup = prepare_training(colour_eval(input_rows=[numbered_rows(32, turns=1)]))
    first_batch(trainer_for(setup, per_device_train_batch_size=128, num_generations=4))
    assert rounds == [128]
