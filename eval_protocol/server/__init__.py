"""The viewer's server. pytest imports this package to print a link, so FastAPI is not imported here."""

from typing import TYPE_CHECKING

from eval_protocol._lazy import export_lazily

if TYPE_CHECKING:
    from eval_protocol.server._address import DEFAULT_PORT as DEFAULT_PORT, running_viewer_url as running_viewer_url
    from eval_protocol.server._report import make_report as make_report
    from eval_protocol.server._serve import serve_logs as serve_logs

__all__: list[str] = []

export_lazily(__name__)
