"""Docker's or podman's command line: starting containers that are known to be ours, and clearing those left over."""

import asyncio
import os
import shutil
import socket
import subprocess
import threading
from contextlib import suppress
from pathlib import Path
from typing import ClassVar, Self

from eval_protocol._secrets import scrub
from eval_protocol.exceptions import ConfigurationError, UnavailableError

OWNER_LABEL = "eval-protocol.owner"
_PREFIX = "eval-protocol-"
_CALL_SECONDS = 120


class ContainerEngine:
    _swept: ClassVar[set[str]] = set()
    _sweeping = threading.Lock()

    def __init__(self, name: str) -> None:
        if (program := shutil.which(name)) is None:
            raise ConfigurationError(f"Containers need {name}, which is not on PATH. Install it.")
        self.name, self.program = name, os.path.abspath(program)
        # When a container runs out of memory, podman's monitor makes a file named `oom` in the folder that it was
        # started from. In this one nobody can, not even root.
        self.folder = "/proc" if name == "podman" and os.path.isdir("/proc") else None
        """Where to run the commands that start or enter a container."""

    @classmethod
    def first_working(cls, purpose: str) -> Self:
        """Docker, or else podman. Blocks."""
        problems = []
        for name in filter(shutil.which, ("docker", "podman")):
            try:
                (engine := cls(name)).prepare()
            except ConfigurationError as problem:
                problems.append(str(problem))
            else:
                return engine
        raise ConfigurationError("\n".join([f"{purpose} needs Docker or podman. Install or start one.", *problems]))

    def prepare(self) -> None:
        """Once in a process, see that the engine answers and remove what dead runs have left. Blocks."""
        with self._sweeping:
            if self.program not in self._swept:
                try:
                    self.sweep()
                except UnavailableError as error:
                    raise ConfigurationError(str(error)) from None
                self._swept.add(self.program)

    def sweep(self) -> None:
        ours = ["--filter", f"label={OWNER_LABEL}", "--format"]
        for kind, listing, removal in (
            ("container", ["ps", "--all", *ours, "{{.Names}}"], self.removal),
            ("image", ["images", *ours, "{{.Repository}}"], ["rmi"]),
        ):
            # The name counts too, since a user's own image inherits the label if it is made from one of ours.
            for name in self._call(*listing).split():
                with suppress(UnavailableError):  # Another run may be removing it.
                    if name.removeprefix("localhost/").startswith(_PREFIX) and _is_dead(self._owner_of(kind, name)):
                        self._call(*removal, name)

    def _owner_of(self, kind: str, name: str) -> str:
        return self._call(kind, "inspect", "--format", f'{{{{index .Config.Labels "{OWNER_LABEL}"}}}}', name).strip()

    @staticmethod
    def new_name() -> str:
        return _PREFIX + os.urandom(8).hex()

    def running(self, name: str) -> list[str]:
        """The start of the command that runs a container for as long as this process needs it."""
        # podman would pass on this machine's proxy variables, which may hold a password.
        own = ["--http-proxy=false"] if self.name == "podman" else []
        return [self.program, "run", "--rm", "--name", name, "--label", f"{OWNER_LABEL}={owner(os.getpid())}", *own]

    @property
    def removal(self) -> list[str]:
        return ["rm", "--force", "--volumes", *(["--time", "0"] if self.name == "podman" else [])]

    def remove(self, name: str) -> None:
        """Blocks."""
        with suppress(UnavailableError):
            self._call(*self.removal, name)

    def _call(self, *words: str) -> str:
        try:
            done = subprocess.run(
                [self.program, *words], capture_output=True, timeout=_CALL_SECONDS, start_new_session=True, check=False
            )
        except subprocess.TimeoutExpired:
            raise UnavailableError(f"`{self.name} {words[0]}` took over {_CALL_SECONDS} s.") from None
        return self._answer(words[0], done.returncode, done.stdout, done.stderr)

    async def call(self, *words: str, timeout: float = _CALL_SECONDS) -> str:
        process = await asyncio.create_subprocess_exec(
            self.program, *words, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE
        )
        try:
            stdout, stderr = await asyncio.wait_for(process.communicate(), timeout)
        except TimeoutError:
            raise UnavailableError(f"`{self.name} {words[0]}` took over {timeout:g} s.") from None
        finally:
            with suppress(ProcessLookupError):
                process.terminate()
        return self._answer(words[0], await process.wait(), stdout, stderr)

    def _answer(self, verb: str, status: int, stdout: bytes, stderr: bytes) -> str:
        if status:
            said = (stdout[-500:] + stderr[-1000:]).decode(errors="replace").strip()
            raise UnavailableError(scrub(f"`{self.name} {verb}` failed: {said}"))
        return stdout.decode(errors="replace")


def owner(pid: int) -> str:
    return f"{_place()}/{pid}/{_birth(pid)}"


def _place() -> str:
    """Where a process id means the same process. Several machines or containers may share one engine."""
    namespace = os.stat("/proc/self/ns/pid").st_ino if os.path.exists("/proc/self/ns/pid") else 0
    return f"{socket.gethostname()}/{namespace}"


def _birth(pid: int) -> str:
    """Tells a process from a later one with its id. Empty where the system does not say."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[19]
    except OSError:
        return ""


def _is_dead(label: str) -> bool:
    """In doubt, it is alive."""
    place, _, process = label.rpartition("/")[0].rpartition("/")
    if place != _place() or not process.isdigit() or os.name != "posix":
        return False
    try:
        os.kill(int(process), 0)
    except ProcessLookupError:
        return True
    except PermissionError:
        pass
    return _birth(int(process)) not in ("", label.rpartition("/")[2])
