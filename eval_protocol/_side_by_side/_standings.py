"""Which of several runs to choose: score, cost and latency on the questions that all of them scored."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any, Literal

from eval_protocol import stats
from eval_protocol._side_by_side._names import names_of
from eval_protocol._words import told_apart
from eval_protocol.dataset_logger.queries import Connection, Measure, measures_by_row_id, values_by_row_id
from eval_protocol.exceptions import InvalidArgumentError
from eval_protocol.models import POLICY, Experiment, Model

MOST_RUNS = 24
MOST_SLICES = 50
_ALL = "All questions"
_SIGNIFICANCE = 0.05
_LONGEST_LABEL = 60

_Measures = Mapping[str, Sequence[Measure]]


class Standing(Model):
    """One run on some questions. Tokens and dollars are means for one rollout. What is not known is None."""

    run: str
    name: str
    score: float
    ci_low: float | None
    ci_high: float | None
    difference: float
    """From the best score."""
    p_value: float | None
    """Two-sided, and adjusted for the number of comparisons. None for the best."""
    verdict: Literal["best", "worse", "inconclusive"]
    rollouts: int
    tokens: float | None
    """The policy's."""
    cost_by_role: dict[str, float | None]
    cost_dollars: float | None
    latency_median: float | None
    latency_p95: float | None


class Slice(Model):
    label: str
    questions: int
    standings: list[Standing]
    """The best first."""


class Standings(Model):
    overall: Slice
    by: str | None
    slices: list[Slice]
    warnings: list[str]


def standings(db: Connection, runs: Sequence[Experiment], by: str | None = None) -> Standings:
    runs = list({run.experiment_id: run for run in runs}.values())
    _check(runs)
    measures = [measures_by_row_id(db, run.experiment_id) for run in runs]
    names = names_of(runs)
    shared = [row_id for row_id in measures[0] if all(row_id in own for own in measures)]
    if not shared:
        counts = ", ".join(f"{run.experiment_id} scored {len(own):,}" for run, own in zip(runs, measures, strict=True))
        nothing = (
            f"No question has a score in every run ({counts}), so there are no figures. They are paired by row id."
        )
        return Standings(overall=Slice(label=_ALL, questions=0, standings=[]), by=None, slices=[], warnings=[nothing])
    groups = _split(by, values_by_row_id(db, [run.experiment_id for run in runs], by), shared) if by else {}

    def ranked(label: str, row_ids: list[str], families: int) -> Slice:
        sides = [{row_id: own[row_id] for row_id in row_ids} for own in measures]
        return Slice(label=label, questions=len(row_ids), standings=_rank(runs, names, sides, families))

    return Standings(
        overall=ranked(_ALL, shared, 1),
        by=by or None,
        slices=[ranked(label, row_ids, len(groups)) for label, row_ids in groups.items()],
        warnings=list(_warnings(runs, names, measures, shared)),
    )


def _check(runs: Sequence[Experiment]) -> None:
    if not 1 <= len(runs) <= MOST_RUNS:
        raise InvalidArgumentError(f"Name from 1 to {MOST_RUNS} runs, not {len(runs)}.")
    for run in runs:
        if run.kind == "training":
            raise InvalidArgumentError(
                f"{run.experiment_id} is a training run, whose model changed from step to step. "
                "Evaluate a checkpoint, and name that run."
            )


def _split(field: str, values: Mapping[str, Any], shared: list[str]) -> dict[str, list[str]]:
    """A question whose field is a list belongs under each of its items."""
    groups: dict[str, list[str]] = {}
    for row_id in shared:
        value = values.get(row_id)
        items = (value or [None]) if isinstance(value, list) else [value]
        for key in dict.fromkeys(json.dumps(item, ensure_ascii=False, sort_keys=True) for item in items):
            groups.setdefault(key, []).append(row_id)
    if len(groups) > MOST_SLICES:
        raise InvalidArgumentError(
            f"{field!r} has {len(groups):,} values. Split by a field with at most {MOST_SLICES}."
        )
    parsed = {key: json.loads(key) for key in groups}
    # Among numbers, "1" keeps its quotes.
    all_text = all(
        value is None or (isinstance(value, str) and value not in ("", "(none)")) for value in parsed.values()
    )
    labels = {key: "(none)" if value is None else value if all_text else key for key, value in parsed.items()}
    short = told_apart(list(labels.values()), _LONGEST_LABEL)

    def order(key: str) -> tuple[bool, float, str]:
        return parsed[key] is None, parsed[key] if isinstance(parsed[key], int | float) else math.inf, labels[key]

    return {short[labels[key]]: groups[key] for key in sorted(groups, key=order)}


