import csv
import io
import json
import sys

import pytest

from eval_protocol.dataset_logger import SqliteEvaluationRowStore, import_file
from eval_protocol.dataset_logger.queries import _reader, _rows
from eval_protocol.models import Message
from eval_protocol.server import _tokens
from tests.server.support import add_run, make_row, start_run, write

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture
def indices(get):
    return lambda **params: [row["row_index"] for row in get("rows", **params)["rows"]]


def test_a_runs_rows_are_in_dataset_order_however_they_arrived(store, get, indices):
    run = start_run(store)
    for index in (3, 0, 4, 1, 2):
        write(store, make_row(run, index))
    assert indices(run="run") == indices(run="run", q="question") == [0, 1, 2, 3, 4]
    assert indices(run="run", sort="-index", offset=1, limit=2) == [3, 2]
    assert indices() == indices(q="question") == [2, 1, 4, 0, 3]
    assert [get("rows", run="run", limit=limit)["more"] for limit in (4, 5)] == [True, False]


def test_unscored_rows_sort_last_in_both_directions(store, indices):
    add_run(store, "run", [0.5, "failed", -1, 2])
    assert indices(run="run", sort="score") == [2, 0, 3, 1]
    assert indices(run="run", sort="-score") == [3, 0, 2, 1]


def test_a_remembered_order_is_dropped_when_a_row_changes(store, indices):
    run = start_run(store)
    write(store, *(make_row(run, index, answer=answer) for index, answer in enumerate("cab")))
    assert indices(run="run", sort="answer", offset=1) == [2, 0]
    write(store, make_row(run, 1, answer="z"))
    assert indices(run="run", sort="answer", offset=1) == [0, 1]


def test_quick_filters(store, indices):
    run = start_run(store)
    write(
        store, make_row(run, 0, 0), make_row(run, 1, "failed"), make_row(run, 2, None), make_row(run, 3, truncated=True)
    )
    assert [indices(run="run", show=show) for show in ("unscored", "running", "truncated")] == [[1], [2], [3]]
    assert indices(run="run", max_score=0) == [0]


def test_search_covers_whole_transcripts_within_one_run(store, get, client, indices, monkeypatch):
    run, other = start_run(store), start_run(store, "other")
    write(store, make_row(run, 1, 0, answer="filler " * 100 + "Zebra crossing"), make_row(other, 7, answer="zebra"))
    write(store, make_row(run, 0, 1, reason="a zebra"), make_row(run, 2))
    assert indices(run="run", q="zebra") == [0, 1]
    assert indices(run="run", q='"zebra crossing"') == indices(run="run", q="zeb*", max_score=0) == [1]
    assert [get("count", q="zebra", **more)["count"] for more in ({}, {"run": "run"}, {"max_score": 0})] == [3, 2, 1]
    assert "contains" in client.get("/api/rows?q=%23%23").json()["detail"]
    monkeypatch.setattr(_rows, "MOST_MATCHES_SORTED", 1)
    assert indices(run="run", q="zebra") == [1, 0]


@pytest.mark.parametrize("query", ["limit=0", "limit=1001", "offset=-1", "min_score=nan", "show=all", "outcom=error"])
def test_a_bad_parameter_is_named(client, query):
    response = client.get(f"/api/rows?{query}")
    assert response.status_code == 422
    assert response.json()["detail"].startswith(query.split("=")[0])


def test_a_query_that_takes_too_long_is_stopped_with_advice(store, client, monkeypatch):
    add_run(store, "run", [1] * 50)
    with monkeypatch.context() as patch:
        patch.setattr(_reader, "QUERY_SECONDS", -1)
        patch.setattr(_reader, "_STEPS_PER_CLOCK_CHECK", 100)
        response = client.get("/api/rows?sort=$.pid")
    assert (response.status_code, "Narrow it" in response.text) == (422, True)
    assert client.get("/api/rows?sort=$.pid").status_code == 200


def test_any_text_and_any_number_reach_the_page_as_strict_json(store, client):
    text = "half \ud83d pair, \x00 and <script>"
    row = make_row(start_run(store, name=text), 0, float("nan"), answer=text, rollout_id="a/b?c#d e%")
    row.input_metadata.dataset_info = {"note": text, text: 1}
    write(store, row)

    def strict(path):
        response = client.get(f"/api/{path}")
        assert response.status_code == 200
        return json.loads(response.content.decode(), parse_constant=pytest.fail)

    detail = strict("rows/a%2Fb%3Fc%23d%20e%25")
    assert detail["row"]["messages"][1]["content"] == text
    assert (detail["summary"]["score"], detail["summary"]["cause"]) == (None, "The score is nan")
    for path in ("rows", "runs", "evals", "fields", "pivot?rows=$.input_metadata.dataset_info.note"):
        assert strict(path)


