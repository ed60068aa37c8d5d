"""What a model acts in."""

from typing import TYPE_CHECKING

from eval_protocol._lazy import export_lazily
from eval_protocol.environments._environment import Environment, Opening, Step
from eval_protocol.environments._program import Program as Program

if TYPE_CHECKING:
    from eval_protocol.environments._images import image_part
    from eval_protocol.environments._notices import (
        Notices as Notices,
        SeedWarning as SeedWarning,
        seed_is_ignored as seed_is_ignored,
        seeds_give_one_task as seeds_give_one_task,
    )
    from eval_protocol.environments._openenv import Connector as Connector, Source as Source
    from eval_protocol.environments._prompts import trim_history
    from eval_protocol.environments._sameness import Outcome as Outcome, steady as steady
    from eval_protocol.environments._seeds import apart_from_seed as apart_from_seed, reset_arguments as reset_arguments
    from eval_protocol.environments._steps import (
        CustomEnvironment as CustomEnvironment,
        Dialogue as Dialogue,
        OnEnvError as OnEnvError,
        PromptBuilder as PromptBuilder,
        SteppedEnvironment as SteppedEnvironment,
        takes_argument as takes_argument,
    )
    from eval_protocol.environments._tools import (
        FunctionTools as FunctionTools,
        SandboxEnvironment as SandboxEnvironment,
        ToolEnvironment as ToolEnvironment,
        read_servers as read_servers,
    )
    from eval_protocol.environments._workers import Worker as Worker

__all__ = ["Environment", "Opening", "Step", "image_part", "trim_history"]

export_lazily(__name__)
