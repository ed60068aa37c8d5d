"""The CPU that a policy spends per request, by dialect and transport: python benchmarks/model_clients.py [CHECKOUT]

Each case runs in a process of its own, against a scripted server in this one. With CHECKOUT, a folder that holds an
earlier commit, each is also given as a multiple of that commit's chat call. The best of three rounds counts.
"""

import asyncio
import json
import os
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]
REQUESTS = 2048
ROUNDS = 3
TOOL = {"type": "function", "function": {"name": "add", "parameters": {"type": "object", "properties": {}}}}


def history(steps):
    from eval_protocol.models import Message

    messages = [Message(role="user", content="What is 1+2?")]
    for step in range(steps):
        call = {"id": f"call_{step}", "function": {"name": "add", "arguments": '{"a": 1, "b": 2}'}}
        messages.append(Message(role="assistant", tool_calls=[call]))
        messages.append(Message(role="tool", tool_call_id=call["id"], content="The sum is 3. " * 10))
    return messages


async def measure(url, api, transport, at_once, steps):
    from eval_protocol.policies import create_policy

    params = {"model": "openai/scripted", "base_url": url} | ({} if api == "chat" else {"api": api})
    if transport == "httpx":
        import httpx

        params["http_client"] = httpx.AsyncClient(limits=httpx.Limits(max_connections=None))
    policy, messages, tools = create_policy(params), history(steps), [TOOL] if steps else None

    async def ask(times):
        for _ in range(times):
            assert (await policy.complete(messages, tools)).message.content == "3"

    await ask(1)
    started = time.process_time()
    await asyncio.gather(*(ask(REQUESTS // at_once) for _ in range(at_once)))
    print((time.process_time() - started) / REQUESTS * 1000)


def run(checkout, *case):
    env = os.environ | {"PYTHONPATH": str(checkout)}
    return float(subprocess.check_output([sys.executable, __file__, "--measure", json.dumps(case)], env=env))


def main(earlier=None):
    sys.path.insert(0, str(ROOT))
    from tests.dialects.replies import message, output_text, response, text_block
    from tests.support.model_server import ModelServer, completion

    replies = {"responses": response(output_text("3")), "messages": message(text_block("3"))}
    cases = [(ROOT, api, "aiohttp", 64, steps) for steps in (0, 10) for api in ("chat", *replies)]
    cases += [(ROOT, "chat", "aiohttp", 512, 0), (ROOT, "chat", "httpx", 64, 0)]
    cases += [(earlier, "chat", "aiohttp", 64, steps) for steps in (0, 10) if earlier]
    with ModelServer(lambda _: replies.get(server.paths[-1]) or completion("3")) as server:
        rounds = [[run(checkout, server.url, *case) for checkout, *case in cases] for _ in range(ROUNDS)]
    best = dict(zip(cases, map(min, zip(*rounds, strict=True)), strict=True))
    print(f"CPU time a request, for {REQUESTS} requests")
    for (checkout, api, transport, at_once, steps), each in best.items():
        before = best.get((earlier, "chat", transport, at_once, steps))
        ratio = "the earlier commit" if checkout == earlier else f"{each / before:.2f} times" if before else ""
        print(
            f"{api:9} {transport:7} {at_once:3} at once, {steps:2} tool calls in the history: {each:5.2f} ms  {ratio}"
        )


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        asyncio.run(measure(*json.loads(sys.argv[2])))
    else:
        main(*sys.argv[1:])