def _rank(runs: Sequence[Experiment], names: list[str], sides: Sequence[_Measures], families: int) -> list[Standing]:
    scores = [{row_id: [one.score for one in own] for row_id, own in side.items()} for side in sides]
    estimates = [stats.estimate(own.values()) for own in scores]
    best, *others = sorted(range(len(runs)), key=lambda place: -estimates[place].mean)
    # The best was picked by its score, so any pair of runs might have been tested, and all of them count.
    raw = [stats.paired_difference(scores[best], scores[place]).p_value for place in others]
    adjusted = dict(zip(others, stats.holm(raw, families * math.comb(len(runs), 2)), strict=True))
    return [
        Standing(
            run=runs[place].experiment_id,
            name=names[place],
            score=estimates[place].mean,
            ci_low=estimates[place].ci_low,
            ci_high=estimates[place].ci_high,
            difference=estimates[place].mean - estimates[best].mean,
            p_value=adjusted.get(place),
            verdict="best" if place == best else "worse" if adjusted[place] < _SIGNIFICANCE else "inconclusive",
            **_usage([one for own in sides[place].values() for one in own]),
        )
        for place in (best, *others)
    ]


def _usage(rollouts: list[Measure]) -> dict[str, Any]:
    roles = sorted({role for one in rollouts for role in one.costs}, key=lambda role: (role != POLICY, role))
    costs = {role: _mean_if_known([one.costs.get(role, 0.0) for one in rollouts]) for role in roles}
    known = [cost for cost in costs.values() if cost is not None]
    tokens = [one.tokens for one in rollouts if one.tokens is not None]
    seconds = sorted(one.seconds for one in rollouts if one.seconds is not None and not one.replayed)
    return {
        "rollouts": len(rollouts),
        "tokens": fmean(tokens) if tokens else None,
        "cost_by_role": costs,
        "cost_dollars": sum(known) if len(known) == len(costs) else None,
        "latency_median": _quantile(seconds, 0.5),
        "latency_p95": _quantile(seconds, 0.95),
    }


def _mean_if_known(values: list[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if len(known) == len(values) else None


def _quantile(ordered: list[float], share: float) -> float | None:
    if not ordered:
        return None
    below, beyond = divmod(share * (len(ordered) - 1), 1)
    low, high = ordered[int(below)], ordered[min(int(below) + 1, len(ordered) - 1)]
    return low + beyond * (high - low)


def _warnings(
    runs: Sequence[Experiment], names: list[str], measures: Sequence[_Measures], shared: list[str]
) -> Iterator[str]:
    if len(evals := dict.fromkeys(run.name for run in runs)) > 1:
        yield f"These are different evals ({', '.join(evals)}), so their scores may mean different things."
    if len({run.fingerprint.get("dataset") for run in runs} - {None}) > 1:
        yield "The datasets differ, so the same row id may not be the same question in every run."
    everyones = len({row_id for own in measures for row_id in own})
    for run, name, own in zip(runs, names, measures, strict=True):
        if run.status != "finished":
            yield f"{name} {'is still running' if run.status == 'running' else 'stopped before its end'}."
        if flag := run.fingerprint.get("_part"):
            yield f"{name} is a partial run ({flag}), of chosen rows only."
        if len(own) < everyones:
            missing = f"{everyones - len(own):,} of {everyones:,} questions"
            yield f"{name} has no score for {missing}. They are left out for all."
        if replayed := sum(one.replayed for row_id in shared for one in own[row_id]):
            yield f"{name} replayed {replayed:,} rollouts from the cache. They are left out of its latency."
