"""A task's container: set up for an agent, and then verified."""

import asyncio
import dataclasses
import json
import math
import os
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any

from eval_protocol._secrets import scrub
from eval_protocol.exceptions import FailedPreconditionError, UnavailableError
from eval_protocol.sandboxes._backend import Backend, Plan
from eval_protocol.sandboxes._command import ExecResult
from eval_protocol.sandboxes._container import Container
from eval_protocol.sandboxes._harbor._artifacts import COPY_SECONDS, ROOT, hand_over
from eval_protocol.sandboxes._harbor._task import Artifact, Phase, Stage, Task
from eval_protocol.sandboxes._relay import SOCKET_INSIDE
from eval_protocol.sandboxes._sandbox import Sandbox

_LOGS = "/logs/verifier"
_SHOWN = 2000


@dataclass(eq=False, kw_only=True)
class Trial(Sandbox):
    task: Task
    stage: Stage
    variables: Mapping[str, str] = dataclasses.field(repr=False)
    beside: Container | None = None
    """The container of which this is a copy."""

    def _new_backend(self, plan: Plan) -> Backend:
        self._container = Container(self.backend, plan, beside=self.beside, keeps_entrypoint=self.beside is None)
        return self._container

    async def _set_up(self) -> None:
        if self.beside is None:
            await super()._set_up()
            await self._as_root("mkdir -p /logs/agent /logs/artifacts /logs/verifier && chmod 777 /logs/*")
            self._of_the_image = await self._container.processes()

    async def _as_root(self, command: str) -> None:
        if (done := await self.exec(command, user=ROOT, timeout=COPY_SECONDS)).returncode:
            raise FailedPreconditionError(f"The task's container could not be prepared: {done.stderr[-_SHOWN:]}")

    async def _run_script(self, script: str, phase: Phase, seconds: float | None) -> ExecResult:
        """Copy in the script's folder, afresh, and run it."""
        folder = script.partition("/")[0]
        if not self.stage.has_tests:
            await self._as_root(f"rm -rf /{folder} && mkdir /{folder}")
            await self.copy_in({f"/{folder}": self.task.folder / folder}, user=ROOT)
        await self._as_root(f"chmod -R a+rX /{folder} && chmod +x /{script}")
        variables = self.task.variables(phase.env, self.variables)
        self.user = user_of(phase)
        return await self.exec(f"/{script} 2>&1", env=variables, timeout=seconds or math.inf)

    async def solve(self) -> None:
        config = self.task.config
        phase = config.solution.model_copy(update={"user": config.agent.user})
        await self._run_script("solution/solve.sh", phase, config.agent.timeout_sec)

    async def verify(self, *, in_place: bool) -> dict[str, Any]:
        await self._stop_relay()
        if in_place or await self._container.processes() <= self._of_the_image:
            return await self._verify_here()
        # What the agent has left running could write the reward, or read the tests. It may also be the very server
        # that the task asks for, so it lives on, and is reached from a copy of the files.
        async with self._copy() as copy:
            return await copy._verify_here()

    async def verify_work_of(self, agents: "Trial") -> dict[str, Any]:
        for artifact in [Artifact(source="/logs/artifacts"), *self.task.config.artifacts]:
            await hand_over(artifact, agents, self)
        return await self._verify_here()

    @asynccontextmanager
    async def _copy(self) -> AsyncIterator["Trial"]:
        engine = self._container.engine
        image = f"localhost/{engine.new_name()}"
        try:
            await engine.call("commit", self._container.container, image, timeout=COPY_SECONDS)
            # It takes over the mounts, but for the endpoint's socket, whose name is gone.
            async with self._with(image=image, beside=self._container, mounts={SOCKET_INSIDE: os.devnull}) as copy:
                yield copy
        finally:
            with suppress(UnavailableError):
                await asyncio.shield(engine.call("rmi", image))

    async def _verify_here(self) -> dict[str, Any]:
        await self._as_root(f"rm -rf {_LOGS} && mkdir -p {_LOGS} && chmod 777 {_LOGS}")
        done = await self._run_script("tests/test.sh", self.task.config.verifier, self.task.verifier_seconds)
        output = scrub(done.stdout[-_SHOWN:] + done.stderr[-_SHOWN:])
        try:
            if done.timed_out:
                raise ValueError(f"took over {self.task.verifier_seconds:g} s")
            return {"rewards": await self._rewards(), "output": output}
        except (ValueError, OSError) as problem:
            raise FailedPreconditionError(f"The verifier {problem}. Its output ends:\n{output}") from None

    async def _rewards(self) -> dict[str, float]:
        for name, parse in (("reward.json", json.loads), ("reward.txt", lambda text: {"reward": float(text)})):
            with suppress(FileNotFoundError):
                text = await self.read(f"{_LOGS}/{name}")
                with suppress(ValueError, TypeError, AttributeError, OverflowError):
                    if (rewards := parse(text)) and all(map(math.isfinite, rewards.values())):
                        return {key: float(value) for key, value in rewards.items()}
                raise ValueError(f"wrote {text[:80]!r} to {name}, which is no reward")
        raise ValueError(f"wrote neither reward.txt nor reward.json in {_LOGS}")


def user_of(phase: Phase) -> str | None:
    return None if phase.user is None else str(phase.user)
