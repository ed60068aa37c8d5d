"""An eval as the task and the reward of TRL's trainers. TRL and torch are imported only when they are needed."""

from typing import TYPE_CHECKING

from eval_protocol._lazy import export_lazily
from eval_protocol.training._trl import (
    TrainingSetup,
    async_rollout_loop,
    create_openenv_rollout_func as create_openenv_rollout_func,
    create_openenv_vllm_rollout_func as create_openenv_vllm_rollout_func,
    prepare_training,
)

if TYPE_CHECKING:
    from eval_protocol.training._command import (
        Request as Request,
        TrainingJob as TrainingJob,
        TrainingReport as TrainingReport,
    )
    from eval_protocol.training._probe import Probe as Probe, probe as probe
    from eval_protocol.training._rows import Candidate, Progress, sft_dataset
    from eval_protocol.training._trl import EpisodeGRPOTrainer

__all__ = [
    "Candidate",
    "EpisodeGRPOTrainer",
    "Progress",
    "TrainingSetup",
    "async_rollout_loop",
    "prepare_training",
    "sft_dataset",
]

export_lazily(__name__)
