"""From a model's name to the backend that runs it. Each backend is imported when it is first named."""

import re

from eval_protocol.exceptions import ConfigurationError
from eval_protocol.models import CompletionParams
from eval_protocol.policies._params import clean_params
from eval_protocol.policies._policy import Policy

_OPENAI_NAME = re.compile(r"(gpt-|chatgpt-|ft:gpt-|o\d)[^/]*")


def resolve_policy(completion_params: CompletionParams) -> Policy:
    from eval_protocol.policies._providers import PROVIDERS, fallback_url

    params = clean_params(completion_params)
    model = params.pop("model", None)
    if not isinstance(model, str) or not model or (model.endswith("/") and model.count("/") == 1):
        raise ConfigurationError(
            f"completion_params needs a model, and has {model!r}. "
            'For example: completion_params=[{"model": "hf/HuggingFaceTB/SmolLM2-135M-Instruct"}]'
        )
    has_address = params.get("base_url") or params.get("api_base") or fallback_url()
    if _OPENAI_NAME.fullmatch(model) or (has_address and "/" not in model):
        model = f"openai/{model}"
    prefix, _, name = model.partition("/")
    if prefix == "hf" and name:
        from eval_protocol.policies._local import LocalPolicy

        return LocalPolicy(name, params)
    if prefix in ("vllm", "hosted_vllm") and name:
        from eval_protocol.policies._vllm import VLLMPolicy

        return VLLMPolicy(prefix, name, params)
    if prefix in PROVIDERS and name:
        from eval_protocol.policies._openai import OpenAIPolicy

        return OpenAIPolicy(prefix, name, params)
    from eval_protocol.policies._litellm import LiteLLMPolicy

    return LiteLLMPolicy(model.removeprefix("litellm/"), params)
