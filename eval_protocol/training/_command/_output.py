"""The folder of an `ep train` run: the adapter, the checkpoints, and a record of what resuming must keep the same."""

import shutil
from pathlib import Path

from pydantic import Field

from eval_protocol._reports import write_file
from eval_protocol._spec import RunIdentity
from eval_protocol.exceptions import ConfigurationError
from eval_protocol.models import Model
from eval_protocol.runner import Comparison, ExperimentResult

_RECORD = "ep_train.json"


class StepReward(Model):
    step: int
    reward: float
    """The mean over the step's scored episodes."""
    episodes: int
    unscored: int


class TrainingReport(Model):
    eval: str
    model: str
    adapter: str
    train_rows: int
    held_out: list[str | None]
    """Row ids."""
    fingerprint: dict[str, str]
    steps: int = 0
    training_experiments: list[str] = Field(default_factory=list)
    curve: list[StepReward] = Field(default_factory=list)
    before: ExperimentResult | None = None
    after: ExperimentResult | None = None
    comparison: Comparison | None = None


def _flags(report: TrainingReport) -> dict[str, str]:
    return {name: mark for name, mark in report.fingerprint.items() if name.startswith("--")}


class Output:
    def __init__(self, folder: Path) -> None:
        self.folder = folder.expanduser().resolve()

    def open(self, new: TrainingReport, identity: RunIdentity, *, resume: bool) -> TrainingReport:
        """The report to go on with."""
        record = self.folder / _RECORD
        if not resume:
            if any(self.folder.glob("checkpoint-*")) or any(self.folder.glob("adapter_*")):
                raise ConfigurationError(f"{self.folder} holds an earlier run. Add --resume, or use another --output.")
            return new
        if not record.exists():
            raise ConfigurationError(f"There is nothing to resume: {self.folder} has no {_RECORD}.")
        old = TrainingReport.from_json(record.read_bytes())
        changed = [*identity.changes_since(old.fingerprint, new.fingerprint)]
        # Every release recorded these whenever they were set.
        before = {"model": old.model, "the held-out rows": old.held_out, **_flags(old)}
        now = {"model": new.model, "the held-out rows": new.held_out, **_flags(new)}
        if changed := sorted({*changed, *(name for name in before | now if before.get(name) != now.get(name))}):
            raise ConfigurationError(
                f"The run in {self.folder} cannot be resumed, since its scores would not be comparable. "
                f"Changed: {', '.join(changed)}."
            )
        step, checkpoint = self.latest_checkpoint()
        if any(self.folder.glob("adapter_*")) and (checkpoint is None or step < old.steps):
            raise ConfigurationError(
                f"{self.folder} holds a finished adapter but no checkpoint of its last step, so resuming would go back "
                f"to step {step} and overwrite it. Use another --output."
            )
        curve = [point for point in old.curve if point.step <= step]
        return old.model_copy(update={"steps": step, "curve": curve, "after": None, "comparison": None})

    def latest_checkpoint(self) -> tuple[int, Path | None]:
        # The state is written last, so a checkpoint that was cut short lacks it.
        folders = [state.parent for state in self.folder.glob("checkpoint-[0-9]*/trainer_state.json")]
        return max(((int(folder.name.split("-")[1]), folder) for folder in folders), default=(0, None))

    def take_adapter_from(self, checkpoint: Path) -> None:
        for file in checkpoint.glob("adapter_*"):
            shutil.copy(file, self.folder)

    def save(self, report: TrainingReport) -> None:
        write_file(self.folder / _RECORD, [report.to_json()])
