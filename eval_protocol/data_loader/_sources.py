"""From a path, a URL or a dataset object to the reader that fits it."""

import gzip
import io
import os
import re
import zlib
from collections.abc import Iterator
from itertools import chain
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, TypeAlias
from urllib.parse import urlsplit

from eval_protocol._secrets import scrub
from eval_protocol.data_loader import _arrow
from eval_protocol.data_loader._columns import to_row
from eval_protocol.data_loader._faults import Fault, Placed, Record, excerpt
from eval_protocol.data_loader._json import read_json
from eval_protocol.data_loader._table import read_table
from eval_protocol.data_loader._text import read_text
from eval_protocol.exceptions import DatasetError
from eval_protocol.models import EvaluationRow

if TYPE_CHECKING:
    from datasets import Dataset

Source: TypeAlias = "str | os.PathLike[str] | Dataset"

_JSON_LINES = (".jsonl", ".ndjson", ".jsonlines")
_CONTROL = re.compile(r"[\x00-\x08]")
_SHEET = re.compile(r"(.*?\.xls[xm](?:\?[^#]*)?)#(.+)", re.IGNORECASE)
_TABLES = {".csv": ",", ".tsv": "\t", ".tab": "\t"}


def load_records(path: Source) -> Iterator[Record]:
    """One dict per record, with the file's own keys, read lazily.

    `path` is a JSONL, JSON, CSV, TSV or Parquet file, gzipped or not, at a path or an http(s) URL; or a Hugging Face
    dataset, as `hf://OWNER/NAME?split=test`, a saved folder or an object; or a workbook, as `data.xlsx` or
    `data.xlsx#Sheet`. A bad or empty one raises DatasetError.
    """
    return (record for _, record in read(path))


def load_rows(path: Source) -> Iterator[EvaluationRow]:
    """The records of `load_records` as rows, mapped as `default_dataset_adapter` maps them."""
    return (to_row(record, place) for place, record in read(path))


def read(source: Source, *, suffix: str | None = None, may_be_empty: bool = False) -> Placed:
    """Records with their full places, such as "data.csv, line 7". `suffix` overrides the file's own."""
    name = scrub(os.fspath(source)) if isinstance(source, str | os.PathLike) else f"The {type(source).__name__}"
    empty = True
    try:
        for place, record in _open(source, name, suffix):
            empty = False
            yield f"{name}, {place}", record
    except Fault as fault:
        raise DatasetError(f"{', '.join(filter(None, [name, fault.place]))}: {fault}.") from None
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise DatasetError(f"{name}: the gzip file is damaged or cut short ({error}).") from None
    except OSError as error:
        where = f" Relative paths start from {Path.cwd()}." if isinstance(error, FileNotFoundError) else ""
        raise DatasetError(f"{name}: {error.strerror or error}.{'' if os.path.isabs(name) else where}") from None
    if empty and not may_be_empty:
        raise DatasetError(f"{name}: the dataset has no records.")


def _open(source: Source, name: str, suffix: str | None) -> Placed:
    if _arrow.is_dataset(source):
        return _arrow.read_dataset(source)
    if not isinstance(source, str | os.PathLike):
        raise Fault(f"expected a path, a URL or a Hugging Face dataset, not {excerpt(source)}")
    address = os.fspath(source)
    if address.startswith("hf://"):
        return _arrow.read_hub(address)
    sheet = None
    if (named := _SHEET.fullmatch(address)) and not os.path.exists(address):
        address, sheet = named.groups()
    if address.lower().startswith(("http://", "https://")):
        from eval_protocol.data_loader._download import download

        try:
            url = urlsplit(address)
        except ValueError:
            raise Fault("this is not a valid address") from None
        return _read_file(download(address), name, suffix or _suffix(url.path), sheet)
    if "://" in address:
        raise Fault("only http://, https:// and hf:// addresses can be read. Download the file first")
    path = Path(os.path.expanduser(address))
    return _arrow.read_saved(path) if path.is_dir() else _read_file(path, name, suffix or _suffix(address), sheet)


def _suffix(name: str) -> str:
    return PurePath(name.lower().removesuffix(".gz")).suffix


def _read_file(path: Path, name: str, suffix: str, sheet: str | None) -> Placed:
    with path.open("rb") as file:
        magic = file.peek(4)
        if magic.startswith(b"PAR1"):
            yield from _arrow.read_parquet(file)
        elif magic.startswith(b"PK\x03\x04"):
            from eval_protocol.data_loader._workbook import read_workbook

            yield from read_workbook(file, sheet)
        elif magic.startswith(b"\x1f\x8b"):
            with gzip.GzipFile(fileobj=file) as unpacked:
                yield from _read_text_file(unpacked, name, suffix)
        else:
            yield from _read_text_file(file, name, suffix)


def _read_text_file(stream: io.BufferedIOBase, name: str, suffix: str) -> Placed:
    text = read_text(stream, name)
    head = next(text, "")
    chunks = chain([head], text)
    if suffix in _JSON_LINES:
        return read_json(chunks, unwrap=False)
    if suffix == ".json" or (suffix not in _TABLES and head.lstrip().startswith(("{", "["))):
        return read_json(chunks, unwrap=True)
    if suffix == ".parquet" or len(_CONTROL.findall(head[:200])) > 8:
        raise Fault("the file is not JSONL, JSON, CSV, TSV or Parquet")
    return read_table(chunks, _TABLES.get(suffix, ","))
