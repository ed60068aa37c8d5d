"""An MCP server on either version of the official SDK: over stdio, or over HTTP when it is given a port."""

import os
import sys

import anyio
import uvicorn

try:
    from mcp.server.mcpserver import Image, MCPServer
except ImportError:
    from mcp.server.fastmcp import FastMCP as MCPServer, Image

server = MCPServer("notes", log_level="ERROR")
numbers = []


@server.tool()
def note(number: int) -> str:
    """Write a number down."""
    numbers.append(number)
    return "Noted."


@server.tool()
def total() -> int:
    """Add up the notes."""
    return sum(numbers)


@server.tool()
def variable(name: str) -> str:
    return str(os.getpid()) if name == "pid" else os.environ[name]


@server.tool()
def picture(padding: int = 0):
    return Image(data=b"\x89PNG not really" + bytes(padding), format="png")


@server.tool()
async def hang() -> str:
    await anyio.sleep_forever()


@server.tool()
def crash() -> str:
    print("Out of paper", file=sys.stderr, flush=True)
    os._exit(1)


def guarded(app):
    async def check_key(scope, receive, send):
        if (
            scope["type"] != "http"
            or scope["path"] == "/health"
            or (b"authorization", b"Bearer sesame-2") in scope["headers"]
        ):
            return await app(scope, receive, send)
        await send({"type": "http.response.start", "status": 401})
        return await send({"type": "http.response.body"})

    return check_key


if __name__ == "__main__":
    if len(sys.argv) > 1:
        uvicorn.run(guarded(server.streamable_http_app()), host="127.0.0.1", port=int(sys.argv[1]), log_level="error")
    else:
        server.run()
