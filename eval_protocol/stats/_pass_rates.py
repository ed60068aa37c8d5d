"""pass@k and pass^k, by their unbiased estimators."""

import math
from collections.abc import Callable, Iterable, Sequence


def pass_at_k(scores_by_question: Iterable[Sequence[float]], k: int) -> float | None:
    """The chance that at least one of `k` repeats solves a question.

    Questions with fewer than `k` scores are left out. None when that leaves none, or when a score is neither 0 nor 1:
    partial credit does not say whether the question was solved.
    """
    return _average(scores_by_question, k, lambda runs, solved: 1 - math.comb(runs - solved, k) / math.comb(runs, k))


def pass_all_k(scores_by_question: Iterable[Sequence[float]], k: int) -> float | None:
    """The chance that all of `k` repeats solve a question. None in the same cases as `pass_at_k`."""
    return _average(scores_by_question, k, lambda runs, solved: math.comb(solved, k) / math.comb(runs, k))


def _average(groups: Iterable[Sequence[float]], k: int, chance: Callable[[int, int], float]) -> float | None:
    if k < 1:
        raise ValueError(f"k is {k}; it must be at least 1.")
    chances = []
    for scores in groups:
        if not {0, 1}.issuperset(scores):
            return None
        if len(scores) >= k:
            chances.append(chance(len(scores), int(sum(scores))))
    return math.fsum(chances) / len(chances) if chances else None
