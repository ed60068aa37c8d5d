"""The settings of `ep train`: our defaults, with the user's on top."""

import dataclasses
import difflib
from collections.abc import Mapping
from typing import Any

from eval_protocol._optional import require
from eval_protocol.exceptions import ConfigurationError
from eval_protocol.training._trl import require_trl

_GRPO: dict[str, Any] = {
    "max_steps": 100,
    "learning_rate": 2e-5,
    # So that a resumed run with more steps goes on at the rate at which it stopped.
    "lr_scheduler_type": "constant",
    "per_device_train_batch_size": 16,
    "num_generations": 8,
    "save_steps": 10,
    "save_total_limit": 2,
    "logging_steps": 1,
    "disable_tqdm": True,
    "report_to": [],
}
_ON_A_CPU = {"use_cpu": True, "bf16": False, "gradient_checkpointing": False}
_LORA = {"r": 16, "lora_alpha": 32, "target_modules": "all-linear", "task_type": "CAUSAL_LM"}
_PYTHON_WORDS = {"True": True, "False": False, "None": None}


def grpo_config(given: Mapping[str, Any], **defaults: Any) -> Any:
    config_class = require_trl().GRPOConfig
    import torch

    on_cpu = given.get("use_cpu") or not torch.accelerator.is_available()
    by_epochs = {"max_steps": -1} if "num_train_epochs" in given else {}
    return _build(config_class, "--set", _GRPO | (_ON_A_CPU if on_cpu else {}) | by_epochs | defaults, given)


def lora_config(given: Mapping[str, Any], **defaults: Any) -> Any:
    return _build(require("peft", purpose="ep train", install="trl peft").LoraConfig, "--lora", _LORA | defaults, given)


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
