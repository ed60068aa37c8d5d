"""`ep train`."""

from typing import TYPE_CHECKING

from eval_protocol._lazy import export_lazily

if TYPE_CHECKING:
    from eval_protocol.training._command._job import TrainingJob
    from eval_protocol.training._command._output import TrainingReport
    from eval_protocol.training._command._request import Request

__all__ = ["Request", "TrainingJob", "TrainingReport"]

export_lazily(__name__)
