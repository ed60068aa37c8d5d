"""The viewer says what the trainer was given, and what it logs."""

import pytest

from eval_protocol.dataset_logger.queries import Reader, conduct_by_step, training_steps
from eval_protocol.server._tokens import token_view
from eval_protocol.training._batches import figures_of
from tests.server.support import add_steered_run
from tests.training.test_samples import Scripted, check_trained, trainer_of, votes


def test_the_tokens_of_a_split_episode_are_those_in_its_loss(byte_model, tmp_path):
    for row in check_trained(trainer_of(Scripted(votes), byte_model, tmp_path), 3):
        shown = token_view(row)
        assert len(shown.samples) == 3
        assert sum(token.sampled for sample in shown.samples for token in sample) == shown.in_loss > 0


def test_the_curves_are_the_figures_of_the_trainers_log(db_path):
    reader = Reader(db_path, str)
    add_steered_run(reader.store)
    logged = figures_of(row for row in reader.store.iter_rows("run") if row.execution_metadata.training.step == 1)
    with reader.read() as db:
        step = training_steps(db, "run")[0]
    conduct = conduct_by_step(reader, "run")[0]
    reader.close()
    drawn = {"reward": step.mean, **{f"parts/{name}": mean for name, mean in conduct.parts.items()}}
    drawn |= conduct.model_dump(include={"turns", "invalid_actions", "tool_errors"})
    assert drawn == pytest.approx(
        {name: logged[name] for name in logged.keys() - {"unscored", "truncated", "replaced"}}
    )
