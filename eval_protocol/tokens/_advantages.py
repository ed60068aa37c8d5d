"""How much better each episode did than the others on its task."""

import math
import statistics
from collections import defaultdict
from collections.abc import Hashable, Sequence

# TRL's value, so that the two agree.
_EPSILON = 1e-4


def group_advantages(
    rewards: Sequence[float | None], group_ids: Sequence[Hashable], *, normalize: bool = True
) -> list[float]:
    """Each reward minus its group's mean; with `normalize`, divided by the group's sample standard deviation.

    A missing reward (None or NaN) stays out of its group's figures, and its own advantage is 0.
    """
    if len(rewards) != len(group_ids):
        raise ValueError(
            f"There are {len(rewards)} rewards for {len(group_ids)} group ids. Give one of each per episode."
        )
    groups: dict[Hashable, dict[int, float]] = defaultdict(dict)
    for index, (reward, group_id) in enumerate(zip(rewards, group_ids, strict=True)):
        if reward is None or math.isnan(reward):
            continue
        if math.isinf(reward):
            raise ValueError(f"The reward at index {index} is {reward}. Use None for an episode without a score.")
        groups[group_id][index] = float(reward)
    advantages = [0.0] * len(rewards)
    for group in groups.values():
        # `statistics` is exact, so equal rewards give exactly 0 rather than rounding noise scaled up.
        mean = statistics.mean(group.values())
        scale = statistics.stdev(group.values()) + _EPSILON if normalize and len(group) > 1 else 1.0
        for index, reward in group.items():
            advantages[index] = (reward - mean) / scale
    return advantages
