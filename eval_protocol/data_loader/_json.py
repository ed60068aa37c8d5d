"""JSON Lines, a JSON array, or objects one after another: one streaming reader, whatever the file is called."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

from eval_protocol.data_loader._faults import (
    MAX_DEPTH,
    MAX_RECORD_CHARACTERS,
    TOO_DEEP,
    TOO_LARGE,
    Fault,
    Placed,
    Record,
    excerpt,
)

# Joining files leaves byte-order marks, and DOS its end-of-file mark, between records.
_BETWEEN_RECORDS = re.compile(r"[\s,\ufeff\x1a]*")
_WRAPPERS = {"data", "rows", "records", "examples", "items", "samples", "questions", "dataset", "instances", "cases"}
_LONGEST_TOKEN = len("\\ud83d\\ude00")


def read_json(chunks: Iterator[str], *, unwrap: bool) -> Placed:
    """With `unwrap`, a file that is one object such as {"data": [...]} stands for that list."""
    records = _records(_Scanner(chunks))
    first = list(islice(records, 2 if unwrap else 0))
    if len(first) == 1 and (key := _wrapper_key(first[0][1])):
        for number, value in enumerate(first[0][1][key], 1):
            if not isinstance(value, dict):
                raise Fault(f"item {number} of {excerpt(key)} is {excerpt(value)}, not an object")
            yield f"item {number} of {excerpt(key)}", value
    else:
        yield from chain(first, records)


def parse_cell(text: str) -> Any:
    """The JSON that a table's cell holds, under the same limits as a file."""
    scanner = _Scanner(iter([text]))
    scanner.peek()
    value = scanner.value()
    if scanner.peek():
        raise Fault("there is more text after the JSON value")
    return value


def _wrapper_key(record: Record) -> str | None:
    keys = [
        key
        for key, value in record.items()
        if key.lower() in _WRAPPERS and isinstance(value, list) and all(isinstance(item, dict) for item in value[:1])
    ]
    if not keys or {"messages", "question", "prompt", "input", "problem"} & {key.lower() for key in record}:
        return None
    if len(keys) > 1:
        raise Fault(f"the records could be under any of {', '.join(map(excerpt, keys))}. Keep one of them")
    return keys[0]


def _records(scanner: "_Scanner") -> Placed:
    array_line = None
    while character := scanner.peek():
        line = scanner.line
        if character == "{":
            yield f"line {line}", scanner.value()
        elif character == ("]" if array_line else "["):
            array_line = None if array_line else line
            scanner.skip()
        else:
            raise Fault(f"a record must be a JSON object, but this starts with {excerpt(scanner.rest_of_line())}", line)
    if array_line:
        raise Fault("the array that opens here never closes, so the file may be cut short", array_line)


def _without_repeats(pairs: list[tuple[str, Any]]) -> Record:
    record = dict(pairs)
    if len(record) < len(pairs):
        key = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise ValueError(f"the key {excerpt(key)} appears twice in one object. Keep one of them")
    return record


_DECODER = json.JSONDecoder(object_pairs_hook=_without_repeats)


class _Scanner:
    """A window on the text that is as large as the record being read."""

    def __init__(self, chunks: Iterator[str]) -> None:
        self._chunks = chunks
        self._text = ""
        self._at = 0
        self.line = 1

    def peek(self) -> str:
        """The next character that matters, or "" at the end."""
        while True:
            if gap := _BETWEEN_RECORDS.match(self._text, self._at):
                self._move_to(gap.end())
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def skip(self) -> None:
        self._at += 1

    def rest_of_line(self) -> str:
        return self._text[self._at : self._at + 60].partition("\n")[0]

    def value(self) -> Any:
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._at)
                break
            except json.JSONDecodeError as error:
                at_edge = error.msg.startswith("Unterminated") or error.pos + _LONGEST_TOKEN >= len(self._text)
                if not (at_edge and self._read_more()):
                    raise self._syntax_fault(error) from None
            except RecursionError:
                raise Fault(TOO_DEEP, self.line) from None
            except ValueError as error:
                raise Fault(str(error).partition(";")[0], self.line) from None
        if end - self._at > MAX_RECORD_CHARACTERS:
            raise Fault(TOO_LARGE, self.line)
        brackets = self._text.count("[", self._at, end) + self._text.count("{", self._at, end)
        if brackets > MAX_DEPTH and _is_too_deep(value):
            raise Fault(TOO_DEEP, self.line)
        self._move_to(end)
        return value

    def _move_to(self, position: int) -> None:
        self.line += self._text.count("\n", self._at, position)
        self._at = position

    def _read_more(self) -> bool:
        """Double what is unread, so that a long record is parsed only a few times."""
        unread = len(self._text) - self._at
        if unread > MAX_RECORD_CHARACTERS:
            raise Fault(TOO_LARGE, self.line)
        fresh, size = [], 0
        for chunk in self._chunks:
            fresh.append(chunk)
            size += len(chunk)
            if size >= unread:
                break
        if fresh:
            self._text, self._at = "".join([self._text[self._at :], *fresh]), 0
        return bool(fresh)

    def _syntax_fault(self, error: json.JSONDecodeError) -> Fault:
        read = self._text[self._at : error.pos]
        # What is missing from the end of a line is noticed on the next, so blame the last line that was read.
        good = read.rstrip()
        line = self.line + good.count("\n")
        after = self._text[error.pos : error.pos + 20].partition("\n")[0]
        near = good.rpartition("\n")[2][-30:] + ("" if "\n" in read[len(good) :] else read[len(good) :] + after)
        problem = error.msg.removesuffix(" at").removesuffix(" starting")
        if problem.startswith("Invalid control") and not after:
            problem = "a string is still open at the end of the line"
        return Fault(f"invalid JSON near {excerpt(near)}: {problem[0].lower()}{problem[1:]}", line)


def _is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH):
        children = (child for item in level for child in (item.values() if isinstance(item, dict) else item))
        level = [child for child in children if isinstance(child, dict | list)]
    return bool(level)
