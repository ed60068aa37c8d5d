"""The options of `ep train`, and those that do not go together."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from eval_protocol._spec import import_file
from eval_protocol.exceptions import ConfigurationError
from eval_protocol.training._rows import VALIDATION_SHARE, NextRows

_ONLY_GRPO = ("dynamic_sampling", "next_rows", "vllm_base_url", "step_by_step")
_NEEDS = {"keep_best": "eval_every", "validation": "eval_every", "min_score": "sft_rounds"}


@dataclass(frozen=True, kw_only=True)
class Request:
    model: str
    output: Path
    holdout: float
    trainer: Mapping[str, Any]
    """The settings of its config."""
    lora: Mapping[str, Any]
    case: int | None
    vllm_base_url: str | None
    step_by_step: bool
    resume: bool
    eval_every: int | None
    validation: float | None
    keep_best: bool
    dynamic_sampling: int | None
    next_rows: str | None
    sft_rounds: int | None
    min_score: float | None

    def __post_init__(self) -> None:
        given = {name for name, value in vars(self).items() if value is not None and value is not False}
        for name, needed in _NEEDS.items():
            if name in given and needed not in given:
                raise ConfigurationError(f"{_flag(name)} needs {_flag(needed)}.")
        for name in _ONLY_GRPO:
            if name in given and self.sft_rounds:
                raise ConfigurationError(f"{_flag(name)} is for GRPO, and cannot be used with --sft-rounds.")
        for name in ("holdout", "validation", "min_score"):
            if not math.isfinite(getattr(self, name) or 0):
                raise ConfigurationError(f"{_flag(name)} is {getattr(self, name)}; give a number.")

    @property
    def validation_amount(self) -> float | None:
        return None if not self.eval_every else VALIDATION_SHARE if self.validation is None else self.validation

    @property
    def marks(self) -> dict[str, str]:
        """What a resumed run must be given again. A forgotten flag would otherwise change it without a sign."""
        values = {
            "--eval-every or --validation": self.validation_amount,
            "--keep-best": self.keep_best,
            "--dynamic-sampling": self.dynamic_sampling,
            "--next-rows": self.next_rows and self.next_rows.rpartition("::")[2],
            "--sft-rounds": bool(self.sft_rounds),
        }
        return {name: str(value) for name, value in values.items() if value}

    def load_next_rows(self) -> NextRows | None:
        if self.next_rows is None:
            return None
        file, _, name = self.next_rows.rpartition("::")
        hook: NextRows | None = getattr(import_file(Path(file)), name, None) if file else None
        if not callable(hook):
            raise ConfigurationError(f"--next-rows {self.next_rows} is no function. Name one as FILE::FUNCTION.")
        return hook


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
