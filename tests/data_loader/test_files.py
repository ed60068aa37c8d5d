import csv
import gzip
import io
import json
import random
import tracemalloc
import warnings

import pytest

from eval_protocol.common_utils import load_jsonl
from eval_protocol.data_loader import _text, load_records, load_rows
from eval_protocol.exceptions import DatasetError

RECORDS = [
    {"id": "007", "question": "Café, thé; or both?", "answer": "1.50", "topic": "NA"},
    {"id": "2", "question": 'Say "hi"\nand\tstop', "answer": "true", "topic": ""},
    {"id": "3", "question": "=1+1 | 2", "answer": "2024-01-02", "topic": "sums"},
]


def table(delimiter=",", header=str, **options):
    text = io.StringIO()
    rows = [list(map(header, RECORDS[0])), *(record.values() for record in RECORDS)]
    csv.writer(text, delimiter=delimiter, lineterminator="\n", **options).writerows(rows)
    return text.getvalue()


JSONL = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in RECORDS)
JSON = json.dumps(RECORDS, indent=2, ensure_ascii=False)
SAMPLES = {"a.jsonl": JSONL, "a.json": JSON, "a.csv": table(), "a.tsv": table("\t")}
WAYS_TO_SAVE = {
    "plain": str.encode,
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16-le": lambda text: text.encode("utf-16-le"),
    "utf-16-be": lambda text: text.encode("utf-16-be"),
    "utf-32": lambda text: text.encode("utf-32"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "blank lines": lambda text: f"\n \n{text}\n\n".encode(),
    "no last newline": lambda text: text.rstrip("\n").encode(),
    "dos end": lambda text: text.encode() + b"\x1a",
    "gzip": lambda text: gzip.compress(text.encode()),
}


def content(path):
    return [(row.messages, row.ground_truth, row.input_metadata) for row in load_rows(path)]


@pytest.mark.parametrize("chunk", [5, 1 << 18])
@pytest.mark.parametrize("way", WAYS_TO_SAVE)
@pytest.mark.parametrize("name", SAMPLES)
def test_however_it_is_saved_the_records_are_the_same(save, monkeypatch, name, way, chunk):
    monkeypatch.setattr(_text, "_CHUNK_BYTES", chunk)
    assert list(load_records(save(name, WAYS_TO_SAVE[way](SAMPLES[name])))) == RECORDS


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", table(";")),
        ("a.csv", table("|")),
        ("a.csv", table("\t")),
        ("a.csv", table(quoting=csv.QUOTE_ALL)),
        ("a.csv", table(header=str.upper)),
        ("a.csv", table(header=lambda name: name.title() + " ")),
        ("a.csv", "sep=;\n" + table(";")),
        ("a.csv", "Spring quiz\n\n" + table()),
        ("a.csv", "Spring quiz;;;\n;;;\n" + table(";") + ";;;\n"),
        ("a.csv", "Quiz, spring term\nExported,2024-01-02\n" + table()),
        ("a.csv", "Question\n" + table()),
        ("A.CSV", table()),
        ("a.txt", table()),
        ("data", JSONL),
        ("a.json", JSONL),
        ("a.jsonl", JSON),
        ("a.jsonl", "".join(json.dumps(record, indent=1) for record in RECORDS)),
        ("a.jsonl", JSONL.replace("}\n", "}\n\ufeff")),
        ("a.json", json.dumps({"version": 1, "data": RECORDS})),
    ],
)
def test_layouts_give_the_same_rows_as_a_clean_file(save, name, text):
    assert content(save(name, text)) == content(save("clean.jsonl", JSONL))


