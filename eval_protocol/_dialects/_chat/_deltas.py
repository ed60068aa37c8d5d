"""Joining the pieces in which a stream sends a field of its message."""

import base64
from collections import defaultdict
from typing import Any

from eval_protocol._dialects._text import join_text

# A block of these types comes in pieces, and this field has its words. Other blocks come whole.
_WORDS = {"text": "text", "thinking": "thinking", "reasoning.text": "text", "reasoning.summary": "summary"}
_LABELS = ("id", "type", "format")


def join_field(name: str, pieces: list[Any]) -> Any:
    """The value that the field would have had without streaming."""
    if name in ("reasoning_details", "thinking_blocks") and _all(pieces, list):
        blocks = join_blocks([block for piece in pieces for block in piece])
        if name == "thinking_blocks":  # Their index belongs to the stream.
            return [{key: value for key, value in block.items() if key != "index"} for block in blocks]
        return blocks
    if _all(pieces, dict):
        fields = _by_name(pieces)
        # Each piece of sound is encoded by itself, padding and all.
        sound = b"".join(map(base64.b64decode, fields.pop("data", ()))) if name == "audio" else b""
        joined = {key: join_field(key, values) for key, values in fields.items()}
        return joined | {"data": base64.b64encode(sound).decode()} if sound else joined
    if _all(pieces, list):
        items: list[Any] = []
        for piece in pieces:  # Some servers send the whole list again as it grows.
            items += piece[len(items) :] if piece[: len(items)] == items else piece
        return items
    if _all(pieces, str) and name not in _LABELS and (name == "transcript" or len(set(pieces)) > 1):
        return join_text(pieces)
    return pieces[-1]


def join_blocks(pieces: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Whole blocks of text and reasoning, in their order."""
    runs: list[list[dict[str, Any]]] = []
    for piece in pieces:
        if runs and _continues(runs[-1][-1], piece):
            runs[-1].append(piece)
        else:
            runs.append([piece])
    return [_join_block(run) if len(run) > 1 else run[0] for run in runs]


def _continues(last: dict[str, Any], piece: dict[str, Any]) -> bool:
    # A signature ends its block.
    if piece.get("type") not in _WORDS or last.get("signature"):
        return False
    same_place = all(last.get(key) is None or piece.get(key) in (None, last[key]) for key in ("index", "id"))
    return same_place and piece["type"] == last.get("type")


def _join_block(run: list[dict[str, Any]]) -> dict[str, Any]:
    fields, name = _by_name(run), _WORDS[run[0]["type"]]
    block = {key: values[-1] for key, values in fields.items()}
    if not (words := fields.get(name)):
        return block
    if _all(words, str):
        return block | {name: join_text(words)}
    # Mistral's thinking is itself a list of parts.
    return block | {name: join_blocks([part for piece in words for part in as_parts(piece)])}


def as_parts(content: str | list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _by_name(pieces: list[dict[str, Any]]) -> dict[str, list[Any]]:
    fields = defaultdict(list)
    for piece in pieces:
        for name, value in piece.items():
            if value is not None:
                fields[name].append(value)
    return fields


def _all(pieces: list[Any], kind: type) -> bool:
    return all(isinstance(piece, kind) for piece in pieces)
