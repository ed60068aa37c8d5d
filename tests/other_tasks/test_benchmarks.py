"""examples/benchmarks, unchanged. `datasets` takes a folder with a repository's name for that repository."""

import shutil

import pytest

from eval_protocol.dataset_logger import SqliteEvaluationRowStore
from tests.plugin.conftest import project  # noqa: F401
from tests.support.model_server import last_text
from tests.support.side_envs import ROOT

pytestmark = pytest.mark.real

HELPERS = 'import math\n\n\ndef wrap(text):\n    return f"[{text}]"\n\n\n'
UNWRAP = {
    "prompt": HELPERS + 'def unwrap(text):\n    """Undo wrap."""\n',
    "test": "METADATA = {}\n\n\ndef check(candidate):\n    assert candidate(wrap('ab')) == 'ab'\n",
    "entry_point": "unwrap",
}


def rounding(name):
    prompt = f'{HELPERS}def {name}(x: float) -> int:\n    """Round up."""\n'
    return {"prompt": prompt, "test": "def check(candidate):\n    assert candidate(1.2) == 2\n", "entry_point": name}


# The repository and its config, then each record with a reply and the score that it deserves.
BENCHMARKS = {
    "gsm8k": (
        "openai/gsm8k",
        "main",
        [
            ({"question": "3 bags of 4?", "answer": "3*4 = <<3*4=12>>12 in all\n#### 12"}, "Answer: 12", 1),
            ({"question": "5 at $250?", "answer": "5*250 = $<<5*250=1250>>1250\n#### 1,250"}, "Answer: $1250", 1),
            ({"question": "2 less 9?", "answer": "2-9 = <<2-9=-7>>-7\n#### -7"}, "Answer: 7", 0),
        ],
    ),
    "mmlu": (
        "cais/mmlu",
        "all",
        [
            ({"question": "2+2?", "subject": "sums", "choices": ["1", "4", "2", "0"], "answer": 1}, "Answer: B", 1),
            ({"question": "3-3?", "subject": "sums", "choices": ["1", "4", "3", "0"], "answer": 3}, "Answer: C", 0),
            ({"question": "Red?", "subject": "art", "choices": ["Blood", "Sky", "Ash", "Tar"], "answer": 0}, "A", 1),
        ],
    ),
    "humaneval": (
        "openai/openai_humaneval",
        "openai_humaneval",
        [
            ({"task_id": f"HumanEval/{index}", "canonical_solution": "    pass\n", **record}, reply, score)
            for index, (record, reply, score) in enumerate(
                [
                    (UNWRAP, "```python\ndef unwrap(text):\n    return text[1:-1]\n```", 1),
                    (rounding("up"), "```python\ndef up(x):\n    return math.ceil(x)\n```", 1),
                    (rounding("top"), "```python\ndef top(x):\n    return round(x)\n```", 0),
                    (rounding("roof"), "I cannot.", 0),
                ]
            )
        ],
    ),
}


@pytest.mark.parametrize("name", BENCHMARKS)
def test_a_template_scores_records_of_its_datasets_shape(name, project, model_server, db_path, monkeypatch):  # noqa: F811
    import datasets

    repository, config, cases = BENCHMARKS[name]
    dataset = datasets.Dataset.from_list([record for record, _, _ in cases])
    if name == "mmlu":
        dataset = dataset.cast_column("answer", datasets.ClassLabel(names=list("ABCD")))
    dataset.to_parquet(project.path / repository / "test.parquet")
    files = "  data_files:\n  - split: test\n    path: test.parquet"
    (project.path / repository / "README.md").write_text(f"---\nconfigs:\n- config_name: {config}\n{files}\n---\n")
    replies = {(record.get("question") or record["prompt"]).strip(): reply for record, reply, _ in cases}
    model_server.script = lambda request: next(
        r for start, r in replies.items() if last_text(request).startswith(start)
    )
    monkeypatch.setenv("EP_LLM_BASE_URL", model_server.url)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", project.path / "cache")
    shutil.copy(ROOT / "examples" / "benchmarks" / f"test_{name}.py", project.path / "test_evals.py")

    project.run_here("test_evals.py").assert_outcomes(passed=1)

    store = SqliteEvaluationRowStore(db_path)
    rows = sorted(store.iter_scores(store.find_experiment("latest").experiment_id), key=lambda row: row.row_index)
    store.close()
    assert [row.score for row in rows] == [score for _, _, score in cases]
