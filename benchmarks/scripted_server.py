"""A model server that costs as little as it can, so that the client is what gets measured. It prints its port.

It adds the numbers in the first user message, and is wrong when the sum divides by 4. A base URL of /0.5/v1 makes it
wait half a second. GET gives the number of completions since the last GET. Asked for token ids as vLLM is, it gives one
for each word.
"""

import asyncio
import json
import re
import zlib
from functools import lru_cache

_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)


def answer(question: str) -> str:
    total = sum(map(int, re.findall(r"\d+", question)))
    return str(total + (total % 4 == 0))


def completion(request: dict) -> dict:
    content = next(message["content"] for message in request["messages"] if message["role"] == "user")
    text = answer(content if isinstance(content, str) else content[0]["text"])
    body = {
        "id": "scripted",
        "object": "chat.completion",
        "created": 0,
        "model": request["model"],
        "choices": [{"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": 12, "completion_tokens": 2, "total_tokens": 14},
    }
    return with_token_ids(body, request["messages"], text) if request.get("return_token_ids") else body


@lru_cache
def token_ids(role: str, text: str) -> list[int]:
    return [zlib.crc32(word.encode()) % 100_000 for word in (role, *text.split(), "<end>")]


def with_token_ids(body: dict, messages: list[dict], text: str) -> dict:
    role, *sampled = token_ids("assistant", text)
    prompt = [token for message in messages for token in token_ids(message["role"], message["content"])] + [role]
    body["choices"][0] |= {"token_ids": sampled, "logprobs": {"content": [{"logprob": -1 / 7} for _ in sampled]}}
    usage = {"prompt_tokens": len(prompt), "completion_tokens": len(sampled), "total_tokens": len(prompt + sampled)}
    return body | {"prompt_token_ids": prompt, "usage": usage}


class Connection(asyncio.Protocol):
    completions = 0

    def connection_made(self, transport):
        self.transport, self.received = transport, b""

    def data_received(self, data):
        self.received += data
        head, found, body = self.received.partition(b"\r\n\r\n")
        length = _LENGTH.search(head)
        if found and len(body) >= (int(length[1]) if length else 0):
            self.received = b""
            self.serve(head, body)

    def serve(self, head, body):
        if head.startswith(b"GET"):
            count, Connection.completions = Connection.completions, 0
            return self.reply(count)
        Connection.completions += 1
        if seconds := float(head.split(b"/", 2)[1]):
            return asyncio.get_running_loop().call_later(seconds, self.reply, completion(json.loads(body)))
        return self.reply(completion(json.loads(body)))

    def reply(self, value):
        body = json.dumps(value).encode()
        head = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n" % len(body)
        self.transport.write(head + body)


async def main():
    server = await asyncio.get_running_loop().create_server(Connection, "127.0.0.1", 0, backlog=2048)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main())
