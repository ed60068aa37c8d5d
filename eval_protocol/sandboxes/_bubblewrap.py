"""bubblewrap makes the namespaces once, and each command joins them through util-linux's nsenter."""

import asyncio
import json
import os
import shutil
import signal
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path

from eval_protocol.exceptions import ConfigurationError, EvalProtocolError
from eval_protocol.sandboxes._backend import KEEPER, Backend, Plan
from eval_protocol.sandboxes._command import READ_SCRIPT

_USER, _NOBODY = 1000, 65534
_PACKAGES = {"bwrap": "bubblewrap", "nsenter": "util-linux", "setpriv": "util-linux"}
_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc/alternatives", "/etc/ld.so.cache")
_FOR_NETWORK = ("/etc/resolv.conf", "/etc/ssl/certs", "/etc/pki/tls/certs", "/etc/pki/ca-trust")
_MADE_UP = {
    "/etc/passwd": f"root:x:0:0::/:/bin/false\nsandbox:x:{_USER}:{_USER}::/tmp:/bin/bash\n",
    "/etc/group": f"root:x:0:\nsandbox:x:{_USER}:\n",
    "/etc/hosts": "127.0.0.1 localhost sandbox\n::1 localhost\n",
}
_PATH = "/usr/local/bin:/usr/bin:/bin:/usr/local/sbin:/usr/sbin:/sbin"


@cache
def _programs(path: str | None) -> dict[str, str]:
    found = {name: shutil.which(name, path=path) or "" for name in _PACKAGES}
    for name, package in _PACKAGES.items():
        if not found[name]:
            raise ConfigurationError(
                f'Sandbox(backend="bubblewrap") needs Linux and {name}, which is not on PATH. Install it, as with '
                f'`apt install {package}`, or use backend="podman" or "docker".'
            )
    return found


def _can_become_nobody() -> bool:
    """Linux lets root's processes pass any limit on their number, and read root's files, even in a namespace."""
    if os.geteuid() != 0:
        return False
    ranges = (map(int, line.split()) for line in Path("/proc/self/uid_map").read_text().splitlines())
    return any(first <= _NOBODY < first + count for first, _, count in ranges)


