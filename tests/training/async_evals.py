"""Evals for TRL's asynchronous loop, in a file that its process can import, and what its samples must be."""

import queue
import time

import pytest

from eval_protocol import EvaluationRow, ExternalAgentProcessor, InputMetadata, Message, SimulatedUser, evaluation_test
from tests.training.tiny import NO_RETRIES


def questions(count):
    asked = [[Message(role="user", content=f"Name {number + 2} animals.")] for number in range(count)]
    return [EvaluationRow(messages=m, input_metadata=InputMetadata(row_id=str(n))) for n, m in enumerate(asked)]


async def delegating(row, endpoint):
    """It speaks, asks a sub-agent, and goes on with its own conversation."""
    import openai

    async with openai.AsyncOpenAI(base_url=endpoint.base_url, api_key=endpoint.api_key, max_retries=0) as client:

        async def ask(messages):
            reply = await client.chat.completions.create(model=endpoint.model, messages=messages, temperature=0)
            return reply.choices[0].message.content or ""

        own = [{"role": message.role, "content": message.text} for message in row.messages]
        own.append({"role": "assistant", "content": await ask(own)})
        advice = await ask([{"role": "user", "content": "Give advice."}])
        return await ask([*own, {"role": "user", "content": f"Advice: {advice}"}])


def by_place(row):
    """The last of each group cannot be scored."""
    if (place := row.execution_metadata.run_index) == 3:
        raise RuntimeError("The grader is down.")
    return 1.0 + place * place


ARGUMENTS = {
    "input_rows": [questions(16)],
    "completion_params": [{"model": "openai/replaced-by-the-trainer", "temperature": 0, "max_tokens": 4}],
    "exception_handler_config": NO_RETRIES,
}


@evaluation_test(**ARGUMENTS, rollout_processor=ExternalAgentProcessor(delegating))
def agent(row):
    return by_place(row)


@evaluation_test(**ARGUMENTS)
def one_turn(row):
    return by_place(row)


@evaluation_test(**ARGUMENTS, mode="question")
def ranked(rows):
    return [None if row.execution_metadata.run_index == 3 else len(rows) + by_place(row) for row in rows]


@evaluation_test(**ARGUMENTS)
def never_scored(row):
    raise RuntimeError("The grader is down.")


def with_a_user(params):
    return ExternalAgentProcessor(delegating, user=SimulatedUser(params, goal="Get a name.", max_turns=1))


def config_for(url, folder, **changes):
    from trl import AsyncGRPOConfig

    given = {"num_generations": 4, "max_concurrent_rollouts": 4, "max_completion_length": 16, "report_to": []}
    return AsyncGRPOConfig(str(folder), use_cpu=True, bf16=False, vllm_server_base_url=url, **given | changes)


def first_groups(buffer, count, check_health, seconds=300):
    """The samples of that many groups. A group's come together, so it is whole after a pause or another's."""
    groups, latest, deadline = {}, 0, time.monotonic() + seconds
    while len(groups) <= count:
        assert time.monotonic() < deadline
        try:
            sample = buffer.get(timeout=0.02)
        except queue.Empty:
            check_health()
            if len(groups) == count and time.monotonic() > latest + 3:
                break
        else:
            latest = time.monotonic()
            groups.setdefault(getattr(sample, "group_id", sample), []).append(sample)
    return dict(list(groups.items())[:count])


def check_against_rows(groups, rows):
    """Each call of the policy in a scored episode is in one sample, after its own prompt, and nothing else is."""
    for number, samples in groups.items():
        members = [row for row in rows if row.execution_metadata.row_index == number]
        scores = [row.get_score() for row in members if row.get_score() is not None]
        mean = sum(scores) / len(scores)
        spread = (sum((score - mean) ** 2 for score in scores) / len(scores)) ** 0.5
        assert (len(members), len(scores)) == (4, 3)
        assert len({row.execution_metadata.training.group_id for row in members}) == 1
        assert {sample.metrics["reward_trained"] for sample in samples} == set(scores)
        for row in members:
            own = [sample for sample in samples if sample.metrics["reward_trained"] == row.get_score()]
            calls = [call for call in row.get_calls() if call.role == "policy" and not call.discarded]
            turns = [] if row.get_score() is None else [call.tokens for call in calls]
            due = [(t.prompt_ids + t.completion_ids[: at + 1], p) for t in turns for at, p in enumerate(t.logprobs)]
            found = [
                (sample.input_ids[: at + 1].tolist(), float(sample.old_log_probs[at]))
                for sample in own
                for at in sample.completion_mask.nonzero()[0]
            ]
            assert [ids for ids, _ in sorted(found)] == [ids for ids, _ in sorted(due)]
            assert [p for _, p in sorted(found)] == pytest.approx([p for _, p in sorted(due)], abs=1e-5)
            advantage, training = (row.get_score() - mean) / spread if own else 0, row.execution_metadata.training
            assert [sample.advantage for sample in own] == pytest.approx([advantage] * len(own))
            assert (training.advantage, training.tokens_in_loss) == (pytest.approx(advantage), len(due))
            assert {sample.model_version for sample in samples} == {training.step}
