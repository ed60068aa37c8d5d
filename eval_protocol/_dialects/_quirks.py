"""Where providers depart from the formats that they claim. No hosted provider was called to confirm them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

Meaning = Literal["overflow", "no_credit", "forbidden_content", "bad_call", "needs_responses", "needs_new_limit"]


@dataclass(frozen=True, kw_only=True)
class Quirk:
    fact: str
    source: str

    # Whom it concerns. Anyone, when none is given.
    providers: tuple[str, ...] = ()
    models: str = ""
    """A regular expression, looked for in the model's name."""
    api: str | None = None
    at_home: bool = False
    """Only at the provider's own host."""

    # What is sent.
    renames: Mapping[str, str] = field(default_factory=dict)
    ignores: tuple[str, ...] = ()
    """Parameters and types of part that are accepted and have no effect."""
    least_max_tokens: int = 0
    thinking_budgets: Mapping[str, int] = field(default_factory=dict)
    tool_names: str = ""
    call_ids: str = ""
    wants_reasoning_back: bool = False
    refuses_empty_turn: bool = False
    reasons: Literal["by default", "when told to"] | None = None
    """While it reasons, it refuses a temperature, and a short limit leaves no room for the answer."""

    # What comes back. These are looked for in any server's replies, since gateways pass them on.
    finish_reasons: Mapping[str, str] = field(default_factory=dict)
    usage_names: Mapping[str, str] = field(default_factory=dict)
    signs: str = ""
    """A regular expression, looked for in an error."""
    means: Meaning | None = None
    cause_at: tuple[str, ...] = ()
    wait: str = ""
    """A regular expression whose group is the seconds to wait."""
    drops_old_messages: bool = False


_LITELLM = "LiteLLM 1.114.2, "
_MODEL_TABLE = _LITELLM + "model_prices_and_context_window_backup.json"
_SELF_HOSTED = ("ollama", "ollama_chat", "vllm", "hosted_vllm")

