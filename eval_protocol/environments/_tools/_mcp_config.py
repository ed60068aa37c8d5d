"""The `mcpServers` file."""

import json
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from eval_protocol._secrets import redact
from eval_protocol.exceptions import ConfigurationError

_VARIABLE = re.compile(r"\$(?:\{(\w+)\}|([A-Za-z_]\w*))")
_KEYS = {
    "command",
    "args",
    "env",
    "cwd",
    "url",
    "authorization",
    "headers",
    "type",
    "transport",
    "disabled",
    "description",
}


@dataclass(frozen=True, kw_only=True, repr=False)
class McpServer:
    name: str
    command: str | None = None
    args: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    cwd: str | None = None
    url: str | None = None
    headers: dict[str, str] = field(default_factory=dict)


def read_servers(path: str) -> list[McpServer]:
    try:
        config = json.loads(Path(path).read_bytes())
    except (OSError, ValueError) as error:
        raise ConfigurationError(f"mcp_config_path is {path!r}, which cannot be read: {error}") from None
    servers = config.get("mcpServers") if isinstance(config, dict) else None
    if not isinstance(servers, dict):
        raise ConfigurationError(f'{path} should look like {{"mcpServers": {{"name": {{"command": ...}}}}}}.')
    enabled = {
        name: entry for name, entry in servers.items() if not (isinstance(entry, dict) and entry.get("disabled"))
    }
    return [_server(name, entry, f"The MCP server {name!r} in {path}") for name, entry in enabled.items()]


def _server(name: str, entry: Any, where: str) -> McpServer:
    if not isinstance(entry, dict) or ("command" in entry) == ("url" in entry):
        raise ConfigurationError(f'{where} needs either "command" or "url".')
    if unknown := ", ".join(entry.keys() - _KEYS):
        raise ConfigurationError(f"{where} has {unknown}. The settings are: {', '.join(sorted(_KEYS))}")
    if "sse" in (entry.get("type"), entry.get("transport")):
        raise ConfigurationError(f"{where} asks for the old SSE transport. Give its streamable HTTP address.")
    if "url" in entry:
        given = {
            **entry.get("headers", {}),
            **({"Authorization": entry["authorization"]} if entry.get("authorization") else {}),
        }
        headers = {header: _expand(value, where) for header, value in given.items()}
        redact({"headers": headers})
        return McpServer(name=name, url=_expand(entry["url"], where), headers=headers)
    wanted, args = entry.get("env") or {}, entry.get("args") or []
    if not isinstance(wanted, list | dict) or not isinstance(args, list):
        raise ConfigurationError(f'{where} should have a list for "args", and a list of names or a dict for "env".')
    if isinstance(wanted, list):
        wanted = {variable: f"${{{variable}}}" for variable in wanted}
    env = {variable: _expand(value, where) for variable, value in wanted.items()}
    redact(env)
    return McpServer(name=name, command=entry["command"], args=list(map(str, args)), env=env, cwd=entry.get("cwd"))


def _expand(text: object, where: str) -> str:
    def value(found: re.Match[str]) -> str:
        name = found[1] or found[2]
        if name not in os.environ:
            raise ConfigurationError(f"{where} needs the environment variable {name}, which is not set.")
        return os.environ[name]

    return _VARIABLE.sub(value, str(text))
