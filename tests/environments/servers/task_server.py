"""Speaks just enough of OpenEnv's protocol to show how it was started, and starts much sooner than the real one."""

import json
import os
import sys

import uvicorn


async def app(scope, receive, send):
    if scope["type"] == "http":
        await send({"type": "http.response.start", "status": 200 if scope["path"] == "/health" else 404})
        await send({"type": "http.response.body"})
    elif scope["type"] == "websocket":
        await receive()
        await send({"type": "websocket.accept"})
        while (request := json.loads((await receive()).get("text") or '{"type": "close"}'))["type"] != "close":
            if request["data"].get("message") == "die":
                os._exit(1)
            observation = {"pid": os.getpid(), "task": os.environ.get("TASK"), "key": os.environ.get("API_KEY")}
            reply = {"observation": observation, "done": request["type"] == "step"}
            await send({"type": "websocket.send", "text": json.dumps({"type": "observation", "data": reply})})
        await send({"type": "websocket.close"})


if __name__ == "__main__":
    uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1] if sys.argv[1:] else os.environ["PORT"]))
