"""A sandbox that is one container."""

import asyncio
import shlex
import warnings
from contextlib import suppress

from eval_protocol.sandboxes._backend import KEEPER, Backend, Plan
from eval_protocol.sandboxes._command import READ_SCRIPT, Command
from eval_protocol.sandboxes._container_engine import ContainerEngine

_BEST_SHELL = f"command -v bash >/dev/null && exec bash -c {shlex.quote(READ_SCRIPT)}; {READ_SCRIPT}"
_END_SECONDS = 10


class Container(Backend):
    def __init__(
        self, engine: str, plan: Plan, *, beside: "Container | None" = None, keeps_entrypoint: bool = False
    ) -> None:
        """It shares the network and the volumes of the one that it is `beside`."""
        super().__init__(plan)
        self.name = engine
        self.engine = ContainerEngine(engine)
        self.command_folder = self.engine.folder
        self.container = self.engine.new_name()
        self._beside = beside
        self._keeps_entrypoint = keeps_entrypoint

    async def start(self) -> None:
        await asyncio.to_thread(self.engine.prepare)
        assert self.plan.image is not None
        words = [*self.engine.running(self.container), "--interactive", "--log-driver", "none"]
        words += [*self._isolation(), *self._resources()]
        image = self.plan.image
        words += [image, "/bin/sh"] if self._keeps_entrypoint else ["--entrypoint", "/bin/sh", image]
        await self._launch([*words, "-c", KEEPER])
        # Both engines only warn where the system gives them no way to keep a limit.
        for line in (await self._until_ready()).splitlines():
            if "limit" in line.lower():
                warnings.warn(f"{self.name} cannot keep one of the sandbox's limits: {line}", stacklevel=1)

    async def processes(self) -> set[str]:
        """As the engine sees them, since the programs inside may have been replaced."""
        column = ["pid"] if self.name == "podman" else ["-o", "pid"]
        return set((await self.engine.call("top", self.container, *column)).split()[1:])

    def _isolation(self) -> list[str]:
        plan, words = self.plan, ["--security-opt", "no-new-privileges"]
        if self._beside is not None:
            words += ["--network", f"container:{self._beside.container}", "--volumes-from", self._beside.container]
        elif not plan.network:
            words += ["--network", "none"]
        for inside, outside in plan.mounts.items():
            words += ["--volume", f"{outside}:{inside}:ro"]
        if not plan.writable:
            words += ["--read-only", "--env", "HOME=/tmp"]
            words += ["--read-only-tmpfs=false"] if self.name == "podman" else []
            size = f",size={plan.disk_mb}m" if plan.disk_mb else ""
            for path in sorted({"/tmp", plan.workdir or "/tmp"}):
                words += ["--tmpfs", f"{path}:rw,exec,mode=1777{size}"]
        return words

    def _resources(self) -> list[str]:
        plan, words = self.plan, ["--pids-limit", str(self.plan.processes or -1)]
        if plan.memory_mb:
            words += ["--memory", f"{plan.memory_mb}m", "--memory-swap", f"{plan.memory_mb}m"]
        if plan.disk_mb:
            words += ["--shm-size", f"{plan.disk_mb}m"]
        return [*words, "--cpus", str(plan.cpus)] if plan.cpus else words

    def _entering(self, user: str | None) -> list[str]:
        who = ["--user", user] if user else []
        return [self.engine.program, "exec", "--interactive", *who, self.container, "/bin/sh", "-c", _BEST_SHELL]

    def _limits(self) -> str:
        if not (self.plan.writable and self.plan.disk_mb):
            return "ulimit -c 0; "
        kilobytes = self.plan.disk_mb * 1024  # Other shells count in halves of that.
        return f'ulimit -c 0; if [ "$BASH" ]; then ulimit -f {kilobytes}; else ulimit -f {kilobytes * 2}; fi; '

    def _kill(self, command: Command) -> None:
        # Ending the engine's client would leave the command running.
        if command.inner_id:
            self._tell_keeper(str(command.inner_id))
        super()._kill(command)

    async def _end(self, keeper: asyncio.subprocess.Process) -> None:
        with suppress(TimeoutError):
            if await asyncio.wait_for(keeper.wait(), _END_SECONDS) == 0:
                return
        with suppress(ProcessLookupError):
            keeper.kill()
        await keeper.wait()
        await asyncio.to_thread(self.engine.remove, self.container)
