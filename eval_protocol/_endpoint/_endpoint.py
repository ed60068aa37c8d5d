"""What an agent is told of its episode."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Endpoint:
    """Give an agent's client `base_url` or `anthropic_base_url`, and `api_key`. They work until the episode ends."""

    anthropic_base_url: str
    api_key: str = field(repr=False)
    model: str
    """For clients that need a name. The eval's model answers, whichever name they send."""
    world: Any = field(default=None, repr=False)
    """What the processor's `world=` made for this episode."""

    @property
    def base_url(self) -> str:
        return f"{self.anthropic_base_url}/v1"

    @property
    def env(self) -> dict[str, str]:
        """The variables that OpenAI's and Anthropic's clients read."""
        return {
            "OPENAI_BASE_URL": self.base_url,
            "OPENAI_API_KEY": self.api_key,
            "ANTHROPIC_BASE_URL": self.anthropic_base_url,
            "ANTHROPIC_API_KEY": self.api_key,
        }
