"""The settings of `ep train`: our defaults, with the user's on top."""

import dataclasses
import difflib
from collections.abc import Mapping
from typing import Any

from eval_protocol._optional import require
from eval_protocol.exceptions import ConfigurationError
from eval_protocol.training._trl import require_trl

_ANY_TRAINER: dict[str, Any] = {
    # So that a resumed run with more steps goes on at the rate at which it stopped.
    "lr_scheduler_type": "constant",
    "logging_steps": 1,
    "disable_tqdm": True,
    "report_to": [],
}
_GRPO: dict[str, Any] = {
    "max_steps": 100,
    "learning_rate": 2e-5,
    "per_device_train_batch_size": 16,
    "num_generations": 8,
    "save_steps": 10,
    "save_total_limit": 2,
}
_SFT: dict[str, Any] = {
    "num_train_epochs": 1,
    "learning_rate": 1e-4,
    "save_strategy": "no",
    "max_length": None,
    "dataset_kwargs": {"skip_prepare_dataset": True},
}
# Newer versions of transformers have the first name, and warn of the second.
_CHECKPOINTING = ("activation_checkpointing", "gradient_checkpointing")
_LORA = {"r": 16, "lora_alpha": 32, "target_modules": "all-linear", "task_type": "CAUSAL_LM"}
_PYTHON_WORDS = {"True": True, "False": False, "None": None}


def grpo_config(given: Mapping[str, Any], **defaults: Any) -> Any:
    return _trainer_config(require_trl().GRPOConfig, given, _GRPO | defaults)


def sft_config(given: Mapping[str, Any], **defaults: Any) -> Any:
    if name := next((name for name in given if name.startswith("save_")), None):
        raise ConfigurationError(f"--set {name}: with --sft-rounds, each round is one checkpoint. Leave it out.")
    return _trainer_config(require_trl().SFTConfig, given, _SFT | defaults)


def _trainer_config(config_class: Any, given: Mapping[str, Any], defaults: dict[str, Any]) -> Any:
    import torch

    if given.get("use_cpu") or not torch.accelerator.is_available():
        defaults |= {"use_cpu": True, "bf16": False}
        if not given.keys() & set(_CHECKPOINTING):
            defaults[next(name for name in _CHECKPOINTING if name in config_class.__dataclass_fields__)] = False
    if "num_train_epochs" in given:
        defaults["max_steps"] = -1
    return _build(config_class, "--set", _ANY_TRAINER | defaults, given)


def lora_config(given: Mapping[str, Any], **defaults: Any) -> Any:
    return _build(require("peft", purpose="ep train", install="trl peft").LoraConfig, "--lora", _LORA | defaults, given)


def lora_fingerprint(config: Any) -> dict[str, str]:
    """Only what differs from PEFT's defaults, so that a newer PEFT with more settings can resume a run."""
    defaults = vars(type(config)())
    return {
        f"--lora {name}": repr(sorted(value) if isinstance(value, set) else value)
        for name, value in vars(config).items()
        if value != defaults.get(name)
    }


def _build(config_class: Any, flag: str, defaults: Mapping[str, Any], given: Mapping[str, Any]) -> Any:
    known = [field.name for field in dataclasses.fields(config_class) if field.init]
    for name in given:
        if name not in known:
            hint = "".join(f" Did you mean {close}?" for close in difflib.get_close_matches(name, known, 1))
            raise ConfigurationError(f"{flag} {name}: {config_class.__name__} has no such setting.{hint}")
    # As text, "False" would be true.
    values = {
        name: _PYTHON_WORDS.get(value, value) if isinstance(value, str) else value for name, value in given.items()
    }
    try:
        return config_class(**{**defaults, **values})
    except (TypeError, ValueError) as error:
        raise ConfigurationError(f"{flag}: {config_class.__name__} refuses these settings: {error}") from error