class Bubblewrap(Backend):
    name = "bubblewrap"

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self._programs = _programs(os.environ.get("PATH"))
        self._as_nobody = _can_become_nobody()
        self._first: int | None = None
        self.command_variables = {"PATH": _PATH, "HOME": "/tmp"}

    async def start(self) -> None:
        with ExitStack() as ours:
            with ExitStack() as theirs:
                told, telling = _pipe(ours, theirs)
                waiting, going = _pipe(theirs, ours)
                files = {path: _holding(text, theirs) for path, text in _MADE_UP.items()}
                words = [self._programs["bwrap"], "--info-fd", str(telling), "--userns-block-fd", str(waiting)]
                words += [*self._namespaces(), *self._filesystem(files), "/bin/sh", "-c", KEEPER]
                await self._launch(words, [telling, waiting, *files.values()])
            if first := await _child_id(told):
                # Through this, a command can never join a stranger that has been given the same id.
                self._first = os.open(f"/proc/{first}", os.O_RDONLY)
                self._map_users(first)
                os.write(going, b"go")
        await self._until_ready()

    def _namespaces(self) -> list[str]:
        words = ["--unshare-user", "--unshare-pid", "--unshare-ipc", "--unshare-uts", "--hostname", "sandbox"]
        words += ["--as-pid-1", "--die-with-parent", "--new-session", "--cap-drop", "ALL"]
        return words if self.plan.network else [*words, "--unshare-net"]

    def _filesystem(self, files: dict[str, int]) -> list[str]:
        plan, words = self.plan, ["--proc", "/proc", "--dev", "/dev"]
        size = ["--size", str(plan.disk_mb * 2**20)] if plan.disk_mb else []
        for path in sorted({"/tmp", "/dev/shm", plan.workdir or "/tmp"}):
            words += [*_parents(path), "--perms", "0777", *size, "--tmpfs", path]
        for path in (*_SYSTEM, *(_FOR_NETWORK if plan.network else ())):
            if os.path.islink(path) and path.count("/") == 1:
                words += ["--symlink", os.readlink(path), path]
            elif os.path.exists(path):
                words += [*_parents(path), "--ro-bind", path, path]
        for path, file in files.items():
            words += ["--perms", "0644", "--file", str(file), path]
        for inside, outside in sorted(plan.mounts.items()):
            words += [*_parents(inside), "--ro-bind", outside, inside]
        return [*words, "--remount-ro", "/dev", "--remount-ro", "/"]

    def _map_users(self, first: int) -> None:
        """bubblewrap's own mapping nests a second namespace, from which nsenter could not join the others."""
        try:
            if not self._as_nobody:
                Path(f"/proc/{first}/setgroups").write_text("deny")
            for name, own in (("uid_map", os.geteuid()), ("gid_map", os.getegid())):
                mapping = f"0 {own} 1\n{_USER} {_NOBODY} 1" if self._as_nobody else f"{_USER} {own} 1"
                Path(f"/proc/{first}/{name}").write_text(mapping)
        except OSError as error:
            raise self._failed_start(str(error)) from None

    def _failed_start(self, cause: str) -> EvalProtocolError:
        return super()._failed_start(
            f"{cause}\nIt needs version 0.7 or later, and a system that allows user namespaces."
        )

    def _entering(self, user: str | None) -> list[str]:
        kinds = {"user": "user", "mount": "mnt", "pid": "pid", "ipc": "ipc", "uts": "uts"}
        kinds |= {} if self.plan.network else {"net": "net"}
        joining = [f"--{option}=/proc/{os.getpid()}/fd/{self._first}/ns/{kind}" for option, kind in kinds.items()]
        # The user inside is not root, so starting bash drops all that joining has granted.
        who = [f"--setuid={_USER}", f"--setgid={_USER}"] if self._as_nobody else ["--preserve-credentials"]
        entering = [self._programs["setpriv"], "--no-new-privs", self._programs["nsenter"], *joining, *who]
        return [*entering, "/bin/bash", "-c", READ_SCRIPT, "bash"]

    def _limits(self) -> str:
        # Data, not address space, of which Node and Java reserve far more than they use.
        memory = f" -d {self.plan.memory_mb * 1024}" if self.plan.memory_mb else ""
        processes = f" -u {self.plan.processes}" if self.plan.processes else ""
        # Set any sooner, the locale would be loaded by each program on the way in.
        return f"ulimit -c 0{memory}{processes} || exit; export LANG=C.UTF-8; "

    async def _end(self, keeper: asyncio.subprocess.Process) -> None:
        first, self._first = self._first, None
        with suppress(ProcessLookupError):
            if first is None:
                os.killpg(keeper.pid, signal.SIGKILL)
            else:
                try:  # The kernel then ends every other process inside, before bubblewrap hears of it.
                    signal.pidfd_send_signal(first, signal.SIGKILL)
                finally:
                    os.close(first)
        await keeper.wait()


def _parents(path: str) -> list[str]:
    """bubblewrap would make them for their owner alone."""
    return [word for parent in Path(path).parents[-2::-1] for word in ("--dir", str(parent))]


def _pipe(reader: ExitStack, writer: ExitStack) -> tuple[int, int]:
    reading, writing = os.pipe()
    reader.callback(os.close, reading)
    writer.callback(os.close, writing)
    return reading, writing


def _holding(text: str, closing: ExitStack) -> int:
    with ExitStack() as now:
        reading, writing = _pipe(closing, now)
        os.write(writing, text.encode())
    return reading


async def _child_id(told: int) -> int | None:
    """None when bubblewrap gave up before it had a child."""
    loop, readable, text = asyncio.get_running_loop(), asyncio.Event(), b""
    os.set_blocking(told, False)
    loop.add_reader(told, readable.set)
    try:
        while b"}" not in text:
            await readable.wait()
            readable.clear()
            with suppress(BlockingIOError):
                if not (more := os.read(told, 4096)):
                    return None
                text += more
    finally:
        loop.remove_reader(told)
    return int(json.loads(text)["child-pid"])
