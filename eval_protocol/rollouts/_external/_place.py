"""Where an episode's agent runs, and the one way in which a command is started."""

import asyncio
import contextlib
import os
import shutil
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Protocol

from eval_protocol._endpoint import Endpoint
from eval_protocol._secrets import is_remembered, scrub
from eval_protocol.exceptions import ConfigurationError
from eval_protocol.policies import ADDRESS_VARIABLES, PROVIDERS

_SUPERVISOR = str(Path(__file__).with_name("_supervisor.py"))
_LONGEST_ANSWER = 4 * 2**20
_TAIL = 1500
_SECONDS_TO_END = 5.0
# With one of these an agent would go round its endpoint.
_WITHHELD = {"EP_LLM_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CODEX_API_KEY", "AZURE_API_KEY", "AZURE_OPENAI_API_KEY"}
_WITHHELD |= {"ANTHROPIC_API_BASE", *ADDRESS_VARIABLES}
# These may hold the eval's parameters, and a key among them.
_WITHHELD |= {"EP_COMPLETION_PARAMS", "EP_INPUT_PARAMS_JSON", "PYTEST_ADDOPTS"}


class Output:
    """What a command has printed. Only the end of a flood is kept."""

    def __init__(self) -> None:
        self._printed = bytearray()
        self._dropped = 0
        self._tail = b""

    def stdout(self, chunk: bytes) -> None:
        self._printed += chunk
        if (over := len(self._printed) - _LONGEST_ANSWER) > 0:
            del self._printed[:over]
            self._dropped += over
        self.stderr(chunk)

    def stderr(self, chunk: bytes) -> None:
        self._tail = (self._tail + chunk)[-2 * _TAIL :]

    def take_answer(self) -> str:
        cut = f"[The first {self._dropped:,} bytes are left out.]\n" if self._dropped else ""
        text, self._printed, self._dropped = self._printed.decode(errors="replace"), bytearray(), 0
        return cut + text.strip()

    @property
    def tail(self) -> str:
        """Of both streams together."""
        return scrub(self._tail.decode(errors="replace"))[-_TAIL:].strip()

    def after(self, sentence: str) -> str:
        return f"{sentence} Its output ends:\n{self.tail}" if self.tail else sentence


class Place(Protocol):
    endpoint: Endpoint
    """As the agent reaches it from here, with the episode's world."""

    async def run(self, words: Sequence[str], env: Mapping[str, str], stdin: bytes, output: Output) -> int:
        """Gives the exit status. `env` holds only our additions. However this ends, its processes are gone."""
        ...


class ThisMachine:
    """A command runs in the world if that is a folder, and otherwise where the eval does."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint

    async def run(self, words: Sequence[str], env: Mapping[str, str], stdin: bytes, output: Output) -> int:
        world, env = self.endpoint.world, {**_inherited(), **env}
        folder = os.fspath(world) if isinstance(world, str | os.PathLike) else None
        if folder is not None and not os.path.isdir(folder):
            raise ConfigurationError(f"world= gave {folder!r:.80}, which is not a folder for the command to run in.")
        if not shutil.which(
            os.path.join(folder or "", words[0]) if os.sep in words[0] else words[0], path=env.get("PATH")
        ):
            raise ConfigurationError(f"The agent's command {words[0]!r} was not found, or is not executable.")
        theirs, ours = os.pipe()
        with open(ours, "wb") as lifeline:
            try:
                process = await asyncio.create_subprocess_exec(
                    *(sys.executable, "-I", "-S", _SUPERVISOR, str(theirs), *words),
                    stdin=asyncio.subprocess.PIPE,
                    stdout=asyncio.subprocess.PIPE,
                    stderr=asyncio.subprocess.PIPE,
                    cwd=folder,
                    env=env,
                    pass_fds=[theirs],
                    start_new_session=True,
                )
            finally:
                os.close(theirs)
            talking = asyncio.ensure_future(_talk(process, stdin, output))
            try:
                return await asyncio.shield(talking)
            finally:
                lifeline.close()
                await asyncio.wait([talking], timeout=_SECONDS_TO_END)
                talking.cancel()


async def _talk(process: asyncio.subprocess.Process, stdin: bytes, output: Output) -> int:
    assert process.stdin is not None
    with contextlib.suppress(ConnectionError):  # It need not read its input.
        process.stdin.write(stdin)
        process.stdin.close()
    await asyncio.gather(_read(process.stdout, output.stdout), _read(process.stderr, output.stderr))
    return await process.wait()


async def _read(stream: asyncio.StreamReader | None, keep: Callable[[bytes], None]) -> None:
    while stream and (chunk := await stream.read(2**16)):
        keep(chunk)


def _inherited() -> dict[str, str]:
    """This process's variables, without the keys and addresses of models. Those of an agent's tools stay."""
    withheld = _WITHHELD.union(*(provider.key_variables for provider in PROVIDERS.values()))
    env = {name: value for name, value in os.environ.items() if name not in withheld and not is_remembered(value)}
    direct = ",".join(filter(None, [env.get("no_proxy") or env.get("NO_PROXY"), "127.0.0.1"]))
    return env | {"no_proxy": direct, "NO_PROXY": direct}
