"""Finding, starting and speaking to OpenEnv servers."""

from typing import TYPE_CHECKING

from eval_protocol._lazy import export_lazily

if TYPE_CHECKING:
    from eval_protocol.environments._openenv._sources import Connector, Source

__all__ = ["Connector", "Source"]

export_lazily(__name__)
