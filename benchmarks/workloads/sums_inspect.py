import json
import os
from pathlib import Path

from inspect_ai import Task, eval
from inspect_ai.dataset import Sample, json_dataset
from inspect_ai.scorer import match

dataset = json_dataset(
    "rows.jsonl", lambda row: Sample(input=row["messages"][0]["content"], target=row["ground_truth"])
)
(log,) = eval(
    Task(dataset=dataset, scorer=match("exact")),
    model="openai-api/scripted/scripted",
    model_base_url=os.environ["MODEL_URL"],
    model_args={"api_key": "none"},
    max_connections=int(os.environ["AT_ONCE"]),
    display="none",
)
(score,) = log.results.scores
summary = {"rows": log.results.completed_samples, "agg_score": score.metrics["accuracy"].value}
Path("summary.json").write_text(json.dumps(summary))
