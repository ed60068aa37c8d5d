"""The least that could be done: no rows, no retries, no store. With ECHO_URL it plays episodes of TURNS steps."""

import asyncio
import json
import os
from pathlib import Path

import aiohttp

URL = os.environ["MODEL_URL"] + "/chat/completions"


async def ask(session, messages):
    async with session.post(URL, json={"model": "scripted", "messages": messages}) as response:
        return (await response.json())["choices"][0]["message"]["content"]


async def play(session, messages):
    from websockets.asyncio.client import connect

    async with connect(os.environ["ECHO_URL"].replace("http", "ws") + "/ws") as socket:
        await socket.send(json.dumps({"type": "reset", "data": {}}))
        await socket.recv()
        messages, replies = list(messages), []
        for _ in range(int(os.environ["TURNS"])):
            replies.append(await ask(session, messages))
            await socket.send(json.dumps({"type": "step", "data": {"message": replies[-1]}}))
            text = json.loads(await socket.recv())["data"]["observation"]["text"]
            messages += [{"role": "assistant", "content": replies[-1]}, {"role": "user", "content": text}]
        await socket.send('{"type": "close"}')
        await socket.wait_closed()
    return replies[-1]


async def main():
    rows, scores = map(json.loads, Path("rows.jsonl").read_text().splitlines()), []
    answer = play if "ECHO_URL" in os.environ else ask

    async def work(session):
        for row in rows:
            scores.append(await answer(session, row["messages"]) == row["ground_truth"])

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        await asyncio.gather(*(work(session) for _ in range(int(os.environ["AT_ONCE"]))))
    Path("summary.json").write_text(json.dumps({"rows": len(scores), "agg_score": sum(scores) / len(scores)}))


asyncio.run(main())
