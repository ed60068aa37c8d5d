"""Parquet files and Hugging Face datasets. Both need packages outside the core install."""

import io
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl

from eval_protocol._optional import require
from eval_protocol.data_loader._faults import Fault, Placed, Record, excerpt

_BATCH_ROWS = 256
_HUB_SPELLING = "hf://OWNER/NAME?split=test&config=main"


def read_parquet(stream: io.BufferedIOBase) -> Placed:
    arrow = require("pyarrow", purpose="Reading Parquet", install="pyarrow")
    parquet = require("pyarrow.parquet", purpose="Reading Parquet", install="pyarrow")
    try:
        batches = parquet.ParquetFile(stream).iter_batches(batch_size=_BATCH_ROWS)
        yield from numbered(record for batch in batches for record in batch.to_pylist())
    except (arrow.ArrowException, ValueError, OverflowError) as error:
        raise Fault(f"the Parquet file is damaged: {excerpt(str(error))}") from None


def read_hub(address: str) -> Placed:
    name, _, query = address.removeprefix("hf://").removeprefix("datasets/").partition("?")
    options = dict(parse_qsl(query, keep_blank_values=True))
    if unknown := options.keys() - {"split", "config", "revision"}:
        raise Fault(f"{excerpt(min(unknown))} is not split, config or revision. Write {_HUB_SPELLING}")
    datasets = _datasets()
    # Otherwise each load also reports itself to a download counter.
    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False
    try:
        loaded = datasets.load_dataset(
            name, options.get("config"), split=options.get("split"), revision=options.get("revision")
        )
    except (OSError, ValueError, datasets.exceptions.DatasetsError) as error:
        raise Fault(f"{str(error).rstrip('.')}. The spelling is {_HUB_SPELLING}") from None
    return read_dataset(loaded, "Add ?split=NAME")


def read_saved(folder: Path) -> Placed:
    if not any((folder / name).exists() for name in ("state.json", "dataset_dict.json")):
        raise Fault("this is a folder, and not one from Dataset.save_to_disk. Name the files in it")
    return read_dataset(_datasets().load_from_disk(str(folder)), "Name the folder of one")


def is_dataset(source: object) -> bool:
    datasets = sys.modules.get("datasets")
    kinds = ("Dataset", "IterableDataset", "DatasetDict", "IterableDatasetDict")
    return any(isinstance(source, getattr(datasets, kind, ())) for kind in kinds)


def read_dataset(dataset: Any, advice: str = "Pass one of them") -> Placed:
    if isinstance(dataset, dict):
        if len(dataset) != 1:
            raise Fault(f"the dataset has the splits {', '.join(map(str, dataset))}. {advice}")
        (dataset,) = dataset.values()
    # A format such as "torch" would turn the values into tensors.
    return numbered(dataset.with_format(None))


def numbered(records: Iterable[Record]) -> Placed:
    return ((f"record {number}", record) for number, record in enumerate(records, 1))


def _datasets() -> Any:
    return require("datasets", purpose="Reading a Hugging Face dataset", install="datasets")
