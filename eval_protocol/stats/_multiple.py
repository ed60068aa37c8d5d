"""Allowing for the number of comparisons."""

from collections.abc import Sequence


def holm(p_values: Sequence[float], comparisons: int) -> list[float]:
    """Holm's adjusted p-values, for some of a family of `comparisons`. The others are taken as not significant.

    >>> holm([0.04, 0.01], 3)
    [0.08, 0.03]
    """
    adjusted, highest = [1.0] * len(p_values), 0.0
    for rank, place in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        adjusted[place] = highest = max(highest, min(1.0, (comparisons - rank) * p_values[place]))
    return adjusted
