"""Two agents, written with the OpenAI Agents SDK, that read a travel request. They know nothing of evals."""

from agents import Agent, RunConfig, Runner

origin_agent = Agent(name="Origin", instructions="Name the city where the trip starts.")
destination_agent = Agent(name="Destination", instructions="Name the destination.")


async def read_trip(request: str, config: RunConfig) -> str:
    async def ask(agent: Agent, example: str) -> str:
        chat = [
            {"role": "user", "content": "Fly me from Bern to Kyoto."},
            {"role": "assistant", "content": example},
            {"role": "user", "content": request},
        ]
        return (await Runner.run(agent, chat, run_config=config)).final_output.strip(" .")

    return f"{await ask(origin_agent, 'Bern')} -> {await ask(destination_agent, 'Kyoto')}"
