"""What a reply must look like, in a form that a decoder can enforce."""

from dataclasses import dataclass
from typing import Any

from eval_protocol.exceptions import ConfigurationError


@dataclass(frozen=True)
class Constraint:
    """Exactly one of a regular expression for the whole reply, or a JSON Schema."""

    regex: str | None = None
    json_schema: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        if (self.regex is None) == (self.json_schema is None):
            raise ConfigurationError("A Constraint takes exactly one of regex and json_schema.")
