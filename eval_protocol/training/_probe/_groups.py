"""Will it train? Whether groups of rollouts differ in reward, and whether the reward can be had without the work."""

import dataclasses
import statistics
from collections.abc import Iterable, Sequence

from pydantic import Field

from eval_protocol._reports import failure_text
from eval_protocol._spec import Dataset, Evaluation, Settings, cases_of, override
from eval_protocol.exceptions import ConfigurationError, FailedPreconditionError
from eval_protocol.models import EvaluationRow, Model
from eval_protocol.runner import Observer, run_case
from eval_protocol.sandboxes import TaskCheck
from eval_protocol.training._probe._cheats import Cheat, try_cheats
from eval_protocol.training._probe._seed import seed_warnings
from eval_protocol.training._probe._tasks import check_tasks

# A cheat pays when it gets this share of the way from the lowest score to a solved question.
_PAYING_SHARE = 0.25


class Probe(Model):
    experiment_ids: list[str]
    score: float
    runs: int
    unscored: int
    groups: int
    """Questions with at least two scores."""
    no_variance_share: float
    always_solved: list[str]
    never_solved: list[str]
    useful: list[str]
    """The questions whose repeats differ, which alone give GRPO a gradient."""
    length_correlation: float | None
    """Of reward with reply length, inside groups, which is what GRPO follows."""
    cheats: list[Cheat]
    warnings: list[str] = Field(default_factory=list)
    """About the environment: what it does with its seed, and the run's remarks."""
    tasks: list[TaskCheck] = Field(default_factory=list)
    """Where tasks have verifiers of their own."""
    solution_fails: list[str] = Field(default_factory=list)
    nothing_pays: list[str] = Field(default_factory=list)


async def probe(
    evaluation: Evaluation, settings: Settings, *, runs: int, solved_at: float, observer: Observer
) -> tuple[Probe, list[EvaluationRow]]:
    """Run the first case `runs` times. Gives the findings and the useful dataset rows."""
    if evaluation.mode == "all":
        raise ConfigurationError(f'{evaluation.name} has mode="all", which gives no reward for each group to probe.')
    case = cases_of(evaluation)[0]
    grouped = evaluation.mode == "groupwise"
    # In training, a groupwise function gets the generations of one prompt.
    case = dataclasses.replace(case, members=case.members[:1] * (runs if grouped else 1))
    evaluation = override(
        evaluation, num_runs=1 if grouped else runs, passed_threshold=None, must_pass=None, max_unscored=1.0
    )
    results = await run_case(evaluation, case, settings, fixtures={}, observer=observer)
    if failed := [result for result in results if not result.passed]:
        raise FailedPreconditionError(failure_text(failed[0]))
    groups = _groups(row for result in results for row in result.rows())
    if not groups:
        raise FailedPreconditionError("No question got two scores, so there is no group to look at.")
    scores = {row_id: [score for score, _ in group] for row_id, group in groups.items()}
    useful = [row_id for row_id, group in scores.items() if max(group) > min(group)]
    floor = min(0.0, *map(min, scores.values()))
    paying = floor + _PAYING_SHARE * (solved_at - floor)
    dataset, wanted = Dataset(evaluation, case), set(useful)
    tasks = await check_tasks(evaluation, dataset)
    findings = Probe(
        experiment_ids=[result.experiment.experiment_id for result in results],
        score=statistics.fmean(map(statistics.fmean, scores.values())),
        runs=runs,
        unscored=sum((result.experiment.total or 0) - result.summary.scored for result in results),
        groups=len(groups),
        no_variance_share=1 - len(useful) / len(groups),
        always_solved=[row_id for row_id, group in scores.items() if min(group) >= solved_at],
        never_solved=[row_id for row_id, group in scores.items() if max(group) < solved_at],
        useful=useful,
        tasks=tasks,
        solution_fails=[task.row_id for task in tasks if task.solution is not None and task.solution < solved_at],
        nothing_pays=[task.row_id for task in tasks if task.nothing is not None and task.nothing >= paying],
        length_correlation=_length_correlation(groups.values()),
        cheats=[]
        if evaluation.mode != "pointwise"
        else await try_cheats(evaluation, case, dataset, results[0], paying),
        warnings=[*await seed_warnings(evaluation, case, dataset, results[0]), *results[0].summary.remarks],
    )
    return findings, [row for row in dataset if row.input_metadata.row_id in wanted]


def _groups(rows: Iterable[EvaluationRow]) -> dict[str, list[tuple[float, float]]]:
    """Each question's pairs of score and length in characters, which every backend has."""
    groups: dict[str, list[tuple[float, float]]] = {}
    for row in rows:
        if (score := row.get_score()) is not None:
            length = sum(len(reply.text) + len(reply.reasoning_content or "") for reply in row.get_assistant_messages())
            groups.setdefault(row.input_metadata.row_id or "", []).append((score, length))
    return {row_id: group for row_id, group in groups.items() if len(group) > 1}


def _length_correlation(groups: Iterable[Sequence[tuple[float, float]]]) -> float | None:
    centred: tuple[list[float], list[float]] = ([], [])
    for group in groups:
        for column, values in zip(centred, zip(*group, strict=True), strict=True):
            mean = statistics.mean(values)
            column.extend(value - mean for value in values)
    try:
        return statistics.correlation(*centred)
    except statistics.StatisticsError:  # One of the two never varies.
        return None
