"""`ep report`: standings and transcripts as one file that needs no server."""

from eval_protocol.server._report._file import make_report

__all__ = ["make_report"]
