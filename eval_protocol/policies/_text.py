"""Small repairs to text on its way to or from a model."""

import json

_THINK, _END_THINK = "<think>", "</think>"


def well_formed(text: str) -> str:
    """`text` with U+FFFD for each half of a surrogate pair, which tokenizers and servers refuse."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def split_reasoning(text: str, *, already_open: bool = False) -> tuple[str | None, str]:
    """The reasoning and the answer of a reply that starts in a think block. One cut off inside it has no answer."""
    if not (already_open or text.lstrip().startswith(_THINK)):
        return None, text
    reasoning, _, answer = text.lstrip().removeprefix(_THINK).partition(_END_THINK)
    return reasoning.strip() or None, answer.lstrip()


def arguments_object(arguments: str) -> dict[str, object] | None:
    """A tool call's arguments, or None when the model did not write a JSON object."""
    try:
        parsed = json.loads(arguments)
    except (ValueError, RecursionError):
        return None
    return parsed if isinstance(parsed, dict) else None
