"""Episodes to training data, for any trainer. Pure functions, without torch."""

from eval_protocol.tokens._advantages import group_advantages
from eval_protocol.tokens._batches import mini_batch_ranges, split_over_ranks
from eval_protocol.tokens._samples import Sample, row_to_samples, turns_to_samples

__all__ = ["Sample", "group_advantages", "mini_batch_ranges", "row_to_samples", "split_over_ranks", "turns_to_samples"]
