"""Places where a model's commands run: bubblewrap, podman or Docker."""

from typing import TYPE_CHECKING

from eval_protocol._lazy import export_lazily

if TYPE_CHECKING:
    from eval_protocol.sandboxes._command import ExecResult
    from eval_protocol.sandboxes._container_engine import ContainerEngine as ContainerEngine
    from eval_protocol.sandboxes._harbor import HarborTasks, TaskCheck as TaskCheck
    from eval_protocol.sandboxes._relay import SOCKET_INSIDE as SOCKET_INSIDE
    from eval_protocol.sandboxes._sandbox import (
        Sandbox,
        SandboxSource as SandboxSource,
        checked_source as checked_source,
    )

__all__ = ["ExecResult", "HarborTasks", "Sandbox"]

export_lazily(__name__)
