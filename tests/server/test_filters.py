import json

import pytest
from hypothesis import HealthCheck, given, settings, strategies as st

from eval_protocol import stats
from eval_protocol.dataset_logger.queries import _pivot
from eval_protocol.dataset_logger.queries._fields import COLUMNS
from eval_protocol.models import EvaluateResult, MetricResult
from tests.server.support import add_run, finish_run, make_row, start_run

INFO = "$.input_metadata.dataset_info"


def config(*filters, logic="AND"):
    keys = ("field", "operator", "value", "value2")
    return json.dumps([{"logic": logic, "filters": [dict(zip(keys, item, strict=False)) for item in filters]}])


@pytest.fixture
def rows(store):
    run = start_run(store, invocation_id="first", passed=True)
    rows = [make_row(run, index, score) for index, score in enumerate([1, 0, 0.5, 0])]
    infos = [
        {"topic": "Algebra", "level": 10, "hard": True, "a.b": "007"},
        {"topic": "100% it's", "level": 9, "hard": False, "a.b": "7"},
        {"topic": "algebra II", "level": "n/a"},
        {},
    ]
    for row, info, expected in zip(rows, infos, ["10", "9", "many", "007"], strict=True):
        row.input_metadata.dataset_info, row.ground_truth = info, expected
    rows[0].evaluation_result.metrics = {"précis": MetricResult(score=0.25, reason="")}
    rows[3].evaluation_result = EvaluateResult(score=0, is_score_valid=False)
    finish_run(store, run, rows[::-1])
    return rows


@pytest.mark.parametrize(
    ("item", "expected"),
    [
        (("score", "==", "0"), [1]),
        (("$.evaluation_result.score", "<=", 0), [1]),
        (("score", "between", 0.5, 1), [0, 2]),
        (("score", "!=", 1), [1, 2, 3]),
        (("score", "==", None), [3]),
        (("expected", ">", "9"), [0]),
        (("expected", "==", "7"), []),
        (("metrics.précis", ">", 0), [0]),
        ((f"{INFO}.level", ">", "9"), [0]),
        ((f"{INFO}.level", "<", 10), [1]),
        ((f"{INFO}.level", "==", "10"), [0]),
        ((f"{INFO}.hard", "==", "false"), [1]),
        ((f"{INFO}.hard", "==", True), [0]),
        ((f"{INFO}.topic", "contains", "ALGEBRA"), [0, 2]),
        ((f"{INFO}.topic", "contains", "% it'"), [1]),
        ((f"{INFO}.topic", "!contains", "algebra"), [1, 3]),
        ((f"{INFO}.topic", ">=", "a"), [2]),
        ((f"{INFO}['a.b']", "==", "007"), [0]),
        (("$.messages[0].content", "==", "Question 2?"), [2]),
        (("$.messages[-1].role", "==", "assistant"), [0, 1, 2, 3]),
        (("score", "<", "1 "), [1, 2]),
        (("outcome", "==", "Invalid"), [3]),
        (("dataset_info.topic", "==", "Algebra"), [0]),
        (("dataset_info.topic", "==", ""), [3]),
        (("dataset_info.level", "===", "10"), []),
        (("reason", "contains", "marked invalid"), [3]),
        (("$.eval_metadata.passed", "==", "true"), [0, 1, 2, 3]),
    ],
)
def test_a_filter_selects_its_rows(rows, get, item, expected):
    assert [row["row_index"] for row in get("rows", run="run", filterConfig=config(item))["rows"]] == expected


def test_groups_must_all_hold_and_join_their_filters_by_their_logic(rows, get):
    either = config(("score", "==", 1), ("score", "==", 0), logic="OR")
    both = json.dumps([*json.loads(either), *json.loads(config(("row_index", ">", 0))), {"filters": []}])
    assert [get("count", filterConfig=text)["count"] for text in (either, both)] == [2, 1]