def test_the_question_is_neither_a_few_shot_example_nor_a_later_observation(store, get, client):
    run = start_run(store)
    shot = [Message(role="user", content="An example"), Message(role="assistant", content="Its answer")]
    rows = [make_row(run, 0), make_row(run, 1, None), make_row(run, 2)]
    rows[2].messages[-1].control_plane_step = {"step": 1}
    rows[2].messages.append(Message(role="user", content="An observation"))
    for row in rows:
        row.messages[:0] = shot
    write(store, *rows)
    exported = csv.DictReader(io.StringIO(client.get("/api/export?format=csv").text))
    for listed in (get("rows", run="run")["rows"], exported):
        assert [row["question"] for row in listed] == ["Question 0?", "Question 1?", "Question 2?"]


def test_a_reply_that_only_calls_a_tool_is_listed_by_its_call(store, get):
    row = make_row(start_run(store))
    row.messages[-1] = Message(role="assistant", tool_calls=[{"function": {"name": "refund", "arguments": "{}"}}])
    write(store, row)
    assert get("rows")["rows"][0]["answer"] == "refund({})"


def test_a_running_transcript_grows_by_turn(store, get):
    row = make_row(start_run(store), 0, None)
    for turn in range(1, 4):
        row.messages.append(Message(role="assistant", content=f"turn {turn}"))
        store.log_progress(row, turn)
        store.flush()
        assert get("rows/run-0-0")["row"]["messages"][-1]["content"] == f"turn {turn}"


def test_csv_export_is_filtered_and_holds_no_formula(store, client):
    run = start_run(store)
    write(
        store, make_row(run, 0, 0, answer="=SUM(A1:A9)"), make_row(run, 1, 1), make_row(run, 2, 0, answer="x" * 10**5)
    )
    response = client.get("/api/export?run=run&format=csv&max_score=0")
    assert response.headers["content-disposition"] == 'attachment; filename="run.csv"'
    assert [line["answer"][:5] for line in csv.DictReader(io.StringIO(response.text))] == ["'=SUM", "xxxxx"]


def test_an_exported_run_can_be_imported(store, client, tmp_path):
    run = add_run(store, "run", [1, 0, "failed"], passed=False)
    (tmp_path / "run.jsonl").write_bytes(client.get("/api/export?run=run").content)
    other = SqliteEvaluationRowStore(tmp_path / "other.db")
    import_file(other, tmp_path / "run.jsonl")
    assert other.get_experiment("run") == run


def episode(store, model, prompt, first, shown, second):
    turns = [
        {"new_prompt_ids": prompt, "completion_ids": first, "logprobs": [-0.5] * len(first)},
        {
            "reused": len(prompt + first),
            "new_prompt_ids": shown,
            "completion_ids": second,
            "logprobs": [-2.0] * len(second),
        },
    ]
    write(store, make_row(start_run(store, model=model), tokens=turns))


def test_tokens_have_their_text_mask_and_logprob(store, get):
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    parts = ["<|im_start|>Guess", " crane 🟩", "\nWrong.", " slate"]
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    episode(store, f"hf/{MODEL}", *(tokenizer.encode(part).ids for part in parts))
    (tokens,) = get("tokens/run-0-0")["samples"]
    assert "".join(token["text"] for token in tokens) == "".join(parts)
    assert "".join(token["text"] for token in tokens if token["sampled"]) == " crane 🟩 slate"
    assert "".join(token["text"] for token in tokens if token["logprob"] == -2) == " slate"
    detail = get("rows/run-0-0")
    assert (detail["has_tokens"], detail["row"]["execution_metadata"]["tokens"]) == (True, None)


@pytest.mark.parametrize("model", ["vllm/nobody/nothing", "hf/not a name\0", "hf/{folder}"])
def test_without_a_tokenizer_the_ids_are_shown(store, get, tmp_path, model):
    (tmp_path / "tokenizer.json").write_text("{")
    episode(store, model.format(folder=tmp_path), [1], [2], [3], [4])
    found = get("tokens/run-0-0")
    assert [(t["id"], t["text"], t["logprob"]) for t in found["samples"][0]] == [
        (1, None, None),
        (2, None, -0.5),
        (3, None, None),
        (4, None, -2),
    ]
    assert "not on this machine" in found["note"]


def test_a_missing_package_and_untrusted_tokens_are_explained(store, monkeypatch):
    episode(store, f"hf/{MODEL}", [1], [2], [3], [4])
    row = store.get_row("run-0-0")
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    assert "pip install 'tokenizers<1'" in _tokens.token_view(row).note
    row.execution_metadata.token_error = "the server gave 5 ids for 38 tokens"
    refused = _tokens.token_view(row)
    assert (refused.samples, "5 ids for 38" in refused.note) == ([], True)
