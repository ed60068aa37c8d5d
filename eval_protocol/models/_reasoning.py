"""The markers that models put around their reasoning, and telling one from a reply that only speaks of it."""

import contextlib
import json
import re
from bisect import bisect_right

_MODELS_OWN = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "[THINK]": "[/THINK]",
    "<seed:think>": "</seed:think>",
    "◁think▷": "◁/think▷",
    "<|begin_of_thought|>": "<|end_of_thought|>",
    "<|START_THINKING|>": "<|END_THINKING|>",
    "<|channel>thought": "<channel|>",
    "<|channel|>analysis<|message|>": "<|end|>",
}
# A channel's markers are several tokens, some of which also end a turn.
REASONING_TOKENS = [marker for pair in _MODELS_OWN.items() if "channel" not in pair[0] for marker in pair]
# Prompts ask for these as often as models bring them, and users' own code then looks for them in `Message.answer`.
_ASKED_FOR = {"<thought>": "</thought>", "<reasoning>": "</reasoning>", "<scratchpad>": "</scratchpad>"}
_BLOCKS = _MODELS_OWN | _ASKED_FOR
_CLOSERS = set(_BLOCKS.values()) - {"<|end|>"}  # Other models end any turn with that one.
_MARKER = re.compile("|".join(map(re.escape, [*_BLOCKS, *sorted(_CLOSERS)])))
_OPENER = re.compile(rf"\s*(?:<\|start\|>assistant)?({'|'.join(map(re.escape, _MODELS_OWN))})")
_FINAL_CHANNEL = r"(?:<\|start\|>assistant)?<\|channel\|>final(?: ?<\|constrain\|>\w+)?<\|message\|>"
_ANSWER_OPENS = re.compile(rf"\s*(?:{_FINAL_CHANNEL}|<\|begin_of_solution\|>|<\|START_RESPONSE\|>)")
_ANSWER_CLOSES = ("<|return|>", "<|end|>", "<|end_of_solution|>", "<|END_RESPONSE|>")
_FENCE = re.compile(r"^[ \t]*```+(.*)", re.MULTILINE)
_CODE_SPAN = re.compile(r"`[^`\n]+`")
_MID_SENTENCE = re.compile(r"[^\W\d][,:]? ")
_SENTENCE_GOES_ON = re.compile(r" [a-z]|[.,;:?!)](?:\s|\Z)")


def split_reasoning(text: str, *, already_open: bool = False) -> tuple[str | None, str]:
    """The reasoning that a reply starts with, and the rest of it. One cut off while it reasons has no rest."""
    thoughts, at = [], 0
    while (opener := _OPENER.match(text, at)) or already_open:
        start, closer = (opener.end(), _BLOCKS[opener[1]]) if opener else (at, "</think>")
        end, at = _closed(text, start, closer)
        thoughts.append(text[start:end].strip())
        already_open = False
    if wrapper := _ANSWER_OPENS.match(text, at):
        at = wrapper.end()
    return "\n".join(filter(None, thoughts)) or None, text[at:].lstrip() if at else text


def without_reasoning(text: str) -> str:
    """Without any block, even one that the prompt opened or that a token limit kept from closing."""
    kept: list[str] = []
    at, quoting, spoken_of = 0, Quoting(text), set()
    for marker in _MARKER.finditer(text):
        if marker.start() < at:
            continue
        closer = _BLOCKS.get(marker[0])
        if closer is None:
            if marker[0] not in spoken_of and not quoting.covers(*marker.span()):
                kept, at = [], marker.end()
        elif quoting.covers(*marker.span()):
            spoken_of.add(closer)
        else:
            kept.append(text[at : marker.start()].removesuffix("<|start|>assistant"))
            at = _closed(text, marker.end(), closer)[1]
    text = "".join([*kept, text[at:]]).strip()
    if wrapper := _ANSWER_OPENS.match(text):
        text = text[wrapper.end() :]
        text = next((text.removesuffix(end) for end in _ANSWER_CLOSES if text.endswith(end)), text)
    return text.strip()


def names_a_marker(text: str) -> bool:
    return bool(_MARKER.search(text))


def _closed(text: str, start: int, closer: str) -> tuple[int, int]:
    """Where the block's content ends, and where the block does."""
    while (end := text.find(closer, start)) >= 0:
        start = end + len(closer)
        if text[max(0, end - 2) : end] + text[start : start + 1] not in (" ``", ' ""', " ''"):
            return end, start
    return len(text), len(text)


class Quoting:
    """Where a text shows a tag without using it: in code, in quotes, or as a word of a sentence."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._code: list[int] | None = None

    def covers(self, start: int, end: int) -> bool:
        text = self._text
        if self._code is None:
            self._code = _code_edges(text)
        if bisect_right(self._code, start) % 2:
            return True
        before = text[max(0, start - 3) : start]
        if before.endswith(('"', "'")):
            # Reasoning may itself end in a quotation.
            return "/" not in text[start:end] or text[end : end + 1] == before[-1]
        return bool(before.endswith(" ") and _MID_SENTENCE.search(before) and _SENTENCE_GOES_ON.match(text, end))


def _code_edges(text: str) -> list[int]:
    """The starts and ends of code or JSON, in turn. A fence that is never closed is none."""
    if text.startswith("{"):
        with contextlib.suppress(ValueError, RecursionError):
            json.loads(text)
            return [0, len(text)]
    edges: list[int] = []
    at, opened = 0, None
    for fence in _FENCE.finditer(text):
        if opened is not None and not fence[1].strip():
            edges += [edge for span in _CODE_SPAN.finditer(text, at, opened) for edge in span.span()]
            edges += [opened, fence.end()]
            at, opened = fence.end(), None
        elif "`" not in fence[1]:
            opened = fence.start()
    return edges + [edge for span in _CODE_SPAN.finditer(text, at) for edge in span.span()]
