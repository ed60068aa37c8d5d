"""A judge's score corrected for its errors, by prediction-powered inference with a tuned weight (PPI++)."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from operator import mul

from eval_protocol.stats._agreement import Judged, checked, clustered_variance, effective_size, wilson
from eval_protocol.stats._moments import deviation


@dataclass(frozen=True)
class Corrected:
    """The share of rollouts that would be labelled pass, with a 95% interval, and the same from the labels alone."""

    score: float
    ci_low: float
    ci_high: float
    labels_score: float
    labels_ci_low: float
    labels_ci_high: float
    labels: int
    judge_weight: float
    """From 0, where the judge adds nothing to the labels, to 1."""


class _Sample:
    """Rollouts, weighted so that every question counts the same however many repeats it has."""

    def __init__(self, questions: list[Sequence[Judged]], *, labelled: bool) -> None:
        chosen = [
            (question, 1 / len(rollouts), score)
            for question, rollouts in enumerate(questions)
            for score, label in rollouts
            if (label is not None) == labelled
        ]
        self.questions = [question for question, _, _ in chosen]
        self.weights = [weight for _, weight, _ in chosen]
        self.scores = [score for _, _, score in chosen]
        self.total = math.fsum(self.weights)

    def mean(self, values: Iterable[float]) -> float:
        return math.fsum(map(mul, self.weights, values)) / self.total

    def add_shares(self, values: Sequence[float], shares: list[float]) -> list[float]:
        """Adds each question's share in the error of the values' mean."""
        mean = self.mean(values)
        for question, weight, value in zip(self.questions, self.weights, values, strict=True):
            shares[question] += weight * (value - mean) / self.total
        return shares


def corrected_score(rollouts_by_question: Iterable[Sequence[Judged]]) -> Corrected:
    """Give it every scored rollout, labelled or not. The labelled ones must have been drawn from them at random.

    The estimate is the labels' mean, moved by how much higher the judge scores the other rollouts than those.
    """
    questions = checked(rollouts_by_question)
    labelled, others = _Sample(questions, labelled=True), _Sample(questions, labelled=False)
    labels = [float(label) for rollouts in questions for _, label in rollouts if label is not None]
    alone, covered = labelled.mean(labels), set(labelled.questions)
    shares = labelled.add_shares(labels, [0.0] * len(questions))
    size = effective_size(alone, clustered_variance([shares[at] for at in covered]), len(covered), len(labels))
    alone_interval = wilson(alone, size)
    weight = _judge_weight(labels, labelled, others)
    if not weight:
        return Corrected(alone, *alone_interval, alone, *alone_interval, len(labels), 0.0)

    errors = [label - weight * score for label, score in zip(labels, labelled.scores, strict=True)]
    predicted = [weight * score for score in others.scores]
    bias = labelled.mean(errors)
    score = min(max(others.mean(predicted) + bias, 0.0), 1.0)
    variance = clustered_variance(others.add_shares(predicted, labelled.add_shares(errors, [0.0] * len(questions))))
    # A few labels may well show no error at all, so one false pass and one false fail are imagined among them.
    scores = labelled.scores + others.scores
    variance += ((weight * max(scores) + bias) ** 2 + (1 - weight * min(scores) - bias) ** 2) / len(labels) ** 2
    interval = wilson(score, max(size, score * (1 - score) / variance))
    return Corrected(score, *interval, alone, *alone_interval, len(labels), weight)


def _judge_weight(labels: list[float], labelled: _Sample, others: _Sample) -> float:
    """The weight that gives independent rollouts the least variance. Any weight leaves the estimate consistent."""
    scores = labelled.scores + others.scores
    if not others.scores or len(set(labelled.scores)) < 2 or len(set(labels)) < 2:
        return 0.0
    covariance = labelled.mean(map(mul, labels, labelled.scores)) - labelled.mean(labels) * labelled.mean(
        labelled.scores
    )
    variance = deviation(scores) ** 2 * len(scores) / len(others.scores)
    return min(max(covariance / variance, 0.0), 1.0) if variance else 0.0
