import gzip
import json
import socket
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from eval_protocol.common_utils import load_jsonl
from eval_protocol.data_loader import load_records, load_rows
from eval_protocol.exceptions import DatasetError, MissingDependencyError

RECORDS = [{"question": f"q{index}", "answer": index, "choices": ["a", "b"]} for index in range(300)]
JSONL = "".join(json.dumps(record) + "\n" for record in RECORDS)
PAGES = {"/a.jsonl.gz": gzip.compress(JSONL.encode()), "/a.csv": b"question\nq\n", "/page": b"<!DOCTYPE html>"}


@pytest.fixture
def site():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.append(path := self.path.partition("?")[0])
            self.send_response(302 if path == "/moved" else 200 if path in (*PAGES, "/cut") else 404)
            self.send_header("Location", "/a.jsonl.gz")
            self.send_header("Content-Length", str(10**6 if path == "/cut" else len(PAGES.get(path, ""))))
            self.end_headers()
            self.wfile.write(JSONL.encode() if path == "/cut" else PAGES.get(path, b""))

        def log_message(self, *args):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def datasets(monkeypatch, tmp_path):
    import datasets
    import huggingface_hub.constants

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    return datasets


def test_a_url_is_downloaded_once(site):
    assert list(load_records(f"{site.url}/moved")) == load_jsonl(f"{site.url}/moved") == RECORDS
    assert site.asked == ["/moved", "/a.jsonl.gz"]
    assert list(load_records(f"{site.url}/a.csv?download=1")) == [{"question": "q"}]


@pytest.mark.parametrize(("path", "cause"), [("/no", "404"), ("/page", "a web page"), ("/cut", "download failed")])
def test_a_bad_download_is_an_error_without_its_token(site, path, cause):
    with pytest.raises(DatasetError, match=cause) as caught:
        list(load_records(f"{site.url}{path}?token=abcdef123456"))
    assert "abcdef123456" not in str(caught.value)


def test_a_refused_connection_is_an_error():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(DatasetError, match="download failed"):
            list(load_records(f"http://127.0.0.1:{closed.getsockname()[1]}/a.jsonl"))


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("missing.jsonl", "missing.jsonl: No such file or directory. Relative paths start from"),
        (".", "this is a folder"),
        ("s3://bucket/a.jsonl", "only http"),
        ("http://[/a.jsonl", "not a valid address"),
        ("hf://owner/name?spilt=test", "'spilt' is not split"),
        (42, "expected a path"),
    ],
)
def test_a_bad_source_is_named(source, cause):
    with pytest.raises(DatasetError, match=cause):
        list(load_records(source))


def test_parquet(tmp_path, monkeypatch):
    import pyarrow.parquet

    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(RECORDS), tmp_path / "a.parquet")
    assert list(load_records(tmp_path / "a.parquet")) == RECORDS
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(MissingDependencyError, match="pip install pyarrow"):
        list(load_records(tmp_path / "a.parquet"))


def test_dataset_objects_and_saved_folders(datasets, tmp_path):
    dataset = datasets.Dataset.from_list(RECORDS)
    datasets.DatasetDict(train=dataset.select([0]), test=dataset).save_to_disk(tmp_path / "saved")
    for source in (dataset.with_format("numpy"), dataset.to_iterable_dataset(), tmp_path / "saved/test"):
        assert list(load_records(source)) == RECORDS
    assert next(load_rows(datasets.DatasetDict(test=dataset))).messages[0].content == "q0\n\nA. a\nB. b"
    with pytest.raises(DatasetError, match="the splits train, test"):
        list(load_records(tmp_path / "saved"))


def test_a_dataset_repository_by_split(datasets, tmp_path):
    (tmp_path / "repo").mkdir()
    (tmp_path / "repo/test.jsonl").write_text(JSONL)
    (tmp_path / "repo/train.jsonl").write_text(json.dumps(RECORDS[0]))
    assert list(load_records(f"hf://{tmp_path}/repo?split=test")) == RECORDS
    with pytest.raises(DatasetError, match=r"Add \?split=NAME"):
        list(load_records(f"hf://{tmp_path}/repo"))
    with pytest.raises(DatasetError, match="Unknown split"):
        list(load_records(f"hf://{tmp_path}/repo?split=dev"))
