"""The viewer's server. pytest imports this package to print a link, so FastAPI is not imported here."""

from eval_protocol.server._address import running_viewer_url

__all__ = ["running_viewer_url"]
