"""The `ep` command."""

from eval_protocol.cli._main import main

__all__ = ["main"]
