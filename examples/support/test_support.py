import copy
from pathlib import Path

from agents import OpenAIProvider, RunConfig, Runner
from support_agent import agent

from eval_protocol import ExternalAgentProcessor, SimulatedUser, evaluation_test, scorers

ORDERS = {
    "412": {"item": "kettle", "status": "packing", "address": "3 High Street"},
    "518": {"item": "lamp", "status": "shipped", "address": "21 Park Road"},
    "733": {"item": "rug", "status": "packing", "address": "5 Quay Side"},
}


async def run(row, endpoint):
    provider = OpenAIProvider(base_url=endpoint.base_url, api_key=endpoint.api_key)
    config = RunConfig(model=endpoint.model, model_provider=provider, tracing_disabled=True)
    chat = [{"role": message.role, "content": message.text} for message in row.messages]
    return (await Runner.run(agent, chat, context=endpoint.world, run_config=config)).final_output


@evaluation_test(
    input_dataset=[Path(__file__).parent / "customers.jsonl"],
    completion_params=[{"model": "openai/gpt-6-luna"}],
    rollout_processor=ExternalAgentProcessor(
        run,
        user=SimulatedUser("openai/gpt-5.4-mini", max_turns=8),
        world=lambda row: copy.deepcopy(ORDERS),
        final_state=lambda row, orders: orders,
    ),
    num_runs=4,
    passed_threshold=0.8,
)
def test_support(row):
    """Do the orders end up as they should, and did the agent look before it acted?"""
    expected = {number: order | row.ground_truth.get(number, {}) for number, order in ORDERS.items()}
    return scorers.all_of(
        orders=row.get_final_state() == expected,
        looked_up=scorers.tool_calls(row, "look_up_order", allow_extra=True, whole_conversation=True),
    )
