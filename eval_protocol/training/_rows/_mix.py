"""Several evals in one run. A weight is an eval's share of the prompts, however many rows it has."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

from eval_protocol._spec import Evaluation, override
from eval_protocol.exceptions import ConfigurationError

_MOST_PROMPTS = 2_000_000


def weighted_evals(given: Any) -> list[tuple[Evaluation, float]]:
    """From one eval, a list of them, or a dict of their weights."""
    listed = given if isinstance(given, list | tuple) else [given]
    pairs = given.items() if isinstance(given, Mapping) else [(function, 1) for function in listed]
    evals = [(Evaluation.of(function), weight) for function, weight in pairs]
    if not evals:
        raise ConfigurationError("There is no eval to train on. Give one, or a dict of several with their weights.")
    for evaluation, weight in evals:
        if not (isinstance(weight, Real) and 0 < float(weight) < math.inf):
            raise ConfigurationError(f"The weight of {evaluation.name} is {weight!r}; use a number above 0.")
    name, count = Counter(evaluation.name for evaluation, _ in evals).most_common(1)[0]
    if count > 1:
        raise ConfigurationError(f"{count} evals are called {name}, and their curves go by name. Rename one.")
    # One invocation ties their experiments together in the store.
    return [(override(one, invocation_id=evals[0][0].invocation_id), float(weight)) for one, weight in evals]


def interleave(sizes: Sequence[int], weights: Sequence[float]) -> list[int]:
    """Places in lists of these sizes laid end to end: each at least once, in the weights' proportions."""
    scale = max(size / weight for size, weight in zip(sizes, weights, strict=True))
    counts = [round(scale * weight) for weight in weights]
    if sum(counts) > max(_MOST_PROMPTS, sum(sizes)):
        raise ConfigurationError(
            f"For each row to come up once at these weights, an epoch needs {sum(counts):,} prompts, and the limit is "
            f"{_MOST_PROMPTS:,}. Give the largest eval more weight, or fewer rows with max_dataset_rows."
        )
    spread = [
        ((turn + 0.5) / count, sum(sizes[:number]) + turn % size)
        for number, (size, count) in enumerate(zip(sizes, counts, strict=True))
        for turn in range(count)
    ]
    return [place for _, place in sorted(spread)]
