"""`ep probe`: whether an eval would train."""

from typing import TYPE_CHECKING

from eval_protocol._lazy import export_lazily

if TYPE_CHECKING:
    from eval_protocol.training._probe._groups import Probe, probe

__all__ = ["Probe", "probe"]

export_lazily(__name__)
