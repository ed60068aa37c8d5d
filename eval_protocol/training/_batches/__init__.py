"""A batch of episodes, played by the model in training and kept as the ids that it saw and sampled."""

from typing import TYPE_CHECKING

from eval_protocol._lazy import export_lazily

if TYPE_CHECKING:
    from eval_protocol.training._batches._batch import Batch, Hooks, Player, Task, not_the_policy
    from eval_protocol.training._batches._budget import Budget
    from eval_protocol.training._batches._episode import Episode, Splitting
    from eval_protocol.training._batches._figures import figures_of
    from eval_protocol.training._batches._generation import BatchedGeneration, Generation, TurnRequest
    from eval_protocol.training._batches._images import PER_TOKEN, ImageReader, Images, pictures_in, urls_in
    from eval_protocol.training._batches._journal import Journal, NoLogger
    from eval_protocol.training._batches._policy import TrainingPolicy
    from eval_protocol.training._batches._processes import gather, rank
    from eval_protocol.training._batches._transcript import Chat

__all__ = [
    "PER_TOKEN",
    "Batch",
    "BatchedGeneration",
    "Budget",
    "Chat",
    "Episode",
    "Generation",
    "Hooks",
    "ImageReader",
    "Images",
    "Journal",
    "NoLogger",
    "Player",
    "Splitting",
    "Task",
    "TrainingPolicy",
    "TurnRequest",
    "figures_of",
    "gather",
    "not_the_policy",
    "pictures_in",
    "rank",
    "urls_in",
]

export_lazily(__name__)
