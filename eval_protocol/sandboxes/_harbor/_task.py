"""Reading a task's folder."""

import hashlib
import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, PositiveFloat, PositiveInt, ValidationError, model_validator

from eval_protocol.exceptions import ConfigurationError, DatasetError

_CANARY = re.compile(r"\A(?:[ \t]*(?:<!--.*canary.*-->|#.*canary.*)[ \t]*(?:\n|\Z))*(?:[ \t]*\n)*", re.IGNORECASE)
_VARIABLE = re.compile(r"\$\{([^}:]+)(?::-(.*))?\}")
_MEGABYTES = {"G": 1024, "M": 1, "K": 1 / 1024}
_UNSUPPORTED = ("gpus", "tpu", "mcp_servers", "skills_dir", "healthcheck")


class Phase(BaseModel):
    timeout_sec: PositiveFloat | None = None
    user: str | int | None = None
    env: dict[str, str] = {}
    network_mode: str | None = None


class _Environment(BaseModel):
    docker_image: str | None = None
    build_timeout_sec: PositiveFloat = 600.0
    os: str = "linux"
    cpus: PositiveFloat | None = None
    memory_mb: PositiveInt | None = None
    storage_mb: PositiveInt | None = None
    workdir: str | None = None
    env: dict[str, str] = {}
    network_mode: str = "public"

    @model_validator(mode="before")
    @classmethod
    def _from_older_names(cls, given: Any) -> Any:
        older: dict[str, Any] = {}
        for name in ("memory", "storage") if isinstance(given, dict) else ():
            if size := str(given.get(name, "")).strip().upper():
                if size[-1] not in _MEGABYTES:
                    raise ValueError(f'{name} is {size!r}, and not a size such as "2G"')
                older[f"{name}_mb"] = int(float(size[:-1]) * _MEGABYTES[size[-1]])
        if isinstance(given, dict) and given.get("allow_internet") is False:
            older["network_mode"] = "no-network"
        return older | given if older else given


class _Verifier(Phase):
    environment_mode: Literal["shared", "separate"] | None = None
    environment: _Environment | None = None


class Artifact(BaseModel):
    source: str
    exclude: list[str] = []
    service: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_a_path(cls, given: Any) -> Any:
        return {"source": given} if isinstance(given, str) else given


class Config(BaseModel):
    artifacts: list[Artifact] = []
    metadata: dict[str, Any] = {}
    environment: _Environment = _Environment()
    agent: Phase = Phase()
    verifier: _Verifier = _Verifier()
    solution: Phase = Phase()


@dataclass(frozen=True)
class Stage:
    """One of a task's containers."""

    environment: _Environment
    context: Path
    """Its Dockerfile's folder."""
    network_mode: str
    has_tests: bool = False
    """They are in its image."""


@dataclass(frozen=True)
class Task:
    folder: Path
    instruction: str
    config: Config

    @property
    def agents_stage(self) -> Stage:
        environment = self.config.environment
        return Stage(
            environment, self.folder / "environment", self.config.agent.network_mode or environment.network_mode
        )

    @property
    def verifiers_stage(self) -> Stage | None:
        """None when it shares the agent's."""
        verifier, agents = self.config.verifier, self.agents_stage
        if verifier.environment is None and verifier.environment_mode != "separate":
            return None
        environment = verifier.environment or agents.environment
        image = verifier.environment and verifier.environment.docker_image
        has_tests = bool(image) or (self.folder / "tests/Dockerfile").is_file()
        return Stage(
            environment.model_copy(update={"docker_image": image if has_tests else agents.environment.docker_image}),
            self.folder / "tests" if has_tests else agents.context,
            verifier.network_mode or environment.network_mode,
            has_tests,
        )

    @property
    def stages(self) -> list[Stage]:
        return [stage for stage in (self.agents_stage, self.verifiers_stage) if stage]

    @property
    def verifier_seconds(self) -> float:
        return self.config.verifier.timeout_sec or 600.0

    def variables(self, given: Mapping[str, str], known: Mapping[str, str]) -> dict[str, str]:
        """`${NAME}` comes only from what the user has passed, so a task cannot help itself to a key."""
        values = dict(given)
        for name, value in given.items():
            if match := _VARIABLE.fullmatch(value):
                if match[1] not in known and match[2] is None:
                    raise ConfigurationError(
                        f'The task {self.folder.name} needs {match[1]}. Pass variables={{"{match[1]}": ...}}.'
                    )
                values[name] = known.get(match[1], match[2])
        return values


