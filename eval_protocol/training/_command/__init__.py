"""`ep train`."""

from typing import TYPE_CHECKING

from eval_protocol._lazy import export_lazily

if TYPE_CHECKING:
    from eval_protocol.training._command._job import Request, TrainingJob

__all__ = ["Request", "TrainingJob"]

export_lazily(__name__)
