"""A figure's link lists exactly the rows that it counts."""

import itertools
import json

from hypothesis import HealthCheck, example, given, settings, strategies as st

from tests.server.support import finish_run, make_row, start_run

QUICK = settings(derandomize=True, max_examples=6, deadline=None, suppress_health_check=list(HealthCheck))
LONG = "Be brief. " * 150
ALIKE = [7, "007", "7", 1, "1", 1.5, "1.5", True, "true", None, "", " ", "a", "A", "a ", [1], {"a": 1}, 1e20]
HARD = [2**53, 2**53 + 1, str(2**53), f"{LONG}A", f"{LONG}B", f"A{LONG}A", f"A{LONG}B", "\ud83d", "\ud83e", "a\nb", "é"]
CAUSES = ["KeyError: 'a'", "KeyError: 'field_001'", "KeyError: 'field_002'", "HTTP 500", "HTTP  500", LONG, f"{LONG}!"]
NAMES = map(str, itertools.count())


def through_a_browser(value):
    """Where every number is a double."""
    return json.loads(json.dumps(value), parse_int=lambda digits: int(float(digits)))


@QUICK
@given(
    st.lists(st.sampled_from(ALIKE + HARD) | st.text(max_size=3) | st.floats(allow_nan=False), min_size=1, max_size=8)
)
@example(ALIKE + HARD)
def test_a_pivot_cell(store, get, values):
    run = start_run(store, next(NAMES))
    rows = [make_row(run, index, index) for index in range(len(values) + 1)]
    for row, value in zip(rows, [*values, "always"], strict=True):
        row.input_metadata.dataset_info = {"key": value}
    finish_run(store, run, rows)
    cells = through_a_browser(get("pivot", run=run.experiment_id, rows="dataset_info.key", aggregate="sum")["cells"])
    assert len({json.dumps(cell["row"]) for cell in cells}) == len(cells)
    listed = []
    for cell in cells:
        found = get("rows", run=run.experiment_id, filterConfig=json.dumps([{"filters": cell["filters"]}]))["rows"]
        assert (len(found), sum(row["score"] for row in found)) == (cell["rollouts"], cell["value"])
        listed += [row["row_index"] for row in found]
    assert sorted(listed) == list(range(len(rows)))


@QUICK
@given(st.lists(st.floats(-1e6, 1e6) | st.floats(0, 1) | st.sampled_from(CAUSES), min_size=14, max_size=30))
def test_a_bar_and_a_cause(store, get, results):
    run = start_run(store, next(NAMES))
    finish_run(store, run, [make_row(run, index, result) for index, result in enumerate(results)])
    found, listed = get(f"runs/{run.experiment_id}/breakdown"), []
    links = [({"min_score": bar["low"], "max_score": bar["high"]}, bar["count"]) for bar in found["bins"]]
    for link, count in [*links, *(({"cause": cause["cause"]}, cause["count"]) for cause in found["causes"])]:
        rows = get("rows", run=run.experiment_id, **link)["rows"]
        assert len(rows) == count
        listed += [row["row_index"] for row in rows]
    assert sorted(listed) == list(range(len(results)))
