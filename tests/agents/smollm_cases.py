"""Run by test_real_agents.py, with no network."""

from eval_protocol import ExternalAgentProcessor
from tests.agents.client import play
from tests.support.agents import program
from tests.support.evals import question

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
AGENT = """
import sys
from agents import Agent, Runner

agent = Agent(name="Geographer", instructions="Answer briefly.")
first = Runner.run_sync(agent, sys.stdin.read())
second = Runner.run_sync(agent, [*first.to_input_list(), {"role": "user", "content": "And of Italy?"}])
print(second.final_output)
print(first.context_wrapper.usage.total_tokens + second.context_wrapper.usage.total_tokens, file=sys.stderr)
"""


def test_the_agents_sdk_gets_real_replies_and_the_row_exact_tokens():
    from transformers import AutoTokenizer

    processor = ExternalAgentProcessor(command=[program("python"), "-c", AGENT])
    params = {"model": f"hf/{MODEL}", "temperature": 0, "max_tokens": 16, "verbosity": None, "reasoning_effort": None}

    (row,) = play(processor, None, [question("What is the capital of France?")], completion_params=[params])

    assert row.get_score() == 1, row.get_unscored_cause()
    first, second = row.get_calls()
    assert ("Paris" in first.reply.text, "Rome" in row.get_answer(), second.parent) == (True, True, 0)
    turns, decode = row.get_turn_tokens(), AutoTokenizer.from_pretrained(MODEL).decode
    assert [decode(turn.completion_ids, skip_special_tokens=True) for turn in turns] == [
        first.reply.text,
        second.reply.text,
    ]
    tokens = sum(len(turn.prompt_ids + turn.completion_ids) for turn in turns)
    assert row.execution_metadata.usage.total_tokens == tokens
    assert str(tokens) in row.execution_metadata.extra["agent_output"].split()
