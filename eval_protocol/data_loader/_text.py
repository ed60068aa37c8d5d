"""Bytes to text, a chunk at a time, in the encodings that editors and spreadsheets save."""

import codecs
import io
import re
import warnings
from collections.abc import Iterator
from itertools import chain

from eval_protocol.data_loader._faults import MAX_RECORD_CHARACTERS, TOO_LARGE, Fault

_CHUNK_BYTES = 1 << 18
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
_OTHER_FORMATS = {
    b"PK\x03\x04": "a workbook or a ZIP archive inside a gzip file. Unpack it",
    b"\xd0\xcf\x11\xe0": "an old Excel workbook, or one with a password. Save it as CSV, or as .xlsx without one",
    b"\x28\xb5\x2f\xfd": "compressed with zstd. Unpack it, or use gzip",
    b"\xfd7zXZ": "compressed with xz. Unpack it, or use gzip",
    b"BZh91AY": "compressed with bzip2. Unpack it, or use gzip",
    b"version https://git-lfs": "a Git LFS pointer, not the data. Run: git lfs pull",
    b"<!doctype html": "a web page. Use the address of the raw file",
    b"<html": "a web page. Use the address of the raw file",
}
# Western text has a few accents among plain letters. Long runs of high bytes are another script, the two
# sequences are UTF-8 mixed in, and Ž after a small letter is the old Mac encoding's é.
_NOT_WINDOWS_1252 = re.compile(rb"[\x80-\xff]{4}|[\xc2\xc3][\x80-\xbf]|[\xe2-\xe9][\x80-\xbf]{2}|[a-z]\x8e")


def read_text(stream: io.BufferedIOBase, name: str) -> Iterator[str]:
    """The stream's text, without a byte-order mark and with "\\n" for every line ending."""
    head = stream.read(_CHUNK_BYTES)
    decoder = _Decoder(_encoding_of(head), name)
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    line = 1
    for data in chain([head], iter(lambda: stream.read(_CHUNK_BYTES), b""), [b""]):
        if text := newlines.decode(decoder.decode(data, line), final=not data):
            line += text.count("\n")
            yield text


def split_lines(chunks: Iterator[str]) -> Iterator[str]:
    """Lines with their endings. Unlike `splitlines`, only "\\n" ends one."""
    pieces: list[str] = []
    line = 1
    for chunk in chunks:
        *whole, rest = chunk.split("\n")
        if whole:
            whole[0] = "".join([*pieces, whole[0]])
            pieces.clear()
            line += len(whole)
            yield from (text + "\n" for text in whole)
        pieces.append(rest)
        if sum(map(len, pieces)) > MAX_RECORD_CHARACTERS:
            raise Fault(TOO_LARGE, line)
    if last := "".join(pieces):
        yield last


def _encoding_of(head: bytes) -> str:
    start = head[:200].lstrip().lower()
    for magic, what in _OTHER_FORMATS.items():
        if start.startswith(magic.lower()):
            raise Fault(f"the file is {what}")
    for mark, encoding in _MARKS.items():
        if head.startswith(mark):
            return encoding
    # Datasets start with plain characters, which in UTF-16 have a zero in every other byte.
    zeros = [byte == 0 for byte in head[:4]]
    if zeros == [False, True, False, True]:
        return "utf-16-le"
    return "utf-16-be" if zeros == [True, False, True, False] else "utf-8"


class _Decoder:
    """Decodes strictly. A file that is ASCII up to a byte that is not UTF-8 may be Excel's Windows-1252."""

    def __init__(self, encoding: str, name: str) -> None:
        self._encoding = encoding
        self._name = name
        self._decoder = codecs.getincrementaldecoder(encoding)()
        self._undecided = encoding == "utf-8"

    def decode(self, data: bytes, line: int) -> str:
        if self._encoding == "cp1252":
            return self._decode_western(data, line)
        try:
            text = self._decoder.decode(data, final=not data)
        except UnicodeDecodeError as error:
            before = error.object[: error.start]
            if not (self._undecided and before.isascii()):
                raise self._unreadable(line + before.count(b"\n")) from None
            text = self._decode_western(error.object, line)
            self._encoding = "cp1252"
            warnings.warn(f"{self._name} is not UTF-8, so it is read as Windows-1252 (Western).", stacklevel=2)
        self._undecided = self._undecided and text.isascii()
        return text

    def _decode_western(self, data: bytes, line: int) -> str:
        if foreign := _NOT_WINDOWS_1252.search(data):
            raise self._unreadable(line + data.count(b"\n", 0, foreign.start()))
        try:
            return data.decode("cp1252")
        except UnicodeDecodeError as error:
            raise self._unreadable(line + data.count(b"\n", 0, error.start)) from None

    def _unreadable(self, line: int) -> Fault:
        expected = self._encoding[:6].upper() if self._encoding.startswith(("utf-16", "utf-32")) else "UTF-8"
        return Fault(f'the text is not valid {expected}. Save the file as UTF-8 (in Excel, "CSV UTF-8")', line)
