"""Playing one of the probe's episodes again, to see what the environment does with its seed."""

from functools import partial
from warnings import catch_warnings

from eval_protocol._engine import Engine, Lane, Pipeline, Scorer
from eval_protocol._results import ExperimentResult
from eval_protocol._spec import Case, Dataset, Evaluation
from eval_protocol.environments import SeedWarning
from eval_protocol.rollouts import check_seed, episode_to_replay
from eval_protocol.training._probe._cheats import Discard


async def seed_warnings(evaluation: Evaluation, case: Case, dataset: Dataset, result: ExperimentResult) -> list[str]:
    played = episode_to_replay(row for row in result.rows() if row.get_score() is not None)
    if played is None:
        return []
    fresh = partial(dataset.__getitem__, played.execution_metadata.row_index or 0)
    warnings: list[str] = []

    async def replay(pipeline: Pipeline) -> None:
        config = pipeline.attempts.config(Lane(Discard(), case.members[0]))
        found = await check_seed(evaluation.rollout_processor, config, played, fresh, dataset)
        warnings.extend(filter(None, [found.warning]))

    engine = Engine(evaluation, Scorer(evaluation, case.kwargs), ())
    try:
        engine.set_up()
        await engine.run(replay)
    finally:
        with catch_warnings(action="ignore", category=SeedWarning):  # It would say the same.
            await engine.clean_up()
    return warnings
