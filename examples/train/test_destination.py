"""Pull the destination out of a travel request. SmolLM2-135M often names the wrong city, or keeps talking."""

import random

from eval_protocol import EvaluationRow, Message, evaluation_test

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
EXAMPLE = [
    Message(role="system", content="Name the destination."),
    Message(role="user", content="Fly me from Bern to Kyoto."),
    Message(role="assistant", content="Kyoto"),
]


def requests(count):
    source = random.Random(0)
    for _ in range(count):
        origin, destination = source.sample(CITIES, 2)
        text = source.choice(REQUESTS).format(origin=origin, destination=destination)
        yield EvaluationRow(messages=[*EXAMPLE, Message(role="user", content=text)], ground_truth=destination)


@evaluation_test(
    input_rows=[list(requests(300))],
    completion_params=[{"model": "hf/HuggingFaceTB/SmolLM2-135M-Instruct", "temperature": 1.0, "max_tokens": 6}],
)
def test_destination(row: EvaluationRow) -> bool:
    """The reply is the city, and nothing else."""
    return row.get_answer().strip(" .") == row.ground_truth
