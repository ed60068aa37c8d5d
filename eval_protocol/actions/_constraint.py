"""What a reply must look like, in a form that a decoder can enforce."""

import re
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
        try:
            re.compile(self.regex or "")
        except re.error as error:
            raise ConfigurationError(f"The constraint {self.regex!r} is not a regular expression: {error}.") from None


def schema_problem(schema: dict[str, Any], value: Any) -> str | None:
    """Why `value` does not fit `schema`, or None when it does."""
    from jsonschema import Draft202012Validator, exceptions, validators
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    # With a registry of its own, the validator does not fetch remote references.
    validator = validators.validator_for(schema, default=Draft202012Validator)(schema, registry=Registry())
    try:
        error = exceptions.best_match(validator.iter_errors(value))
    except (RecursionError, OverflowError):
        return "it is too large or too deeply nested"
    except (Unresolvable, exceptions.UnknownType) as broken:
        raise ConfigurationError(f"The JSON Schema cannot be used: {str(broken).splitlines()[0]}") from None
    if error is None:
        return None
    return f"{'.'.join(map(str, error.absolute_path))}: {error.message}" if error.absolute_path else error.message
