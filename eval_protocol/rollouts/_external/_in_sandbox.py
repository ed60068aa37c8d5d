"""A command in a sandbox, from which only its own endpoint can be reached."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from typing import Self

from eval_protocol._endpoint import Door, Endpoint
from eval_protocol.models import EvaluationRow
from eval_protocol.rollouts._external._place import Output
from eval_protocol.sandboxes import SOCKET_INSIDE, Sandbox, SandboxSource


@dataclass
class InSandbox:
    endpoint: Endpoint
    world: Sandbox

    @classmethod
    async def open(cls, source: SandboxSource, row: EvaluationRow, door: Door, closing: AsyncExitStack) -> Self:
        pattern = await source.for_row(row)
        # A mounted socket needs its name no longer, so even a kill leaves no file. The system's own temporary folder
        # may have too long a path for one.
        with tempfile.TemporaryDirectory(prefix="eval-protocol-", dir="/tmp") as folder:
            await closing.enter_async_context(door.at_unix_socket(socket := f"{folder}/endpoint"))
            os.chmod(socket, 0o666)  # The folder keeps others out, and the user inside may be anyone.
            world = await closing.enter_async_context(
                pattern._with(mounts=pattern._mounted() | {SOCKET_INSIDE: socket})
            )
        port = await world._start_relay()
        return cls(replace(door.endpoint(f"http://127.0.0.1:{port}"), world=world), world)

    async def run(self, words: Sequence[str], env: Mapping[str, str], stdin: bytes, output: Output) -> int:
        return await self.world._run_agent(words, env, stdin, output.stdout, output.stderr)

    def seconds(self, limit: float | None) -> float | None:
        """The sooner of the processor's limit and the sandbox's."""
        return min(filter(None, [limit, self.world.total_timeout]), default=None)
