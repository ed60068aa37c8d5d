"""Tools for an agent: Python functions and MCP servers."""

from typing import TYPE_CHECKING

from eval_protocol._lazy import export_lazily

if TYPE_CHECKING:
    from eval_protocol.environments._tools._functions import FunctionTools
    from eval_protocol.environments._tools._mcp_config import read_servers
    from eval_protocol.environments._tools._shell import SandboxEnvironment
    from eval_protocol.environments._tools._tool_calls import (
        ToolOutput,
        answer,
        read_arguments,
        spec_from_mcp,
        tool_names,
        user_message,
    )
    from eval_protocol.environments._tools._toolbox import ToolEnvironment

__all__ = [
    "FunctionTools",
    "SandboxEnvironment",
    "ToolEnvironment",
    "ToolOutput",
    "answer",
    "read_arguments",
    "read_servers",
    "spec_from_mcp",
    "tool_names",
    "user_message",
]

export_lazily(__name__)
