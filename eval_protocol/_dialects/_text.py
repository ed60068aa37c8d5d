"""Small repairs to text on its way to or from a model."""

import json


def well_formed(text: str) -> str:
    """`text` with U+FFFD for each half of a surrogate pair, which tokenizers and servers refuse."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def arguments_object(arguments: str) -> dict[str, object] | None:
    """A tool call's arguments, or None when the model did not write a JSON object."""
    try:
        parsed = json.loads(arguments)
    except (ValueError, RecursionError):
        return None
    return parsed if isinstance(parsed, dict) else None


def join_text(pieces: list[str]) -> str:
    # A surrogate pair can be split over two chunks.
    return "".join(pieces).encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