@pytest.mark.parametrize(
    ("name", "text", "records"),
    [
        ("a.csv", 'question, answer\n"a, b", 4\n', [{"question": "a, b", "answer": "4"}]),
        ("a.csv", "question,answer\n a, 4 \n", [{"question": " a", "answer": " 4 "}]),
        ("a.csv", "question,answer,,\na,4,,\nquestion,answer,,\n", [{"question": "a", "answer": "4"}]),
        ("a.csv", ",question\n0,a\n", [{"Unnamed: 0": "0", "question": "a"}]),
        ("a.csv", "question\na;b\nc;d\n", [{"question": "a;b"}, {"question": "c;d"}]),
        ("a.csv", "text\na;b\nc;d\n", [{"text": "a;b"}, {"text": "c;d"}]),
        ("a.csv", "question\nWhat is\nanswer\n", [{"question": "What is"}, {"question": "answer"}]),
        ("a.csv", "question,x\ninput,output\n", [{"question": "input", "x": "output"}]),
        ("a.csv", "Quiz, spring\nquestion,answer\na,1\n", [{"question": "a", "answer": "1"}]),
        ("a.csv", "Title\n\nsrc;dst\na,b;c\n", [{"src": "a,b", "dst": "c"}]),
        ("a.csv", "word,kind\nx,y\ninput,output\n", [{"word": "x", "kind": "y"}, {"word": "input", "kind": "output"}]),
        ("a.tsv", 'question\tanswer\n"Hi" is?\t5"\n', [{"question": '"Hi" is?', "answer": '5"'}]),
        ("a.tsv", 'q\ta\n"x\t1\ny"\t2\n', [{"q": '"x', "a": "1"}, {"q": 'y"', "a": "2"}]),
        ("a.csv", "question\na\u2028b\x0cc\x00\n", [{"question": "a\u2028b\x0cc\x00"}]),
        ("a.jsonl", '{"question": "a\u2028b \\ud83d"}', [{"question": "a\u2028b \ud83d"}]),
        ("a.json", '{"question": "q", "examples": [{}]}', [{"question": "q", "examples": [{}]}]),
    ],
)
def test_awkward_files_are_read_as_written(save, name, text, records):
    assert list(load_records(save(name, text))) == records


def test_a_cell_may_hold_a_long_document(save):
    assert len(next(load_records(save("a.csv", f"question,answer\n{'x' * 600_000},4\n")))["question"]) == 600_000


def test_excels_western_encoding_is_read_with_a_warning(save):
    with pytest.warns(UserWarning, match="Windows-1252"):
        assert list(load_records(save("a.csv", table().encode("cp1252")))) == RECORDS


GOOD = '{"question": "a"}\n'
BAD_FILES = [
    ("a.jsonl", GOOD + '\n{"question": "b"\n' + GOOD, "line 3: invalid JSON near"),
    ("a.jsonl", GOOD + '{"question": "b\n' + GOOD, "line 2: .*string is still open"),
    ("a.jsonl", GOOD + "{'question': 'b'}\n", "line 2: .*double quotes"),
    ("a.jsonl", GOOD + "42\n", "line 2: a record must be a JSON object"),
    ("a.jsonl", '{"question": "a", "question": "b"}', "line 1: the key 'question' appears twice"),
    ("a.jsonl", GOOD + '{"a":' + "[" * 100 + "]" * 100 + "}", "line 2: .*100 levels"),
    ("a.jsonl", '{"a":' + "[" * 200_000, "line 1: .*100 levels"),
    ("a.jsonl", '{"a":' + "1" * 5000 + "}", "line 1: .*digits"),
    ("a.jsonl", GOOD.encode() + '{"question": "é"}\n'.encode() + b'{"question": "\xe9"}', "line 3: .*UTF-8"),
    ("a.jsonl", "version https://git-lfs.example/spec/v1", "git lfs pull"),
    ("a.jsonl", "\n \n", "no records"),
    ("a.jsonl.gz", gzip.compress(JSONL.encode())[:-12], "damaged or cut short"),
    ("a.json", "[" + GOOD + ",", "line 1: the array .* never closes"),
    ("a.json", "[]", "no records"),
    ("a.json", '{"data": []}', "no records"),
    ("a.json", '{"data": [{"question": "a"}, 2]}', "item 2 of 'data' is 2"),
    ("a.json", '{"data": [{}], "rows": [{}]}', "any of 'data', 'rows'"),
    ("a.json", '{"question": {"0": "a"}}', "must be text"),
    ("a.csv", "question,answer\na,1\nb, c,2\n", "line 3: the row has 3 cells, but the header on line 1 has 2"),
    ("a.csv", 'question,answer\n"a\nb",1\nTotal\n', "line 4: the row has 1 cell,"),
    ("a.csv", 'question,answer\na,1\n"b,2\nc,3\n', "line 3: a quote never closes"),
    ("a.csv", 'question,answer\n"a" b,1\n', "line 2: text follows a closing quote"),
    ("a.csv", "question,answer,answer\na,1,2\n", "line 1: the header has 2 columns named 'answer'"),
    ("a.csv", "question,answer\na,1\n,2\n", "line 3: 'question' is empty"),
    ("a.csv", "2+2,4\n3+3,6\n", "no column holds the prompt"),
    ("a.csv", "question,answer\n", "no records"),
    ("a.csv", "", "no records"),
    ("a.csv", "question\nдиффи\n".encode("cp1251"), "line 2: .*UTF-8"),
    ("a.csv", "question\ncafé\n".encode("mac-roman"), "line 2: .*UTF-8"),
    ("a.csv", b"question\na\x81\n", "line 2: .*UTF-8"),
    ("a.csv", bytes(range(9)) * 9, "not JSONL, JSON, CSV"),
    ("a.xlsx", b"PK\x03\x04", "workbook is damaged or cut short"),
    ("a.xls", b"\xd0\xcf\x11\xe0", "Save it as CSV"),
    ("a.parquet", b"PAR1 and no more", "damaged"),
]


