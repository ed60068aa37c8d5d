import json
import os
from pathlib import Path

from openai import AsyncOpenAI
from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import EqualsExpected

client = AsyncOpenAI(base_url=os.environ["MODEL_URL"], api_key="none")


async def ask(messages):
    return (await client.chat.completions.create(model="scripted", messages=messages)).choices[0].message.content


rows = map(json.loads, Path("rows.jsonl").read_text().splitlines())
cases = [Case(inputs=row["messages"], expected_output=row["ground_truth"]) for row in rows]
dataset = Dataset(name="sums", cases=cases, evaluators=[EqualsExpected()])
report = dataset.evaluate_sync(ask, max_concurrency=int(os.environ["AT_ONCE"]), progress=False)
Path("summary.json").write_text(json.dumps({"rows": len(report.cases), "agg_score": report.averages().assertions}))
