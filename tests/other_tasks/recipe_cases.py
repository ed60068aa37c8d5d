"""The code of docs/other-tasks.md against the real libraries. test_recipes.py runs this in their environment."""

import asyncio
import math
import re
import sys
from types import SimpleNamespace

import httpx
import inspect_ai
import pytest
import reasoning_gym
import verifiers.v1 as vf
from inspect_ai import scorer as inspect_scorers
from inspect_ai.dataset import Sample
from reasoning_gym.utils import SYSTEM_PROMPTS, extract_answer
from verifiers.v1.harnesses.null.harness import NullHarness
from verifiers.v1.runtimes import ProgramResult

from eval_protocol.dataset_logger import SqliteEvaluationRowStore
from tests.plugin.conftest import project  # noqa: F401
from tests.support.model_server import completion, last_text
from tests.support.side_envs import ROOT

PAGE = (ROOT / "docs" / "other-tasks.md").read_text()
START, GYM, INSPECT, VERIFIERS = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
REPLIES = {"2 + 3?": "It is 5", "40 + 2?": "41", "6 x 7?": "42, or so", "1 - 1?": ""}
ANSWERS = ["5", "42", "42", "0"]


@pytest.fixture
def scores_of(project, model_server, db_path, monkeypatch):  # noqa: F811
    def whole(reply):
        return {**completion(reply), "id": "reply", "created": 0, "model": "scripted"}

    def run(recipe, replies, **modules):
        model_server.script = lambda request: whole(replies[last_text(request)])
        monkeypatch.setenv("EP_LLM_BASE_URL", model_server.url)
        for name, module in modules.items():
            monkeypatch.setitem(sys.modules, name, module)
        project.run_here(project.makepyfile(test_evals=START + recipe))
        store = SqliteEvaluationRowStore(db_path)
        rows = sorted(store.iter_scores(store.find_experiment("latest").experiment_id), key=lambda row: row.row_index)
        store.close()
        return [row.score for row in rows]

    return run


def test_reasoning_gym(scores_of, model_server):
    entries = reasoning_gym.create_dataset("countdown", size=20, seed=1)
    forms = ["So <answer>{}</answer>", "<answer>{} + 1</answer>", "{}", "<answer>0</answer> No: <answer>{}</answer>"]
    replies = {entry["question"]: forms[index % 4].format(entry["answer"]) for index, entry in enumerate(entries)}
    theirs = [entries.score_answer(extract_answer(replies[entry["question"]]), entry) for entry in entries]
    assert scores_of(GYM, replies) == theirs
    assert (theirs.count(1), len(set(theirs))) == (10, 3)
    assert model_server.requests[0]["messages"][0]["content"] == SYSTEM_PROMPTS["default"]


@inspect_scorers.scorer(metrics=[inspect_scorers.mean()])
def by_length():
    async def score(state, target):
        if not (reply := state.messages[-1].text):
            return inspect_scorers.Score.unscored()
        return inspect_scorers.Score(value=len(reply) / (len(state.input_text) + state.metadata["slack"]))

    return score


@pytest.mark.parametrize("scorer", [inspect_scorers.match, inspect_scorers.includes, inspect_scorers.f1, by_length])
def test_inspect(scorer, scores_of, model_server, tmp_path):
    samples = [
        Sample(input=question, target=[answer, "none"], metadata={"slack": int(answer)})
        for question, answer in zip(REPLIES, ANSWERS, strict=True)
    ]
    task = inspect_ai.Task(dataset=samples, scorer=scorer())
    ours = scores_of(INSPECT, REPLIES, my_inspect=SimpleNamespace(task=task))

    def reply(messages, *_):
        output = inspect_ai.model.ModelOutput.from_content("model", REPLIES[messages[-1].text])
        output.usage = inspect_ai.model.ModelUsage()  # Or it downloads a tokenizer to count with.
        return output

    model = inspect_ai.model.get_model("mockllm/model", custom_outputs=reply, memoize=False)
    (log,) = inspect_ai.eval(task, model=model, log_dir=str(tmp_path), display="none")
    theirs = [inspect_scorers.value_to_float()(sample.scores[scorer.__name__].value) for sample in log.samples]
    assert ours == [None if math.isnan(score) else score for score in theirs]
    assert len(set(ours)) > 1


class Sum(vf.TaskData):
    answer: str


class SumTask(vf.Task[Sum]):
    @vf.reward(weight=0.8)
    async def right(self, trace):
        return float(self.data.answer in trace.last_reply)

    @vf.reward(weight=0.2)
    async def brief(self, task, trace):
        return float(0 < len(trace.last_reply) <= len(task.answer))


class Sums(vf.Taskset[SumTask]):
    def load(self):
        for question, answer in zip(REPLIES, ANSWERS, strict=True):
            yield SumTask(Sum(prompt=question, answer=answer, system_prompt="Be brief." if answer == "42" else None))


class OneRequest(NullHarness):
    """Their own installs its program from PyPI."""

    async def setup(self, runtime):
        pass

    async def launch(self, ctx, trace, runtime, endpoint, secret, mcp_urls, data, **_):
        turns = zip(("system", "user"), self.resolve_prompt(data), strict=True)
        body = {"model": ctx.model, "messages": [{"role": role, "content": text} for role, text in turns if text]}
        async with httpx.AsyncClient(headers={"Authorization": f"Bearer {secret}"}) as client:
            (await client.post(f"{endpoint}/chat/completions", json=body, timeout=60)).raise_for_status()
        return ProgramResult(exit_code=0, stdout="", stderr="")


def test_verifiers(scores_of, model_server):
    taskset = Sums(vf.TasksetConfig())
    ours = scores_of(VERIFIERS, REPLIES, my_verifiers=SimpleNamespace(taskset=taskset))
    client = {"type": "eval", "base_url": model_server.url, "api_key_var": "OPENAI_API_KEY"}
    agent = vf.Agent(
        vf.AgentConfig(model="scripted", client=client, harness={"id": "null"}, runtime={"type": "subprocess"})
    )
    agent.harness = OneRequest(agent.config.harness)
    traces = [asyncio.run(agent.run(task)) for task in taskset]
    assert [trace.errors for trace in traces] == [[]] * 4
    assert ours == [trace.reward for trace in traces] == [0.8, 0.2, 0.8, 0]
    sent = [request["messages"] for request in model_server.requests]
    assert sorted(sent[:4], key=str) == sorted(sent[4:], key=str)


def test_a_verifiers_reward_that_needs_a_runtime_is_no_score(scores_of):
    class InABox(SumTask):
        @vf.reward
        async def built(self, runtime):
            return float((await runtime.run(["true"], {})).exit_code == 0)

    tasks = [InABox(task.data) for task in Sums(vf.TasksetConfig())]
    assert scores_of(VERIFIERS, REPLIES, my_verifiers=SimpleNamespace(taskset=tasks)) == [None] * 4
