"""The viewer's server, by the path that existing code imports."""

from eval_protocol.server import serve_logs

__all__ = ["serve_logs"]
