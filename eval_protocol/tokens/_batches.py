"""Mini-batches counted in prompts, so that the number of optimizer steps does not depend on turn counts."""

from collections.abc import Hashable, Sequence
from copy import deepcopy
from dataclasses import replace
from itertools import pairwise

from eval_protocol.tokens._samples import Sample


def mini_batch_ranges(
    uids: Sequence[Hashable], mini_batch_size: int, *, training: bool = True, num_prompts: int | None = None
) -> list[tuple[int, int]]:
    """Half-open ranges over the sequences, each holding all the sequences of `mini_batch_size` prompts.

    `uids` names each sequence's prompt. Five, five, three and two sequences, at size 2, give [(0, 10), (10, 15)].
    Training needs whole mini-batches, and exactly `num_prompts` prompts when that is given. With `training=False`
    the last range may be short.
    """
    if mini_batch_size < 1:
        raise ValueError(f"mini_batch_size is {mini_batch_size}; it must be at least 1.")
    starts = _first_indices(uids)
    if training and num_prompts is not None and len(starts) != num_prompts:
        raise ValueError(f"Training needs all {num_prompts} prompts, and the batch has {len(starts)}.")
    if training and (not starts or len(starts) % mini_batch_size):
        raise ValueError(
            f"{len(starts)} prompts do not fill mini-batches of {mini_batch_size}. "
            "Training needs the full count; pass training=False to allow a short last range."
        )
    edges = [*starts[::mini_batch_size], len(uids)]
    return list(pairwise(edges))


def split_over_ranks(samples: Sequence[Sample], dp_size: int) -> list[list[Sample]]:
    """One equal chunk for each rank, padded with copies of the first sample whose loss mask is zero."""
    if dp_size < 1:
        raise ValueError(f"dp_size is {dp_size}; it must be at least 1.")
    if not samples:
        raise ValueError("There are no samples to split.")
    padding = [_without_loss(samples[0]) for _ in range(-len(samples) % dp_size)]
    padded = [*samples, *padding]
    size = len(padded) // dp_size
    return [padded[start : start + size] for start in range(0, len(padded), size)]


def _first_indices(uids: Sequence[Hashable]) -> list[int]:
    first: dict[Hashable, int] = {}
    for index, uid in enumerate(uids):
        if uid in first and uid != uids[index - 1]:
            raise ValueError(f"uid {uid!r} reappears at index {index}. Keep each prompt's sequences together.")
        first.setdefault(uid, index)
    return list(first.values())


def _without_loss(sample: Sample) -> Sample:
    return replace(deepcopy(sample), loss_mask=[0] * len(sample.loss_mask))