QUIRKS = (
    Quirk(
        fact="OpenAI's reasoning models refuse max_tokens on the chat path, and all take max_completion_tokens.",
        source="openai 3.76.1, types/chat/completion_create_params.py",
        providers=("openai",),
        api="chat",
        at_home=True,
        renames={"max_tokens": "max_completion_tokens"},
        signs=r"\bmax_tokens\b.*\bmax_completion_tokens\b|\bmax_completion_tokens\b.*\bmax_tokens\b",
        means="needs_new_limit",
    ),
    Quirk(
        fact="On the chat path, OpenAI's current models refuse tools while they reason, and point to Responses.",
        source="https://github.com/openai/openai-openapi/issues/541, https://github.com/pipecat-ai/pipecat/issues/4043",
        signs=r"v1\\?/responses",
        means="needs_responses",
    ),
    Quirk(
        fact="GPT-5 and Claude reason when they are told to.",
        source=f"{_MODEL_TABLE} (default_reasoning_effort)",
        models=r"claude-|(^|/)gpt-5",
        reasons="when told to",
    ),
    Quirk(
        fact="OpenAI's models since GPT-5 take only temperature 1 while they reason, as most do by default.",
        source=f"{_MODEL_TABLE} (default_reasoning_effort) and llms/openai/chat/gpt_reasoning_transformation.py",
        models=r"(^|/)(o\d|gpt-(?!3|4|5\.[124]\b|5-chat)\d)",
        reasons="by default",
    ),
    Quirk(
        fact="Claude since Opus 4.7 takes only temperature 1, and since version 5 thinks by default.",
        source=f"{_MODEL_TABLE} (supports_sampling_params, thinking_on_by_default)",
        models=r"claude-(?!3|[a-z]+-4([.-][0-6]\b|-2025|$))",
        reasons="by default",
    ),
    Quirk(
        fact="Responses refuses a max_output_tokens below 16.",
        source=_LITELLM + "llms/openai/responses/transformation.py",
        providers=("openai",),
        api="responses",
        least_max_tokens=16,
    ),
    Quirk(
        fact="OpenAI reports an empty account or a spend limit as 429, and waiting does not help.",
        source="https://help.openai.com/en/articles/6614457-troubleshooting-api-usage-and-spend-limits",
        signs="insufficient_quota|billing_hard_limit|credit_balance_exhausted|_(spend|usage)_limit_exceeded",
        means="no_credit",
    ),
    Quirk(
        fact="OpenAI refuses a prompt that its policies forbid with a code of its own.",
        source="openai 3.76.1, types/responses/response_error.py",
        signs=r'"code":\s*"(invalid_prompt|\w+_policy(_violation)?)"',
        means="forbidden_content",
    ),
    Quirk(
        fact="Anthropic reports its own spend limits as 429, and one that the customer set as 400.",
        source="anthropic 2.25.0, _error_classes.py; "
        "https://www.developersdigest.tech/errors/api/anthropic-api/400-spend-limit-reached",
        signs="_spend_limit_reached|reached your specified (workspace )?API usage limits",
        means="no_credit",
    ),
    Quirk(
        fact="Anthropic's chat path accepts these parameters and ignores them, and leaves PDFs to Messages.",
        source="https://platform.claude.com/docs/en/api/openai-sdk",
        providers=("anthropic",),
        api="chat",
        at_home=True,
        ignores=("seed", "reasoning_effort", "presence_penalty", "frequency_penalty", "logit_bias", "file"),
    ),
    Quirk(
        fact="Claude before 4.6 has no adaptive thinking, and takes a number of tokens.",
        source=f"{_MODEL_TABLE} (supports_adaptive_thinking) and constants.py, whose budgets these are",
        models=r"claude-(3|[a-z]+-4(-[0-5]\b|-2025))",
        api="messages",
        thinking_budgets={"low": 1024, "medium": 2048, "high": 4096, "xhigh": 8192, "max": 16384},
    ),
    Quirk(
        fact="Claude refuses a call id with other characters than these, which other models write.",
        source=_LITELLM + "litellm_core_utils/prompt_templates/factory.py",
        models="claude-",
        call_ids="[A-Za-z0-9_-]+",
    ),
    Quirk(
        fact="Hosted providers take only these tool names. MCP allows dots, and models invent names.",
        source="mistral_common, protocol/instruct/validator.py; openai 3.76.1, FunctionDefinition",
        tool_names="[A-Za-z0-9_-]{1,64}",
    ),
    Quirk(
        fact="A server of one's own hands any name to the chat template, and the prompt stays as it is in training.",
        source="vLLM 0.32 answered a request with a dotted name. Ollama was not tried.",
        providers=_SELF_HOSTED,
        tool_names="(?s).*",
    ),
    Quirk(
        fact="Mistral has other names for two parameters, and refuses fields that it does not know.",
        source=_LITELLM
        + "llms/mistral/chat/transformation.py; https://github.com/mistralai/platform-docs-public/issues/7",
        providers=("mistral",),
        renames={"seed": "random_seed", "max_completion_tokens": "max_tokens"},
    ),
    Quirk(
        fact="Mistral refuses an assistant's turn with neither text nor calls. Its older models take only short ids.",
        source="mistral_common, protocol/instruct/validator.py",
        providers=("mistral",),
        call_ids="[A-Za-z0-9]{9}",
        refuses_empty_turn=True,
    ),
    Quirk(
        fact="DeepSeek wants reasoning_content on every call in the history, even an empty one or another model's.",
        source=_LITELLM + "llms/deepseek/chat/transformation.py",
        providers=("deepseek",),
        wants_reasoning_back=True,
    ),
    Quirk(
        fact="Gemini names its filter in the finish reason, after 'content_filter:' or alone.",
        source=_LITELLM + "litellm_core_utils/core_helpers.py; https://github.com/HKUDS/Vibe-Trading/pull/308",
        finish_reasons=dict.fromkeys(
            ("safety", "recitation", "blocklist", "prohibited_content", "spii", "image_safety"), "content_filter"
        ),
    ),
    Quirk(
        fact="Gemini discards a call that its model wrote badly. The fault is the model's, so the empty reply counts.",
        source=_LITELLM + "litellm_core_utils/core_helpers.py; users' logs for 'function_call_filter:'",
        finish_reasons={"function_call_filter": "bad_call", "malformed_function_call": "bad_call"},
    ),
    Quirk(
        fact="Gemini says how long to wait in the body of a 429, and not in a header.",
        source="https://github.com/AtomicBot-ai/atomic-agent/issues/106",
        wait=r'retryDelay\\?":\s*\\?"([0-9]{1,9}(?:\.[0-9]+)?)s',
    ),
    Quirk(
        fact="Groq reports a call that its model wrote badly as 400, with the text in failed_generation.",
        source="https://github.com/groq/groq-typescript/issues/28",
        signs="tool_use_failed",
        means="bad_call",
    ),
    Quirk(
        fact="OpenRouter says only 'Provider returned error', and keeps the cause in the error's metadata.",
        source="https://github.com/open-webui/computer/issues/293",
        cause_at=("metadata", "raw"),
    ),
    Quirk(
        fact="Ollama drops the oldest messages that do not fit, and answers 200. Only prompt_tokens shows it.",
        source="https://github.com/ollama/ollama/issues/3839, https://github.com/ollama/ollama/issues/6253",
        providers=("ollama", "ollama_chat"),
        drops_old_messages=True,
    ),
    Quirk(
        fact="Ollama reads max_tokens, and ignores max_completion_tokens.",
        source="ollama/ollama at 000ce02, openai/openai.go",
        providers=("ollama", "ollama_chat"),
        api="chat",
        renames={"max_completion_tokens": "max_tokens"},
    ),
    Quirk(
        fact="Each server has its own words for a conversation that does not fit.",
        source=_LITELLM + "litellm_core_utils/exception_mapping_utils.py",
        signs=r"context[ _-](length|window|size|limit)|maximum (model|prompt) length|(prompt|input) is too long"
        r"|input token count.{0,40}exceeds|reduce the length of the (messages|input|prompt)|tokens \+ `max_new_tokens`"
        r"|maximum input length is.{0,80}tokens|input too long:|input tokens exceed the configured limit"
        r"|current length is \d+ while limit is|prompt has too many tokens",
        means="overflow",
    ),
    Quirk(
        fact="Servers that speak Chat Completions pass on their own finish reasons.",
        source=_LITELLM + "litellm_core_utils/core_helpers.py",
        finish_reasons=dict.fromkeys(("max_tokens", "model_length", "model_context_window_exceeded"), "length")
        | dict.fromkeys(("eos", "eos_token", "end_turn", "stop_sequence"), "stop")
        | dict.fromkeys(("abort", "insufficient_system_resource"), "error")
        | {"tool_use": "tool_calls", "refusal": "content_filter"},
    ),
    Quirk(
        fact="DeepSeek and LiteLLM count cached tokens under names of their own, as a part of prompt_tokens.",
        source=_LITELLM + "types/utils.py",
        usage_names={
            "prompt_cache_hit_tokens": "cached_tokens",
            "cache_read_input_tokens": "cached_tokens",
            "cache_creation_input_tokens": "cache_write_tokens",
        },
    ),
)


def quirks_of(provider: str, model: str, api: str = "chat", *, at_home: bool = False) -> Quirk:
    """All that concerns one model, as one entry. Where two entries set a field, the later one holds."""
    found = [
        quirk
        for quirk in QUIRKS
        if (not quirk.providers or provider in quirk.providers)
        and re.search(quirk.models, model)
        and quirk.api in (None, api)
        and (at_home or not quirk.at_home)
    ]
    return Quirk(**{name: value for quirk in found for name, value in vars(quirk).items() if value})


def shows(meaning: Meaning, error: str) -> bool:
    """Whether a server's words have that meaning."""
    return any(re.search(quirk.signs, error, re.IGNORECASE) for quirk in QUIRKS if quirk.means == meaning)
