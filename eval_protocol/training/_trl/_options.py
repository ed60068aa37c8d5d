"""How turns are sampled in training: the trainer says how, and the eval says where a turn ends."""

import warnings
from collections.abc import Mapping
from typing import Any

from eval_protocol.exceptions import ConfigurationError
from eval_protocol.models import CompletionParams
from eval_protocol.policies import SamplingSettings, TurnOptions, clean_params

SAMPLING = ("temperature", "top_p", "top_k", "min_p", "repetition_penalty")
_MORE_SAMPLING = ("presence_penalty", "frequency_penalty", "logit_bias")
# These say which model an evaluation calls and how it is reached. In training that is the trainer's model.
_OF_A_SERVER = (
    "api",
    *("base_url", "api_base", "api_key", "api_version", "extra_headers", "headers", "default_headers", "http_client"),
    *("client", "proxy", "ssl_verify", "stream", "stream_options", "max_response_bytes", "drop_params"),
    *("input_cost_per_token", "output_cost_per_token", "cache_read_input_token_cost"),
    *("cache_creation_input_token_cost", "cache_creation_input_token_cost_above_1hr"),
    "output_cost_per_reasoning_token",
)
LOADING = ("revision", "device", "dtype", "attn_implementation", "trust_remote_code", "max_batch_size")
_REPLACED = (*SAMPLING, *_MORE_SAMPLING, *LOADING, "model", "seed", "n", "timeout", "request_timeout")
_ALWAYS_KEPT = ("logprobs", "top_logprobs", "return_token_ids")


def for_any_model(params: Mapping[str, Any]) -> CompletionParams:
    """An eval's parameters without those that belong to its server."""
    flat = clean_params(params)
    flat |= {name: value for name, value in flat.pop("extra_body", {}).items() if value is not None}
    return {name: value for name, value in flat.items() if name not in _OF_A_SERVER}


def what_training_keeps(params: Mapping[str, Any]) -> CompletionParams:
    return {name: value for name, value in for_any_model(params).items() if name not in _REPLACED + _ALWAYS_KEPT}


def training_params(params: Mapping[str, Any], args: Any, model: str) -> CompletionParams:
    """What the episodes are played with, and what their rows record."""
    combined: CompletionParams = what_training_keeps(params) | trainer_sampling(args) | {"model": f"hf/{model}"}
    if given := args.chat_template_kwargs:
        own = combined.get("chat_template_kwargs", {})
        if clash := [name for name in given if own.get(name, given[name]) != given[name]]:
            raise ConfigurationError(f"The eval and the trainer set {clash[0]} in chat_template_kwargs differently.")
        combined["chat_template_kwargs"] = own | given
    if stop := (args.generation_kwargs or {}).get("stop"):
        own_stop = SamplingSettings.take({"stop": combined.get("stop")}).stop
        combined["stop"] = list(dict.fromkeys(own_stop + SamplingSettings.take({"stop": stop}).stop))
    return combined


def trainer_sampling(args: Any) -> dict[str, Any]:
    extra = {name: value for name, value in (args.generation_kwargs or {}).items() if name != "stop"}
    known = {name: value for name, value in extra.items() if name in SAMPLING + _MORE_SAMPLING}
    # TRL hands the others to its own vLLM. A seed, though, would make a group's episodes all the same.
    if refused := [name for name in extra if name not in known and (name == "seed" or not args.use_vllm)]:
        raise ConfigurationError(f"generation_kwargs has {', '.join(refused)}, which rollout functions do not support.")
    return {name: value for name in SAMPLING if (value := getattr(args, name)) is not None} | known


def as_the_loss_assumes(params: Mapping[str, Any], args: Any) -> CompletionParams:
    """For what a processor asks with. A sub-agent at temperature 0 would not give samples of the model in training."""
    used = trainer_sampling(args)
    sampling = (*SAMPLING, *_MORE_SAMPLING)
    if other := [name for name in sampling if params.get(name) not in (None, used.get(name))]:
        warnings.warn(f"The processor sets {', '.join(other)}, which the trainer's settings replace.", stacklevel=1)
    return {name: value for name, value in params.items() if name not in sampling} | used


def refuse_other_sampling(params: Mapping[str, Any], args: Any) -> None:
    """For parameters that were given to a rollout function, where the trainer's cannot be meant to replace them."""
    used = trainer_sampling(args)
    for name, value in for_any_model(params).items():
        if name in (*SAMPLING, *_MORE_SAMPLING, "seed") and used.get(name) != value:
            raise ConfigurationError(
                f"completion_params has {name}={value!r}, but training samples with the trainer's settings, which its "
                f"loss assumes. Remove it, and set {name} in GRPOConfig."
            )


def turn_options(params: Mapping[str, Any]) -> TurnOptions:
    """From an episode's parameters, to which its processor has added its defaults."""
    rest = {name: value for name, value in params.items() if name != "model"}
    options = TurnOptions.take(rest)
    if rest:
        raise ConfigurationError(f"completion_params has {', '.join(rest)}, which training does not support.")
    return options
