"""A batch of episodes, played by the model in training and kept as one token sequence each."""

from typing import TYPE_CHECKING

from eval_protocol._lazy import export_lazily

if TYPE_CHECKING:
    from eval_protocol.training._batches._batch import Batch, Hooks, Player, Task, not_the_policy
    from eval_protocol.training._batches._generation import BatchedGeneration, Generation, TurnRequest
    from eval_protocol.training._batches._images import PromptImages, pictures_in, urls_in
    from eval_protocol.training._batches._journal import Journal
    from eval_protocol.training._batches._policy import Episode, TrainingPolicy
    from eval_protocol.training._batches._processes import gather, rank
    from eval_protocol.training._batches._transcript import Chat

__all__ = [
    "Batch",
    "BatchedGeneration",
    "Chat",
    "Episode",
    "Generation",
    "Hooks",
    "Journal",
    "Player",
    "PromptImages",
    "Task",
    "TrainingPolicy",
    "TurnRequest",
    "gather",
    "not_the_policy",
    "pictures_in",
    "rank",
    "urls_in",
]

export_lazily(__name__)
