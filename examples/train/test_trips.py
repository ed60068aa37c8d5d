"""Does the travel desk read a request rightly? On SmolLM2-135M it often names the wrong city, or keeps talking."""

import random
from itertools import permutations

from agents import ModelBehaviorError, OpenAIProvider, RunConfig
from travel_desk import read_trip

from eval_protocol import EvaluationRow, ExternalAgentProcessor, Message, evaluation_test, scorers

CITIES = [
    *("Athens", "Berlin", "Boston", "Cairo", "Chicago", "Delhi", "Denver", "Dublin", "Geneva", "Havana"),
    *("Lima", "Lisbon", "London", "Madrid", "Miami", "Milan", "Munich", "Nairobi", "Oslo", "Paris"),
    *("Prague", "Rome", "Seattle", "Seoul", "Sydney", "Tokyo", "Toronto", "Venice", "Vienna", "Warsaw"),
]
REQUESTS = [
    "I need a flight from {origin} to {destination}.",
    "Book me a train to {destination} from {origin}.",
    "We leave {origin} and land in {destination}.",
    "I am in {origin} and must get to {destination}.",
    "Any seats to {destination}? I start in {origin}.",
    "Get me out of {origin}, {destination} is calling.",
]


def requests(count):
    trips = [(request, *cities) for request in REQUESTS for cities in permutations(CITIES, 2)]
    for request, origin, destination in random.Random(0).sample(trips, count):
        text = request.format(origin=origin, destination=destination)
        yield EvaluationRow(messages=[Message(role="user", content=text)], ground_truth=[origin, destination])


async def run(row, endpoint):
    provider = OpenAIProvider(base_url=endpoint.base_url, api_key=endpoint.api_key, use_responses=False)
    config = RunConfig(model=endpoint.model, model_provider=provider, tracing_disabled=True)
    try:
        return await read_trip(row.messages[-1].text, config)
    except ModelBehaviorError:
        return "No trip."  # The model's own mistake should cost it. An exception would leave the episode unscored.


@evaluation_test(
    input_rows=[list(requests(300))],
    completion_params=[{"model": "hf/HuggingFaceTB/SmolLM2-135M-Instruct", "temperature": 1.0, "max_tokens": 4}],
    rollout_processor=ExternalAgentProcessor(run),
)
def test_trip(row):
    """Half the score for each city, with nothing else beside it."""
    origin, _, destination = row.get_answer().partition(" -> ")
    return scorers.weighted(
        origin=(0.5, origin == row.ground_truth[0]), destination=(0.5, destination == row.ground_truth[1])
    )
