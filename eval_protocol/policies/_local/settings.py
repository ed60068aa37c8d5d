"""How one request is sampled. Nothing comes from a model's generation_config but its end tokens."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from eval_protocol.actions import Constraint
from eval_protocol.exceptions import ConfigurationError
from eval_protocol.policies._params import is_number, take

_RANGES = {
    "temperature": (0, math.inf),
    "top_p": (0, 1),
    "min_p": (0, 1),
    "repetition_penalty": (0.01, math.inf),
    "presence_penalty": (-2, 2),
    "frequency_penalty": (-2, 2),
}
_WHOLE_RANGES = {
    "max_tokens": (1, math.inf),
    "top_k": (-1, math.inf),
    "top_logprobs": (0, 20),
    "seed": (-math.inf, math.inf),
}


@dataclass(frozen=True, kw_only=True)
class SamplingSettings:
    temperature: float = 1.0
    """0 takes the likeliest token."""
    top_p: float = 1.0
    top_k: int = 0
    min_p: float = 0.0
    repetition_penalty: float = 1.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    logit_bias: Mapping[int, float] = field(default_factory=dict)
    max_tokens: int | None = None
    """None goes on to the end of the context."""
    stop: tuple[str, ...] = ()
    seed: int | None = None
    """With one, a prompt gets the same random numbers in any batch. Without, every request gets fresh ones."""
    top_logprobs: int = 0

    @classmethod
    def take(cls, params: dict[str, Any]) -> Self:
        """The settings in completion_params, from which they are removed."""
        given = {"max_tokens": take(params, "max_tokens", "max_completion_tokens", "max_new_tokens")}
        given |= {name: params.pop(name) for name in _RANGES | _WHOLE_RANGES if name in params}
        given = {name: value for name, value in given.items() if value is not None}
        for name, value in given.items():
            low, high = (_RANGES | _WHOLE_RANGES)[name]
            whole = name in _WHOLE_RANGES
            if not (is_number(value) and low <= value <= high and (isinstance(value, int) or not whole)):
                kind = "a whole number" if whole else "a number"
                raise ConfigurationError(f"{name} is {value!r}; use {kind} from {low} to {high}.")
        return cls(**given, stop=_stop_strings(take(params, "stop")), logit_bias=_biases(take(params, "logit_bias")))


@dataclass(frozen=True)
class SampleRequest:
    prompt_ids: list[int]
    settings: SamplingSettings = field(default_factory=SamplingSettings)
    constraint: Constraint | None = None
    image_inputs: Mapping[str, Any] | None = None
    """What a processor made of the prompt's images, to go into the model beside the ids."""


@dataclass
class Sampled:
    ids: list[int] = field(default_factory=list)
    """With the end token, or the tokens of the stop string."""
    logprobs: list[float] = field(default_factory=list)
    """From the logits divided by the temperature (1 when it is 0), before any penalty, cut-off or constraint."""
    top_logprobs: list[dict[int, float]] = field(default_factory=list)
    finish_reason: str | None = None


def _stop_strings(stop: object) -> tuple[str, ...]:
    strings = [stop] if isinstance(stop, str) else stop or []
    if not (isinstance(strings, list | tuple) and all(isinstance(text, str) and text for text in strings)):
        raise ConfigurationError(f"stop is {stop!r}; use a string or a list of strings, none of them empty.")
    return tuple(strings)


def _biases(given: Any) -> dict[int, float]:
    try:
        return {int(token): float(bias) for token, bias in (given or {}).items()}
    except (AttributeError, TypeError, ValueError):
        raise ConfigurationError(f"logit_bias is {given!r}; use a dict from token ids to numbers.") from None
