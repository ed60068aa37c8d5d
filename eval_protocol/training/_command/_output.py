"""The folder of an `ep train` run: the adapter, the checkpoints, and a record of what resuming must keep the same."""

import json
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import Field

from eval_protocol._reports import write_file
from eval_protocol._spec import RunIdentity
from eval_protocol.exceptions import ConfigurationError
from eval_protocol.models import Model
from eval_protocol.runner import Comparison, ExperimentResult

_RECORD = "ep_train.json"
_STATE = "trainer_state.json"


class StepReward(Model):
    step: int
    reward: float
    """The mean of the step's groups, replaced ones included."""
    episodes: int
    unscored: int
    replaced: int = 0


class ValidationReward(Model):
    step: int
    reward: float


class EvalReport(Model):
    eval: str
    weight: float = 1
    train_rows: int
    held_out: list[str | None]
    """Row ids."""
    fingerprint: dict[str, str]
    training_experiments: list[str] = Field(default_factory=list)
    curve: list[StepReward] = Field(default_factory=list)
    validation: list[ValidationReward] = Field(default_factory=list)
    before: ExperimentResult | None = None
    after: ExperimentResult | None = None
    comparison: Comparison | None = None


class TrainingReport(EvalReport):
    """The run, and its first eval. With SFT, steps are rounds."""

    model: str
    adapter: str
    steps: int = 0
    best_step: int | None = None
    """With --keep-best, the step that the adapter is from."""
    mixed_with: list[EvalReport] = Field(default_factory=list)

    @property
    def evals(self) -> list[EvalReport]:
        return [self, *self.mixed_with]


def _changes(old: TrainingReport, new: TrainingReport, identities: Sequence[RunIdentity]) -> set[str]:
    changed = {"model"} if old.model != new.model else set()
    if len(old.evals) != len(new.evals):
        return changed | {"the evals"}
    for before, now, identity in zip(old.evals, new.evals, identities, strict=True):
        was, has = _recorded(before), _recorded(now)
        own = {name for name in was | has if was.get(name) != has.get(name)}
        own.update(identity.changes_since(before.fingerprint, now.fingerprint))
        changed.update(f"{name} of {now.eval}" if new.mixed_with and name[0] != "-" else name for name in own)
    return changed


def _recorded(report: EvalReport) -> dict[str, Any]:
    """Every release recorded these whenever they were set."""
    flags = {name: mark for name, mark in report.fingerprint.items() if name.startswith("--")}
    return {"the held-out rows": report.held_out, "the weight": report.weight, **flags}


class Output:
    def __init__(self, folder: Path) -> None:
        self.folder = folder.expanduser().resolve()

    def open(self, new: TrainingReport, identities: Sequence[RunIdentity], *, resume: bool) -> TrainingReport:
        """The report to go on with."""
        record = self.folder / _RECORD
        if not resume:
            if any(self.folder.glob("checkpoint-*")) or any(self.folder.glob("adapter_*")):
                raise ConfigurationError(f"{self.folder} holds an earlier run. Add --resume, or use another --output.")
            return new
        if not record.exists():
            raise ConfigurationError(f"There is nothing to resume: {self.folder} has no {_RECORD}.")
        old = TrainingReport.from_json(record.read_bytes())
        if changed := _changes(old, new, identities):
            raise ConfigurationError(
                f"The run in {self.folder} cannot be resumed, since its scores would not be comparable. "
                f"Changed: {', '.join(sorted(changed))}."
            )
        step, checkpoint = self.latest_checkpoint()
        if any(self.folder.glob("adapter_*")) and (checkpoint is None or step < old.steps):
            raise ConfigurationError(
                f"{self.folder} holds a finished adapter but no checkpoint of its last step, so resuming would go back "
                f"to step {step} and overwrite it. Use another --output."
            )
        if (best := self.best_step()) and not self._state(best):
            raise ConfigurationError(f"{self.checkpoint(best)}, the best checkpoint so far, is gone. Put it back.")
        old.steps = step
        for own in old.evals:
            own.curve = [point for point in own.curve if point.step <= step]
            own.validation = [point for point in own.validation if step and point.step <= step]
            own.after = own.comparison = None
        return old

    def checkpoint(self, step: int) -> Path:
        return self.folder / f"checkpoint-{step}"

    def latest_checkpoint(self) -> tuple[int, Path | None]:
        names = (folder.name.removeprefix("checkpoint-") for folder in self.folder.glob("checkpoint-*"))
        steps = sorted((int(name) for name in names if name.isdecimal()), reverse=True)
        return next(((step, self.checkpoint(step)) for step in steps if self._state(step)), (0, None))

    def _state(self, step: int) -> dict[str, Any]:
        """It is written last, so a checkpoint that was cut short lacks it, or has half of it."""
        try:
            return dict(json.loads((self.checkpoint(step) / _STATE).read_bytes()))
        except (FileNotFoundError, ValueError):
            return {}

    def complete_checkpoint(self, step: int, state: Any) -> None:
        state.save_to_json(str(self.checkpoint(step) / _STATE))

    def best_step(self) -> int | None:
        return self._state(self.latest_checkpoint()[0]).get("best_global_step")

    def take_adapter_from(self, step: int) -> None:
        """With its tokenizer, which may not be the base model's."""
        for pattern in ("adapter_*", "tokenizer*", "chat_template*"):
            for file in self.checkpoint(step).glob(pattern):
                shutil.copy(file, self.folder)

    def save(self, report: TrainingReport) -> None:
        write_file(self.folder / _RECORD, [report.to_json()])
