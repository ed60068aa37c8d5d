"""The keys and values of sequences that have ended, so that an episode's next turn reads only what is new."""

import bisect
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, eq=False)
class Prefix:
    ids: list[int]
    tensor: Any
    """A row for each token, with every layer's keys and values side by side, so that it is copied in one go."""


class Prefixes:
    def __init__(self) -> None:
        self._in_order: list[Prefix] = []
        self._sizes: dict[Prefix, int] = {}
        """In bytes, the oldest first."""
        self._total = 0

    def __len__(self) -> int:
        return len(self._in_order)

    def find(self, ids: list[int]) -> tuple[Prefix | None, int]:
        """The one that shares most with `ids`, and how many tokens. The last is left to be read, for its logits."""
        at = bisect.bisect(self._in_order, ids, key=_ids)
        neighbours = [(prefix, _shared(prefix.ids, ids)) for prefix in self._in_order[max(at - 1, 0) : at + 1]]
        prefix, count = max(neighbours, key=lambda found: found[1], default=(None, 0))
        return prefix, min(count, len(ids) - 1)

    def add(self, prefix: Prefix) -> None:
        at = bisect.bisect(self._in_order, prefix.ids, key=_ids)
        self._in_order.insert(at, prefix)
        self._sizes[prefix] = size = prefix.tensor.nbytes
        self._total += size
        if at and _shared((earlier := self._in_order[at - 1]).ids, prefix.ids) == len(earlier.ids):
            self._remove(earlier)

    def keep(self, count: int, size: float) -> None:
        """Let the oldest go, until there are at most so many, of at most so many bytes."""
        while len(self) > count or self._total > size:
            self._remove(next(iter(self._sizes)))

    def _remove(self, prefix: Prefix) -> None:
        self._in_order.remove(prefix)
        self._total -= self._sizes.pop(prefix)


def _ids(prefix: Prefix) -> list[int]:
    return prefix.ids


def _shared(a: list[int], b: list[int]) -> int:
    if b[: len(a)] == a:
        return len(a)
    return next((at for at, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), len(b))
