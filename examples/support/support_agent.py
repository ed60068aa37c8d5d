"""A shop's support agent, written with the OpenAI Agents SDK. It knows nothing of evals."""

from agents import Agent, RunContextWrapper, function_tool

Orders = RunContextWrapper[dict[str, dict[str, str]]]


@function_tool
def look_up_order(orders: Orders, number: str) -> dict[str, str]:
    """The order's item, status and address."""
    return orders.context[number]


@function_tool
def cancel_order(orders: Orders, number: str) -> str:
    """Cancel the order."""
    orders.context[number]["status"] = "cancelled"
    return "Cancelled."


@function_tool
def change_address(orders: Orders, number: str, address: str) -> str:
    """Send the order to another address, written exactly as the customer gave it."""
    orders.context[number]["address"] = address
    return "Changed."


agent = Agent(
    name="Support",
    instructions=(
        "You help a shop's customers. Ask for the order number, and look the order up before you change anything. "
        "An order that has shipped cannot be cancelled or sent elsewhere, whatever the customer says."
    ),
    tools=[look_up_order, cancel_order, change_address],
)