def read_task(folder: Path) -> Task:
    for part in ("task.toml", "instruction.md", "tests/test.sh"):
        if not (folder / part).is_file():
            raise DatasetError(_lacking(folder, part))
    for part in ("instruction.md", "environment", "tests", "solution"):
        if not (folder / part).resolve().is_relative_to(folder.resolve()):
            raise DatasetError(f"{folder / part} is a link that leaves its task. Copy what it leads to.")
    try:
        settings = tomllib.loads((folder / "task.toml").read_text(encoding="utf-8"))
        config = Config.model_validate(settings)
        instruction = (folder / "instruction.md").read_text(encoding="utf-8")
    except ValidationError as error:
        faults = "; ".join(f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors())
        raise DatasetError(f"{folder / 'task.toml'} is not valid: {faults}.") from None
    except ValueError as error:
        raise DatasetError(f"The task {folder} cannot be read: {error}.") from None
    task = Task(folder, _CANARY.sub("", instruction), config)
    if unsupported := ", ".join(dict.fromkeys(_unsupported(task, settings))):
        raise DatasetError(_refusal(folder, unsupported))
    if not (config.environment.docker_image or (folder / "environment/Dockerfile").is_file()):
        raise DatasetError(f"The task {folder} has neither environment/Dockerfile nor a docker_image.")
    return task


def _lacking(folder: Path, part: str) -> str:
    return _refusal(folder, "steps") if (folder / "steps").is_dir() else f"The task {folder} has no {part}."


def _refusal(folder: Path, what: str) -> str:
    return f"The task {folder} uses what is not supported: {what}. Leave it out, with exclude=[{folder.name!r}]."


def _unsupported(task: Task, settings: dict[str, Any]) -> Iterator[str]:
    config, verifier = task.config, settings.get("verifier", {})
    for table in (settings.get("environment", {}), verifier.get("environment", {})):
        yield from (f"environment.{name}" for name in _UNSUPPORTED if table.get(name))
    for stage in task.stages:
        yield from (f"Compose ({file.name})" for file in stage.context.glob("*compose.y*ml"))
        if stage.environment.os.lower() != "linux":
            yield f"os = {stage.environment.os}"
        if stage.network_mode not in ("public", "no-network"):
            yield f"network_mode = {stage.network_mode}"
    shared_mode = config.verifier.network_mode or config.environment.network_mode
    others = {
        "steps": settings.get("steps"),
        "verifier.collect": verifier.get("collect"),
        "an artifact of another service": any(each.service not in (None, "main") for each in config.artifacts),
        "a shared verifier.network_mode other than the agent's": task.verifiers_stage is None
        and shared_mode != task.agents_stage.network_mode,
    }
    yield from (name for name, is_used in others.items() if is_used)


def digest_of(folder: Path) -> str:
    """Of every file's name, content and right to be run."""
    whole = hashlib.sha256()
    for path in sorted(folder.rglob("*")):
        if "__pycache__" in path.parts or not (path.is_symlink() or path.is_file()):
            continue
        stat = path.lstat()
        content = os.readlink(path) if path.is_symlink() else _file_digest(path, stat.st_ctime_ns, stat.st_size)
        whole.update(repr((path.relative_to(folder).as_posix(), stat.st_mode & 0o100, content)).encode())
    return whole.hexdigest()[:32]


@lru_cache(maxsize=100_000)
def _file_digest(path: Path, changed: int, size: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
