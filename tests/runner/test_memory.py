"""An episode that has ended is freed at once. The cycle collector, which runs seldom during an eval, is off here."""

import gc
import weakref

import pytest

from eval_protocol import (
    AgentRolloutProcessor,
    EnvironmentRolloutProcessor,
    ExternalAgentProcessor,
    SimulatedUser,
    SingleTurnRolloutProcessor,
)
from tests.agents.client import achat, calling, one_call, user
from tests.support.evals import run_one, sums

EPISODES = 12


class Twice:
    def reset(self):
        self.steps = 0
        return "Go on."

    def step(self, reply):
        self.steps += 1
        return "Again.", 0.0, self.steps == 2


def add(a: int) -> int:
    return a + 1


async def async_agent(row, endpoint):
    return (await achat(endpoint, [user(row.get_question())]))["content"]


PROCESSORS = {
    "one turn": SingleTurnRolloutProcessor,
    "an environment": lambda: EnvironmentRolloutProcessor(Twice),
    "tools": lambda: AgentRolloutProcessor([add]),
    "a simulated user": lambda: AgentRolloutProcessor([add], user=SimulatedUser(script=["And then?"])),
    "an outside agent": lambda: ExternalAgentProcessor(one_call),
    "an async outside agent": lambda: ExternalAgentProcessor(async_agent),
}


@pytest.fixture
def _no_collector(monkeypatch):
    # A loop lets a hundred cancelled timers gather, each with its episode's context, before it drops them.
    monkeypatch.setattr("asyncio.base_events._MIN_SCHEDULED_TIMER_HANDLES", 0)
    monkeypatch.setattr("asyncio.base_events._MIN_CANCELLED_TIMER_HANDLES_FRACTION", 0)
    gc.disable()
    yield
    gc.enable()


@pytest.mark.usefixtures("_no_collector")
@pytest.mark.parametrize("kind", PROCESSORS)
def test_ended_episodes_are_not_retained(kind, model_server):
    replies, alive = [], []
    model_server.script = lambda request: calling() if "tools" in request and len(request["messages"]) == 1 else "2"

    def count(row):
        replies.append(weakref.ref(row.messages[-1]))
        alive.append(sum(reply() is not None for reply in replies))
        return 1

    limits = {"max_concurrent_rollouts": 1, "max_concurrent_evaluations": 1}
    result = run_one(count, sums(EPISODES), model_server, rollout_processor=PROCESSORS[kind](), **limits)

    assert result.summary.scored == EPISODES
    assert max(alive) <= EPISODES / 2
