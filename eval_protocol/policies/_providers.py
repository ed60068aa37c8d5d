"""Where a model is served, and which key may go there. A key from the environment goes only to its own provider."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from eval_protocol._secrets import scrub
from eval_protocol.exceptions import ConfigurationError
from eval_protocol.models import digest


@dataclass(frozen=True)
class Provider:
    url: str
    key_variables: tuple[str, ...] = ()
    url_variables: tuple[str, ...] = ()
    """The provider's own way to move it. Whoever sets one means the key to follow."""
    hosted: bool = True
    native_api: str = "chat"
    header_variables: Mapping[str, str] = field(default_factory=dict)
    """Headers that the provider's SDK takes from the environment. They go with a key from there."""


_VLLM = Provider(
    "http://localhost:8000/v1",
    ("VLLM_API_KEY", "HOSTED_VLLM_API_KEY"),
    ("VLLM_BASE_URL", "HOSTED_VLLM_API_BASE"),
    hosted=False,
)
_OLLAMA = Provider("http://localhost:11434/v1", hosted=False)
_ANTHROPIC_TOKEN = "ANTHROPIC_AUTH_TOKEN"
PROVIDERS = {
    "openai": Provider(
        "https://api.openai.com/v1",
        ("OPENAI_API_KEY",),
        ("OPENAI_BASE_URL", "OPENAI_API_BASE"),
        native_api="responses",
        header_variables={"openai-organization": "OPENAI_ORG_ID", "openai-project": "OPENAI_PROJECT_ID"},
    ),
    "anthropic": Provider(
        "https://api.anthropic.com/v1",
        ("ANTHROPIC_API_KEY", _ANTHROPIC_TOKEN),
        ("ANTHROPIC_BASE_URL",),
        native_api="messages",
    ),
    "gemini": Provider("https://generativelanguage.googleapis.com/v1beta/openai", ("GEMINI_API_KEY", "GOOGLE_API_KEY")),
    "cerebras": Provider("https://api.cerebras.ai/v1", ("CEREBRAS_API_KEY",)),
    "deepinfra": Provider("https://api.deepinfra.com/v1/openai", ("DEEPINFRA_API_KEY",)),
    "deepseek": Provider("https://api.deepseek.com/v1", ("DEEPSEEK_API_KEY",)),
    "fireworks_ai": Provider("https://api.fireworks.ai/inference/v1", ("FIREWORKS_API_KEY", "FIREWORKS_AI_API_KEY")),
    "groq": Provider("https://api.groq.com/openai/v1", ("GROQ_API_KEY",)),
    "mistral": Provider("https://api.mistral.ai/v1", ("MISTRAL_API_KEY",)),
    "openrouter": Provider("https://openrouter.ai/api/v1", ("OPENROUTER_API_KEY",)),
    "together_ai": Provider("https://api.together.xyz/v1", ("TOGETHER_API_KEY", "TOGETHERAI_API_KEY")),
    "xai": Provider("https://api.x.ai/v1", ("XAI_API_KEY",)),
    "ollama": _OLLAMA,
    "ollama_chat": _OLLAMA,
    "vllm": _VLLM,
    "hosted_vllm": _VLLM,
}


@dataclass(frozen=True)
class Address:
    url: str = field(repr=False)
    key: str | None = field(default=None, repr=False)
    key_advice: str = ""
    """Where the key came from, or why there is none, for when the server turns it down."""
    official: bool = False
    """It is the provider's public service, so the provider's prices apply."""
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    bearer_only: bool = False
    """The key is a token, which Anthropic does not take in x-api-key."""


_FALLBACK_VARIABLES = ("EP_LLM_API_BASE", "EP_LLM_BASE_URL")
# Every variable that can send a model's requests elsewhere.
ADDRESS_VARIABLES = (
    *_FALLBACK_VARIABLES,
    *dict.fromkeys(name for provider in PROVIDERS.values() for name in provider.url_variables),
)


def fallback_url() -> str | None:
    return _from_environment(_FALLBACK_VARIABLES)[1]


def find_address(prefix: str, base_url: str | None, api_key: str | None) -> Address:
    """The address is `base_url`, else EP_LLM_API_BASE or EP_LLM_BASE_URL, else the provider's."""
    provider = PROVIDERS[prefix]
    home = _from_environment(provider.url_variables)[1] or provider.url
    if provider.native_api == "messages":  # Anthropic's SDK adds the version to its address.
        home = home.rstrip("/").removesuffix("/v1") + "/v1"
    url = str(base_url or fallback_url() or home)
    origin = _origin(url)
    official = provider.hosted and origin == _origin(provider.url)
    if api_key:
        return Address(url, api_key, "The key came from api_key.", official)
    # A server that people run themselves has no address of its own, so its variable is for whichever one they name.
    at_home = official or not provider.hosted or origin == _origin(home)
    variables = provider.key_variables if at_home else ()
    if (fallback := fallback_url()) and origin == _origin(fallback):
        variables = ("EP_LLM_API_KEY", *variables)
    variable, key = _from_environment(variables)
    if key:
        named = provider.header_variables if variable in provider.key_variables else {}
        headers = {header: value for header, name in named.items() if (value := _from_environment((name,))[1])}
        return Address(url, key, f"The key came from {variable}.", official, headers, variable == _ANTHROPIC_TOKEN)
    if official:
        raise ConfigurationError(
            f"{prefix}/ models need a key. Set {provider.key_variables[0]}, or add api_key to completion_params. "
            "For a server of your own, add base_url."
        )
    withheld = "" if at_home else f", since {provider.key_variables[0]} goes only to its own provider"
    return Address(url, None, f"No key was sent{withheld}. Add api_key to completion_params.")


def source_of(api: str, model: str, url: str | None) -> str:
    """Names who answers for `model`, which is `provider/name`. `url` is None at the provider's own address."""
    # A gateway's vendors cannot read one another's signatures, so openrouter/google is a source of its own.
    source = f"{api}:{model.rpartition('/')[0]}"
    if url is None:
        return source
    # Any piece of an address may be a secret. A key beside it may be replaced while the server stays the same.
    parts = urlsplit(url)
    path = parts.path.rstrip("/").removesuffix("/chat/completions").removesuffix(f"/{api}")
    return f"{source}@{digest([parts.netloc.rpartition('@')[2].lower(), path])[:12]}"


def _from_environment(variables: tuple[str, ...]) -> tuple[str | None, str | None]:
    return next(((name, value) for name in variables if (value := os.environ.get(name, "").strip())), (None, None))


def _origin(url: str) -> tuple[str, str, int]:
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname:
            return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)
    except ValueError:
        pass
    raise ConfigurationError(f"The model's address {scrub(url)!r} is not a URL such as http://localhost:8000/v1.")
