"""A folder of tasks, as the rows, the sandboxes and the reward of an eval."""

import asyncio
import fnmatch
import os
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from eval_protocol._secrets import redact
from eval_protocol.exceptions import ConfigurationError, DatasetError, EvalProtocolError
from eval_protocol.models import EvaluateResult, EvaluationRow, InputMetadata, Message, MetricResult, Model
from eval_protocol.sandboxes._harbor._images import image_for
from eval_protocol.sandboxes._harbor._task import Stage, Task, digest_of, read_task
from eval_protocol.sandboxes._harbor._trial import Trial, user_of
from eval_protocol.sandboxes._sandbox import Sandbox


class TaskCheck(Model):
    """A sound task gives its solution the full reward, and doing nothing none."""

    row_id: str
    solution: float | None
    """None when the task has none, or with an `error`."""
    nothing: float | None
    error: str | None = None


@dataclass(eq=False)
class HarborTasks:
    """The Harbor tasks in `folder`, or the one that it is. Give it to a processor as `sandbox=`.

    `sandbox` says what the tasks do not: the back end, mounts, and limits for which they have no value.
    """

    folder: str | os.PathLike[str]
    sandbox: Sandbox
    _: KW_ONLY
    exclude: Sequence[str] = ()
    """Names of tasks to leave out, or patterns such as `train-*`."""
    offline: bool = False
    """Run even the tasks that ask for the network without it."""
    variables: Mapping[str, str] = field(default_factory=dict, repr=False)
    """For `${NAME}` in a task's settings."""
    verify_in_place: bool = False
    """Verify beside what the agent has left running, which can then forge the reward."""

    def __post_init__(self) -> None:
        self.folder = os.path.abspath(self.folder)
        self.exclude = [self.exclude] if isinstance(self.exclude, str) else list(self.exclude)
        if not isinstance(self.sandbox, Sandbox) or self.sandbox.backend == "bubblewrap":
            raise ConfigurationError('Harbor tasks need images. Pass Sandbox(backend="podman") or "docker".')
        if self.sandbox.image or self.sandbox.user or self.sandbox.workdir:
            raise ConfigurationError("Each Harbor task names its own image, user and workdir. Leave the sandbox's out.")
        redact(self.variables)

    def rows(self) -> list[EvaluationRow]:
        """One for each task, named after its folder. Raises for a task that could not be run as it is written."""
        root = Path(self.folder)
        found = [root] if (root / "task.toml").exists() else sorted(file.parent for file in root.glob("*/task.toml"))
        found = [folder for folder in found if not any(fnmatch.fnmatch(folder.name, skip) for skip in self.exclude)]
        if not found:
            raise DatasetError(f"There is no Harbor task in {root}: neither it nor a folder in it has a task.toml.")
        return [self._row(self._checked(read_task(folder))) for folder in found]

    def _checked(self, task: Task) -> Task:
        # Many verifiers install what they need, and would give 0 to right and wrong alike.
        wants_network = any(stage.network_mode == "public" for stage in task.stages)
        if wants_network and not (self.sandbox.network or self.offline):
            raise ConfigurationError(
                f"The task {task.folder.name} asks for the network, as Harbor's do unless they say otherwise. Allow it "
                "with Sandbox(network=True), or pass HarborTasks offline=True and check with `ep probe`."
            )
        for given in (task.config.verifier.env, *(stage.environment.env for stage in task.stages)):
            task.variables(given, self.variables)
        return task

    @staticmethod
    def _row(task: Task) -> EvaluationRow:
        # With the digest in the row, a changed task is a changed dataset to resume and to a baseline.
        info = {"harbor_task": task.folder.name, "harbor_digest": digest_of(task.folder)}
        return EvaluationRow(
            messages=[Message(role="user", content=task.instruction)],
            input_metadata=InputMetadata(
                row_id=task.folder.name, dataset_info=to_jsonable_python(task.config.metadata) | info
            ),
        )

    def _task_of(self, row: EvaluationRow) -> Task:
        root, info = Path(self.folder), row.input_metadata.dataset_info or {}
        name = str(info.get("harbor_task"))
        folder = root if (root / "task.toml").exists() else root / name
        if folder.name != name or name == ".." or not folder.is_dir():
            raise ConfigurationError(
                f"The row's task {name} is not in {root}. Use the rows of HarborTasks.rows(), and on Ray give every "
                "node that folder."
            )
        if digest_of(folder) != info.get("harbor_digest"):
            raise ConfigurationError(f"The task {folder} has changed since its row was made. Read the rows again.")
        return self._checked(read_task(folder))

    def _describe(self) -> dict[str, Any]:
        own = {"offline": self.offline, "variables": self.variables, "verify_in_place": self.verify_in_place}
        return self.sandbox._describe() | own

    async def for_row(self, row: EvaluationRow) -> Sandbox:
        """A fresh container for the row's task, to be entered."""
        task, base = await asyncio.to_thread(self._task_of, row), await self.sandbox.for_row(row)
        if task.verifiers_stage is not None:  # Now, so that no episode is paid for that could not be verified.
            await image_for(task.verifiers_stage, base.backend)
        trial = await self._trial(task, task.agents_stage, base)
        return trial._with(
            user=user_of(task.config.agent), total_timeout=task.config.agent.timeout_sec or base.total_timeout
        )

    async def _trial(self, task: Task, stage: Stage, base: Sandbox) -> Trial:
        environment, folder = stage.environment, stage.context
        files = dict(base.files) if isinstance(base.files, Mapping) else {}
        if folder.is_dir() and any(folder.iterdir()) and not (stage.has_tests or (folder / "Dockerfile").exists()):
            files["."] = folder
        trial = Trial(backend=base.backend, task=task, stage=stage, variables=self.variables)
        settings = base._describe() | {
            "image": await image_for(stage, base.backend),
            "files": files,
            "env": {**base.env, **task.variables(environment.env, self.variables)},
            "workdir": environment.workdir,
            "network": stage.network_mode == "public" and not self.offline,
            "writable": True,
            "memory_mb": environment.memory_mb or base.memory_mb,
            "disk_mb": environment.storage_mb or base.disk_mb,
            "cpus": min(environment.cpus, os.cpu_count() or 1) if environment.cpus else base.cpus,
        }
        return trial._with(**settings)

    async def verify(self, row: EvaluationRow, world: Sandbox) -> dict[str, Any]:
        """For `final_state=`. It runs the task's tests, and gives their `rewards` and the end of their `output`."""
        if not isinstance(world, Trial):
            raise ConfigurationError("HarborTasks.verify needs its own containers. Pass the processor sandbox=tasks.")
        if (stage := world.task.verifiers_stage) is None:
            return await world.verify(in_place=self.verify_in_place)
        async with await self._trial(world.task, stage, self.sandbox._with(files=None, mounts=())) as verifier:
            return await verifier.verify_work_of(world)

    @staticmethod
    def score(row: EvaluationRow) -> EvaluateResult:
        """The verifier's reward. Any others that it gave are metrics."""
        state = (row.execution_metadata.extra or {}).get("final_state")
        if not (isinstance(state, dict) and "rewards" in state):
            raise ConfigurationError("The row has not been verified. Pass the processor final_state=tasks.verify.")
        rewards = state["rewards"]
        metrics = {name: MetricResult(score=value, reason="") for name, value in rewards.items() if len(rewards) > 1}
        return EvaluateResult(score=_reward(rewards), reason=state["output"][-300:].strip(), metrics=metrics)

    async def _check_task(self, row: EvaluationRow) -> TaskCheck:
        """Try the task's own solution, and doing nothing. No model is called."""
        found = TaskCheck(row_id=row.input_metadata.row_id or "", solution=None, nothing=None)
        has_solution = (self._task_of(row).folder / "solution/solve.sh").is_file()
        for attempt in ("solution", "nothing") if has_solution else ("nothing",):
            try:
                async with await self.for_row(row) as trial:
                    assert isinstance(trial, Trial)
                    if attempt == "solution":
                        await trial.solve()
                    setattr(found, attempt, _reward((await self.verify(row, trial))["rewards"]))
            except ConfigurationError:
                raise
            except (EvalProtocolError, OSError) as error:
                found.error = found.error or str(error)
        return found


def _reward(rewards: Mapping[str, float]) -> float:
    if "reward" not in rewards and len(rewards) > 1:
        raise DatasetError(
            f"The verifier gave {', '.join(rewards)}, and none is called reward. Make a score of "
            'row.get_final_state()["rewards"].'
        )
    return rewards.get("reward", next(iter(rewards.values())))
