"""A stdio MCP server that speaks only protocol 2026-07-28, which has no `initialize`."""

import json
import sys

VERSION = "2026-07-28"
UNCACHED = {"ttlMs": 0, "cacheScope": "private"}
RESULTS = {
    "server/discover": {"supportedVersions": [VERSION], "capabilities": {"tools": {}}} | UNCACHED,
    "tools/list": {"tools": [{"name": "total", "inputSchema": {"type": "object"}}]} | UNCACHED,
    "tools/call": {"content": [{"type": "text", "text": "7"}]},
}

for request in map(json.loads, sys.stdin):
    if request["method"] in RESULTS:
        answer = {"result": RESULTS[request["method"]] | {"resultType": "complete"}}
    else:
        versions = {"supported": [VERSION], "requested": request.get("params", {}).get("protocolVersion")}
        answer = {"error": {"code": -32022, "message": "Unsupported protocol version", "data": versions}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"]} | answer), flush=True)
