"""A reply as a person sees it, and the places in it that declare an answer."""

import json
import re
import unicodedata
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from eval_protocol.scorers._answer_reader import _phrases as phrases
from eval_protocol.scorers._reading import fenced_blocks

_ANSWER_FIELDS = ("finalanswer", "answer", "answers", "correctanswer", "choice", "option", "result")
_INVISIBLE = re.compile("[\u00ad\u200b-\u200f\u2060\ufe0f\ufeff]")
_BOLD = re.compile(r"(?<![A-Za-z\d)*_])(\*\*|__)(?=[^\s*_])([^\n]{1,200}?)(?<=\S)\1")
_BRACES = re.compile(r"\\(?:boxed|fbox) ?\{|\\[{}]|[{}\x02\x03]")
_LONGEST_SENTENCE = 400


def as_seen(text: str) -> str:
    """Full-width letters as plain ones, and nothing that is invisible."""
    return _INVISIBLE.sub("", unicodedata.normalize("NFKC", text)).replace("\u2019", "'").replace("\r\n", "\n")


def json_field(text: str, names: Sequence[str] = _ANSWER_FIELDS) -> str | None:
    """The first of these fields, if the text or its only code block is a JSON object."""
    if len(blocks := fenced_blocks(text)) == 1 and (blocks[0][0] == "json" or text.startswith("```")):
        text = blocks[0][1]
    try:
        # Numbers keep their digits.
        value = json.loads(text, parse_float=str, parse_int=str) if text.lstrip().startswith("{") else {}
    except (ValueError, RecursionError):
        return None
    fields: dict[str, Any] = {re.sub("[ _-]", "", name.lower()): field for name, field in value.items()}
    for field in (fields[name] for name in names if name in fields):
        items = field if isinstance(field, list) else [field]
        if not any(isinstance(item, dict | list) for item in items):
            return ", ".join(str(item) for item in items if item is not None)
    return None


def is_within(spans: Sequence[tuple[int, int]], at: int) -> bool:
    """The spans are in order."""
    after = bisect_right(spans, at, key=lambda span: span[0])
    return after > 0 and at < spans[after - 1][1]


@dataclass(frozen=True)
class Declaration:
    start: int
    end: int
    kind: Literal["box", "final", "plain"]


class Page:
    """The text without its boxes and bold type, and where those were."""

    def __init__(self, text: str) -> None:
        self._bold: list[tuple[int, int]] = []
        self._boxes: list[tuple[int, int]] = []
        text = text.replace("<|begin_of_box|>", "\\boxed{").replace("<|end_of_box|>", "}")
        text = _BOLD.sub("\x02\\2\x03", text)
        pieces: list[str] = []
        at = length = bold_from = 0
        opened: list[int | None] = []
        for token in _BRACES.finditer(text):
            pieces.append(text[at : token.start()])
            length, at, kept = length + token.start() - at, token.end(), ""
            if token[0] == "\x02":
                bold_from = length
            elif token[0] == "\x03":
                self._bold.append((bold_from, length))
            elif len(token[0]) > 2:
                opened.append(length)
            elif token[0] == "}" and opened and (start := opened.pop()) is not None:
                self._boxes.append((start, length))
            else:
                kept = token[0]
                opened += [None] * (kept == "{")
            pieces.append(kept)
            length += len(kept)
        self.text = "".join([*pieces, text[at:]])

    def before(self, at: int, most: int = 80) -> str:
        """The end of the sentence so far. Nothing looks further than a fixed way, which keeps reading linear."""
        return phrases.SENTENCE_END.split(self.text[max(0, at - most) : at] + "\0")[-1][:-1]

    def sentence_end(self, at: int) -> int:
        end = phrases.SENTENCE_END.search(self.text, at, at + _LONGEST_SENTENCE)
        return end.start() if end else min(len(self.text), at + _LONGEST_SENTENCE)

    def is_bold(self, at: int) -> bool:
        return is_within(self._bold, at)

    def outer_boxes(self) -> list[tuple[int, int]]:
        outer: list[tuple[int, int]] = []
        for start, end in self._boxes:
            while outer and outer[-1][0] >= start:
                outer.pop()
            outer.append((start, end))
        return outer

    def declarations(self) -> Iterator[Declaration]:
        """The last first, without those that are supposed, wrong or another's."""
        boxes = [Declaration(start, end, "box") for start, end in self.outer_boxes()]
        worded = [
            Declaration(found.end(), self.sentence_end(found.end()), "final" if found["final"] else "plain")
            for found in phrases.DECLARATION.finditer(self.text)
            if not phrases.NOT_MEANT.search(self.before(found.start()))
        ]
        # A box says exactly where the answer ends, so it goes before the words that lead up to it.
        return iter(sorted([*boxes, *worded], key=lambda declaration: -declaration.start))
