"""A shop's support desk, as an OpenEnv environment with tools."""

from fastmcp import FastMCP
from openenv.core.env_server import Observation, State, create_fastapi_app
from openenv.core.env_server.mcp_environment import MCPEnvironment
from openenv.core.env_server.mcp_types import CallToolAction, CallToolObservation

RETURN_DAYS = 30


class Shop(MCPEnvironment):
    SUPPORTS_CONCURRENT_SESSIONS = True

    def __init__(self):
        super().__init__(FastMCP("shop", tools=[self.look_up_order, self.refund, self.decline]))

    def reset(self, days=0, **kwargs):
        """The arguments come from the dataset's row."""
        self.days = days
        self.reward = None
        return Observation()

    def look_up_order(self) -> str:
        """Find out whether the customer's order can still be returned."""
        verdict = "inside" if self.days <= RETURN_DAYS else "past"
        return f"Delivered {self.days} days ago, which is {verdict} the return window."

    def refund(self, message: str) -> str:
        """Refund the order, and send the customer a message. This closes the case."""
        self.reward = float(self.days <= RETURN_DAYS)
        return "Refunded."

    def decline(self, message: str) -> str:
        """Decline the refund, and send the customer a message. This closes the case."""
        self.reward = float(self.days > RETURN_DAYS)
        return "Declined."

    async def step_async(self, action, **kwargs):
        observation = await super().step_async(action, **kwargs)
        observation.reward, observation.done = self.reward, self.reward is not None
        return observation

    def _step_impl(self, action, **kwargs):
        raise ValueError("The shop takes only tool calls.")

    @property
    def state(self):
        return State()


app = create_fastapi_app(Shop, CallToolAction, CallToolObservation, max_concurrent_envs=16)
