"""How far a judge agrees with labels."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from eval_protocol.stats._distributions import Z_95

Judged = tuple[float, float | None]
"""A rollout's score from the judge, and its label: 1 or True for pass, 0 or False for fail, None for no label."""


@dataclass(frozen=True)
class Rate:
    """`count` of `total`, with a 95% interval."""

    rate: float
    ci_low: float
    ci_high: float
    count: int
    total: int


@dataclass(frozen=True)
class Agreement:
    """The confusion matrix and its rates. What the labels cannot tell is None."""

    true_passes: int
    false_passes: int
    false_fails: int
    true_fails: int
    agreement: Rate
    kappa: float | None
    false_pass_rate: Rate | None
    """Of the rollouts labelled fail, the share that the judge passed."""
    false_fail_rate: Rate | None
    """Of the rollouts labelled pass, the share that the judge failed."""


def agreement(rollouts_by_question: Iterable[Sequence[Judged]], *, pass_at: float = 0.5) -> Agreement:
    """Over the labelled rollouts. The judge passes those that it scores `pass_at` or more.

    >>> agreement([[(1, 1), (1, 0)], [(0, 0), (0, None)]]).false_pass_rate.rate
    0.5
    """
    questions = [
        [(score >= pass_at, bool(label)) for score, label in rollouts if label is not None]
        for rollouts in checked(rollouts_by_question)
    ]
    cells = Counter(pair for pairs in questions for pair in pairs)
    tp, fp, fn, tn = (cells[judged, label] for judged in (True, False) for label in (True, False))
    by_chance = (tp + fp) * (fp + tn) + (tp + fn) * (fn + tn)
    agreed = _rate([[judged == label for judged, label in pairs] for pairs in questions])
    assert agreed is not None
    return Agreement(
        tp,
        fp,
        fn,
        tn,
        agreement=agreed,
        kappa=2 * (tp * tn - fp * fn) / by_chance if by_chance else None,
        false_pass_rate=_rate([[judged for judged, label in pairs if not label] for pairs in questions]),
        false_fail_rate=_rate([[not judged for judged, label in pairs if label] for pairs in questions]),
    )


def checked(rollouts_by_question: Iterable[Sequence[Judged]]) -> list[Sequence[Judged]]:
    questions = [rollouts for rollouts in rollouts_by_question if len(rollouts)]
    for score, label in (rollout for rollouts in questions for rollout in rollouts):
        if score is None or not math.isfinite(score):
            raise ValueError(f"A judge's score is {score!r}. Leave unscored rows out.")
        if label not in (0, 1, None):
            raise ValueError(f"A label is {label!r}. Use 1 for pass, 0 for fail, and None for no label.")
    if all(label is None for rollouts in questions for _, label in rollouts):
        raise ValueError("No scored rollout has a label.")
    return questions


def _rate(events_by_question: list[list[bool]]) -> Rate | None:
    questions = [(sum(events), len(events)) for events in events_by_question if events]
    if not questions:
        return None
    count, total = map(sum, zip(*questions, strict=True))
    rate = count / total
    variance = clustered_variance([(events - rate * size) / total for events, size in questions])
    return Rate(rate, *wilson(rate, effective_size(rate, variance, len(questions), total)), count, total)


def clustered_variance(shares: Sequence[float]) -> float:
    """Of an estimate whose error is the sum of one share for each question."""
    return math.fsum(share**2 for share in shares) * len(shares) / max(1, len(shares) - 1)


def effective_size(rate: float, variance: float, questions: int, rollouts: int) -> float:
    """How many independent rollouts would tell as much: at least one a question, and at most all of them."""
    return min(rollouts, max(questions, rate * (1 - rate) / variance)) if variance > 1e-20 else questions


def wilson(rate: float, size: float) -> tuple[float, float]:
    weight = Z_95**2 / (size + Z_95**2)
    centre = rate + (0.5 - rate) * weight
    half = math.sqrt(weight * (1 - weight) * rate * (1 - rate) + weight**2 / 4)
    return max(0.0, min(rate, centre - half)), min(1.0, max(rate, centre + half))