def test_the_links_of_eval_protocol_0_3_select_an_invocation_in_dataset_order(rows, store, get):
    resumed = add_run(store, "other", [1], invocation_id="second")
    finish_run(store, resumed, [make_row(resumed, 9, invocation_id="third")])

    def linked(value):
        item = {"field": "$.execution_metadata.invocation_id", "operator": "==", "value": value, "type": "text"}
        found = get("rows", filterConfig=json.dumps([{"logic": "AND", "filters": [item]}]))
        return [row["row_index"] for row in found["rows"]]

    assert [linked(value) for value in ("first", "second", "third", "none")] == [[0, 1, 2, 3], [0], [9], []]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("[{", "Invalid JSON"),
        (config(("scor", "==", 1)), "There is no field 'scor'"),
        (config(("$.a[", "==", 1)), "There is no field"),
        (config(("score", "<", "0,9")), "needs a number such as 0.9, and '0,9'"),
        (config(("dataset_info.level", "<", "0,9")), "needs a number"),
        (config(("score", "==", "")), "needs a number"),
        (config(("answer", "contains", "")), "needs a value"),
        (config(("metrics.precis", "!=", 1)), "Did you mean 'metrics.précis'?"),
        (config(("dataset_info.topik", "==", 1)), "No row has 'dataset_info.topik'"),
        (config(("outcome", "==", "failed")), "Use one of: running, scored"),
        (config(("score", "~", 1)), "'contains'"),
        (config(("score", "between", 1)), "needs a value and a value2"),
    ],
)
def test_a_bad_filter_says_what_is_wrong(rows, client, text, said):
    response = client.get("/api/rows", params={"filterConfig": text})
    assert response.status_code == 400
    assert said in response.json()["detail"]


def test_every_offered_field_can_be_pivoted_by(rows, get):
    fields = get("fields")
    assert {"score", "metrics.précis", f"{INFO}.topic", f'{INFO}."a.b"'} <= set(fields)
    for field in fields:
        cells = get("pivot", rows=field)["cells"]
        assert sum(cell["rollouts"] for cell in cells) == 4
        assert field in COLUMNS or any(cell["row"] != [None] for cell in cells), field


def test_filters_and_pivots_see_a_text_past_its_preview(store, get):
    run, start = start_run(store), "word " * 60
    rows = [
        make_row(run, i, question=start + end, answer=start + end, reason=start + end) for i, end in enumerate("XY")
    ]
    rows[0].ground_truth = start + "X"
    finish_run(store, run, [*rows, make_row(run, 2, start + "HTTP 500")])
    for field in ("question", "answer", "expected", "reason"):
        assert get("count", filterConfig=config((field, "contains", "word X")))["count"] == 1
        assert get("count", filterConfig=config((field, "!contains", "word X")))["count"] == 2
    assert get("count", filterConfig=config(("reason", "contains", "HTTP 500")))["count"] == 1
    assert len(get("pivot", rows="answer")["cells"]) == 3


def test_a_list_and_a_field_that_appears_late_are_offered(store, get):
    run = start_run(store)
    rows = [make_row(run, index) for index in range(130)]
    rows[64].input_metadata.dataset_info = {"tags": ["a", "b"]}
    rows[65].evaluation_result.metrics = {"rare": MetricResult(score=1, reason="")}
    finish_run(store, run, rows)
    for fields in (get("fields"), get("fields", run="run")):
        assert {f"{INFO}.tags", "metrics.rare"} <= set(fields)


def test_a_pivot_says_when_a_cell_mixes_training_with_an_eval(store, get):
    add_run(store, "eval", [1, 1])
    run = start_run(store, "training", kind="training")
    finish_run(store, run, [make_row(run, 0, 0, training={"step": 1, "group_id": "g"})])
    assert [(cell["training"], cell["rollouts"]) for cell in get("pivot", rows="model")["cells"]] == [(1, 3)]
    assert any(warning.startswith("B is a training run") for warning in get("compare/eval/training")["warnings"])


