"""What keeps a run quick must not leak into the user's process."""

import gc
import json
import os
import weakref

from eval_protocol import NoOpRolloutProcessor, evaluation_test, run_evaluation
from eval_protocol._collector import importing
from eval_protocol.models._ids import generate_id
from tests.support.evals import run_one, sums


def test_the_collector_runs_less_often_only_during_a_run():
    before = gc.get_threshold()

    result = run_one(lambda row: gc.get_threshold()[0], sums(1))

    assert result.summary.score > before[0]
    assert gc.get_threshold() == before


def test_our_imports_leave_the_users_cycles_collectable():
    def cycle():
        pass

    cycle.itself, watched = cycle, weakref.ref(cycle)
    with importing():
        del cycle
    gc.collect()

    assert watched() is None


def test_pytest_does_not_rewrite_our_modules(pytestconfig):
    assert "eval_protocol" not in pytestconfig.pluginmanager.rewrite_hook._must_rewrite


def test_rows_from_a_file_are_fresh_each_time_and_any_text_reaches_the_results_file(tmp_path, db_path):
    texts = ["plain", "half a pair \ud83d", "a line separator \u2028 and é"]
    file = tmp_path / "rows.jsonl"
    file.write_text("".join(json.dumps({"question": text, "seen": []}) + "\n" for text in texts))

    @evaluation_test(input_dataset=[file], rollout_processor=NoOpRolloutProcessor(), num_runs=2)
    def count(row):
        row.input_metadata.dataset_info["seen"].append(1)
        return len(row.input_metadata.dataset_info["seen"])

    (result,) = run_evaluation(count)

    assert list(result.scores.values()) == [[1, 1]] * 3
    (written,) = (db_path.parent / "experiment_results").iterdir()
    assert [json.loads(line)["messages"][0]["content"] for line in written.read_text().splitlines()[::2]] == texts


def test_a_forked_child_makes_other_ids():
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        os.write(writer, generate_id().encode())
        os._exit(0)
    os.waitpid(child, 0)
    os.close(writer)

    with open(reader) as pipe:
        assert pipe.read() not in ("", generate_id())
