"""A scripted OpenAI-compatible server on loopback, for faults and speed."""

import asyncio
import inspect
import json
import re
import threading

from aiohttp import web


def completion(content="", *, finish_reason="stop", usage=(7, 2), **message):
    """The body of a chat completion. Further keywords go into its message."""
    choice = {
        "index": 0,
        "message": {"role": "assistant", "content": content, **message},
        "finish_reason": finish_reason,
    }
    body = {"object": "chat.completion", "choices": [choice]}
    if usage:
        body["usage"] = {"prompt_tokens": usage[0], "completion_tokens": usage[1], "total_tokens": sum(usage)}
    return body


def failure(status, message="scripted failure", **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return web.json_response({"error": {"message": message}}, status=status, headers=headers)


def last_text(request):
    """The text of a request's last message."""
    content = request["messages"][-1].get("content") or ""
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


def add_numbers(request):
    return str(sum(int(number) for number in re.findall(r"\d+", last_text(request))))


class ModelServer:
    """`script`, sync or async, maps the JSON of a request to text, a `completion` or an aiohttp response."""

    def __init__(self, script=add_numbers):
        self.script = script
        self.requests = []
        self.headers = []
        self.paths = []

    def params(self, model="scripted", **more):
        """The completion_params that reach this server."""
        return {"model": f"openai/{model}", "base_url": self.url, **more}

    async def _handle(self, request):
        body = json.loads(await request.read())
        self.requests.append(body)
        self.headers.append(request.headers.copy())
        self.paths.append(request.match_info["path"])
        reply = self.script(body)
        if inspect.isawaitable(reply):
            reply = await reply
        if isinstance(reply, web.StreamResponse):
            return reply
        return web.json_response(completion(reply) if isinstance(reply, str) else reply)

    def _add_routes(self, router):
        router.add_post("/v1/{path:chat/completions|responses|messages}", self._handle)

    async def _start(self):
        app = web.Application(client_max_size=2**28)
        self._add_routes(app.router)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.01, handler_cancellation=True)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=1024).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}/v1"

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()
        return self

    def __exit__(self, *exc_info):
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