@pytest.mark.parametrize(("name", "text", "cause"), BAD_FILES, ids=[cause for *_, cause in BAD_FILES])
def test_a_bad_file_gets_its_name_line_and_cause(save, name, text, cause):
    path = save(name, text)
    with pytest.raises(DatasetError, match=cause) as caught:
        list(load_rows(path))
    assert str(caught.value).startswith(str(path))


@pytest.mark.parametrize(("name", "start"), [("a.jsonl.gz", GOOD + '{"question": "'), ("a.csv.gz", "question\n")])
def test_an_endless_record_is_refused_at_the_limit(save, name, start):
    path = save(name, gzip.compress(start.encode()) + gzip.compress(b"x" * 10**7) * 1000)
    with pytest.raises(DatasetError, match=r"line 2: .*32,000,000 characters"):
        list(load_records(path))


@pytest.mark.parametrize(
    ("name", "start", "record", "end"),
    [
        ("a.jsonl", "", '{"question": "%s"}\n', ""),
        ("a.json", "[", '{"question": "%s"},', "]"),
        ("a.csv", "question\n", "%s\n", ""),
    ],
)
def test_memory_does_not_grow_with_the_file(save, name, start, record, end):
    path = save(name, start + record % ("x" * 4000) * 5000 + end)
    tracemalloc.start()
    try:
        assert sum(1 for _ in load_records(path)) == 5000
        assert tracemalloc.get_traced_memory()[1] < path.stat().st_size / 4
    finally:
        tracemalloc.stop()


def test_load_jsonl_gives_a_list_whatever_the_file_is_called(save):
    assert load_jsonl(save("a.csv", f"\n{JSONL}\n")) == RECORDS
    assert load_jsonl(save("empty.jsonl", "")) == []
    with pytest.raises(ValueError, match="line 2"):
        load_jsonl(save("a.jsonl", GOOD + "{oops}"))


PIECES = [*(bytes([byte]) for byte in b'"{}[],;:\t\n\r\\\x00\xff\xe9 '), b"\xef\xbb\xbf", b"null", b"sep=", b"\\ud800"]
RICH = """{"messages": [{"role": "user", "content": "a"}], "seed": 1,
"choices": {"text": ["a"], "label": ["1"]}, "answer": "1"}"""


@pytest.mark.parametrize(("name", "text"), [*SAMPLES.items(), ("rich.jsonl", RICH)], ids=[*SAMPLES, "rich"])
def test_a_mangled_file_gives_rows_or_a_dataset_error(save, name, text):
    source = random.Random(name)
    outcomes = set()
    for _ in range(400):
        data = bytearray(source.choice([*WAYS_TO_SAVE.values(), *[str.encode] * 12])(text))
        for _ in range(source.randint(1, 3)):
            at = source.randrange(len(data) + 1)
            data[at : at + source.choice([0, 0, 1, 4, 30])] = source.choice([b"", *PIECES])
        try:
            with warnings.catch_warnings(action="ignore"):
                outcomes.add(bool([row.to_json() for row in load_rows(save(name, bytes(data)))]))
        except DatasetError as error:
            outcomes.add("refused" if name in str(error) and str(error).isprintable() else str(error))
    assert outcomes == {True, "refused"}
