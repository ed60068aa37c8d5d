"""Anything with `reset` and `step`, as a conversation."""

from typing import TYPE_CHECKING

from eval_protocol._lazy import export_lazily

if TYPE_CHECKING:
    from eval_protocol.environments._steps._custom import CustomEnvironment
    from eval_protocol.environments._steps._mistakes import OnEnvError
    from eval_protocol.environments._steps._objects import ObjectSession, descends_from, takes_argument
    from eval_protocol.environments._steps._stepped import Dialogue, PromptBuilder, SteppedEnvironment

__all__ = [
    "CustomEnvironment",
    "Dialogue",
    "ObjectSession",
    "OnEnvError",
    "PromptBuilder",
    "SteppedEnvironment",
    "descends_from",
    "takes_argument",
]

export_lazily(__name__)
