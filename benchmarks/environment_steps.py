"""What a step on OpenEnv's Echo costs us, with the store on, beside a bare websocket and HTTP loop.

    python benchmarks/environment_steps.py

The environment and a model that answers at once run in processes of their own, so the CPU time is the client's alone.
"""

import asyncio
import json
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import aiohttp
from aiohttp import web
from websockets.asyncio.client import connect

sys.path.insert(0, str(Path(__file__).parents[1]))

from eval_protocol import EvaluationRow, OpenEnvRolloutProcessor, evaluation_test, run_evaluation
from tests.support.model_server import completion
from tests.support.openenv_server import echo_app, serve_command

STEPS, AT_ONCE, ROUNDS, TARGET = 1600, 8, 5, 2.0


def serve_model(port):
    body = json.dumps(completion("hello there")).encode()

    async def reply(request):
        await request.read()
        return web.Response(body=body, content_type="application/json")

    app = web.Application()
    app.router.add_post("/v1/chat/completions", reply)
    web.run_app(app, host="127.0.0.1", port=port, access_log=None)


def serve_echo(port):
    import uvicorn

    uvicorn.run(echo_app(sessions=2 * AT_ONCE), host="127.0.0.1", port=port, log_level="error")


async def bare(echo, model, turns):
    async def player(http):
        for _ in range(STEPS // turns // AT_ONCE):
            async with connect(f"ws{echo[4:]}/ws", proxy=None, compression=None) as socket:
                await socket.send('{"type": "reset", "data": {}}')
                seen, messages = json.loads(await socket.recv()), []
                for _ in range(turns):
                    messages.append({"role": "user", "content": seen["data"]["observation"]["text"]})
                    async with http.post(
                        f"{model}/v1/chat/completions", json={"model": "m", "messages": messages}
                    ) as reply:
                        messages.append((await reply.json())["choices"][0]["message"])
                    await socket.send(json.dumps({"type": "step", "data": {"message": messages[-1]["content"]}}))
                    seen = json.loads(await socket.recv())

    async with aiohttp.ClientSession() as http:
        await asyncio.gather(*(player(http) for _ in range(AT_ONCE)))


def ours(echo, model, turns):
    @evaluation_test(
        input_rows=[[EvaluationRow(input_metadata={"row_id": str(number)}) for number in range(STEPS // turns)]],
        completion_params=[{"model": "openai/m", "base_url": f"{model}/v1"}],
        rollout_processor=OpenEnvRolloutProcessor(env_base_url=echo),
        steps=turns,
        max_concurrent_rollouts=AT_ONCE,
    )
    def played(row):
        return row.get_steps()

    (result,) = run_evaluation(played)
    assert (result.summary.scored, result.summary.score) == (STEPS // turns, turns)


def per_step(work, *arguments):
    """Milliseconds of wall time and of this process's CPU time."""
    wall, cpu = time.perf_counter(), time.process_time()
    work(*arguments)
    return (time.perf_counter() - wall) * 1000 / STEPS, (time.process_time() - cpu) * 1000 / STEPS


def main():
    command = [sys.executable, __file__]
    met = True
    with (
        tempfile.TemporaryDirectory() as folder,
        serve_command([*command, "echo", "{port}"]) as echo,
        serve_command([*command, "model", "{port}"]) as model,
    ):
        os.environ.update(EP_DB_PATH=f"{folder}/rollouts.db", EP_OUTPUT_DIR=folder, EP_DISABLE_AUTO_BROWSER="1")
        print(f"ms a step, median of {ROUNDS} rounds of {STEPS} steps, {AT_ONCE} episodes at once")
        for turns in (10, 100):
            rounds = [
                (
                    *per_step(lambda *given: asyncio.run(bare(*given)), echo, model, turns),
                    *per_step(ours, echo, model, turns),
                )
                for _ in range(ROUNDS)
            ]
            bare_wall, bare_cpu, wall, cpu = map(statistics.median, zip(*rounds, strict=True))
            print(
                f"{turns:3} turns: wall {wall:.2f} against {bare_wall:.2f} ({wall / bare_wall:.2f}x), "
                f"CPU {cpu:.2f} against {bare_cpu:.2f} ({cpu / bare_cpu:.2f}x), load {os.getloadavg()[0]:.1f}"
            )
            met &= max(wall / bare_wall, cpu / bare_cpu) <= TARGET
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit({"echo": serve_echo, "model": serve_model}[sys.argv[1]](int(sys.argv[2])) if sys.argv[1:] else main())