def test_a_pivot_clusters_by_question_and_counts_no_failure_as_zero(store, get):
    add_run(store, "a", [[1, 1], [0, "failed"], [1, 0]], model="m1")
    add_run(store, "b", [["failed", "failed"]], model="m2")
    first, second = get("pivot", rows="name", columns="model", value="$.evaluation_result.score")["cells"]
    found = stats.estimate([[1, 1], [0], [1, 0]])
    figures = {
        "value": 0.5,
        "ci_low": found.ci_low,
        "ci_high": found.ci_high,
        "counted": 5,
        "rollouts": 6,
        "training": 0,
    }
    del first["filters"]
    assert first == {"row": ["test_math"], "column": "m1", **figures}
    assert (second["value"], second["counted"], second["rollouts"]) == (None, 0, 2)


@pytest.mark.parametrize(("aggregate", "value"), [("mean", 9.5), ("sum", 19), ("min", 9), ("max", 10), ("count", 3)])
def test_text_is_not_summed_as_zero(rows, get, aggregate, value):
    assert get("pivot", value=f"{INFO}.level", aggregate=aggregate)["cells"][0]["value"] == value


def test_a_pivot_with_too_many_cells_is_refused(rows, client, monkeypatch):
    monkeypatch.setattr(_pivot, "MOST_CELLS", 3)
    assert "fewer values" in client.get("/api/pivot?rows=row_id").json()["detail"]


PIECES = [*"$.[]'\"\\*#-:;%_(){} \n\0a1é٣", "metrics.", "messages", "[0]", "OR 1=1 --", "NEAR", "9" * 30, "1e999"]
AWKWARD = st.lists(st.sampled_from(PIECES), max_size=6).map("".join)
FIELDS = st.sampled_from([*COLUMNS, f"{INFO}.level", "$.messages"]) | AWKWARD | AWKWARD.map("$.".__add__)
SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | AWKWARD | st.just("\ud800")
ANYTHING = st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(AWKWARD, inner), max_leaves=4)
OPERATORS = st.sampled_from(["==", "!=", ">", ">=", "<", "<=", "between", "contains", "!contains"])
VALID = st.lists(st.tuples(FIELDS, OPERATORS, SCALARS, SCALARS), max_size=2).map(lambda items: config(*items))
CUT = st.tuples(VALID, st.integers(0, 80)).map(lambda pair: pair[0][: pair[1]])


@settings(derandomize=True, max_examples=500, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    query=st.one_of(
        st.tuples(st.just("rows"), st.fixed_dictionaries({"filterConfig": VALID})),
        st.tuples(st.just("count"), st.fixed_dictionaries({"filterConfig": CUT | ANYTHING.map(json.dumps)})),
        st.tuples(
            st.just("rows"), st.fixed_dictionaries({}, optional={"q": AWKWARD, "sort": FIELDS, "cause": AWKWARD})
        ),
        st.tuples(st.just("pivot"), st.fixed_dictionaries({}, optional={"rows": FIELDS, "value": FIELDS})),
    )
)
def test_any_query_gets_a_result_or_a_clear_refusal(rows, client, query):
    response = client.get(f"/api/{query[0]}", params=query[1])
    assert response.status_code in (200, 400, 422), response.text
    assert response.status_code == 200 or len(response.json()["detail"].split()) > 3


@pytest.mark.parametrize(
    ("text", "status"),
    [
        ("[" * 10_000, 400),
        (config(*[("score", "==", 1)] * 51), 400),
        (config(("$" + ".a" * 400, "==", 1)), 400),
        (config(("score", "<", 10**400)), 200),
        (json.dumps(json.loads(config(*[(f"{INFO}.level", "<", 1)] * 20)) * 20), 200),
    ],
    ids=["deep", "many", "long path", "huge number", "large"],
)
def test_extreme_filters(rows, client, text, status):
    assert client.get("/api/rows", params={"filterConfig": text}).status_code == status
