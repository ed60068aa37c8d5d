"""An agent behind a URL that does nothing but call its endpoint ten times. It prints its port."""

import asyncio

import aiohttp
from aiohttp import web


async def main():
    session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=2))

    async def run(request):
        task = await request.json()
        messages, headers = task["messages"], {"authorization": f"Bearer {task['api_key']}"}
        observation = {"role": "user", "content": messages[0]["content"] + " Think again." * 16}
        for _ in range(10):
            body = {"model": "any", "messages": [*messages, observation]}
            async with session.post(f"{task['model_base_url']}/chat/completions", json=body, headers=headers) as reply:
                messages += [observation, (await reply.json())["choices"][0]["message"]]
        return web.json_response({"answer": messages[-1]["content"]})

    server = await asyncio.get_running_loop().create_server(web.Server(run), "127.0.0.1", 0, backlog=2048)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main())
