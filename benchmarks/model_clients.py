"""The CPU that a policy spends per request, by transport: python benchmarks/model_clients.py

Each transport runs in a process of its own, against a scripted server in this one.
"""

import asyncio
import subprocess
import sys
import time
from pathlib import Path

REQUESTS = 2048


async def measure(url, transport, at_once):
    from eval_protocol.models import Message
    from eval_protocol.policies import create_policy

    params = {"model": "openai/scripted", "base_url": url}
    if transport == "httpx":
        import httpx

        params["http_client"] = httpx.AsyncClient(limits=httpx.Limits(max_connections=None))
    policy, messages = create_policy(params), [Message(role="user", content="What is 1+2?")]

    async def ask(times):
        for _ in range(times):
            assert (await policy.complete(messages)).message.content == "3"

    await ask(1)
    started = time.process_time()
    await asyncio.gather(*(ask(REQUESTS // at_once) for _ in range(at_once)))
    each = (time.process_time() - started) / REQUESTS * 1000
    print(f"{transport:8} {at_once:4} at once: {each:6.2f} ms a request, {time.process_time():5.2f} s in all")


def main():
    sys.path.insert(0, str(Path(__file__).parents[1]))
    from tests.support.model_server import ModelServer

    print(f"CPU time for {REQUESTS} requests")
    with ModelServer() as server:
        for transport, at_once in [("aiohttp", 64), ("aiohttp", 512), ("httpx", 64)]:
            subprocess.run([sys.executable, __file__, server.url, transport, str(at_once)], check=True)


if __name__ == "__main__":
    if sys.argv[1:]:
        asyncio.run(measure(sys.argv[1], sys.argv[2], int(sys.argv[3])))
    else:
        main()
