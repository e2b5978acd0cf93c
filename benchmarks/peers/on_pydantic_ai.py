import asyncio
import os
import sys

from dbos import DBOS
from pydantic_ai import Agent
from pydantic_ai.durable_exec.dbos import DBOSDurability
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from work import QUESTION, price, report_cpu, stock

DBOS(config={"name": "peer", "system_database_url": "sqlite:///peer.db", "log_level": "ERROR"})
streamed = []


async def hear(context, events):
    async for event in events:
        streamed.append(getattr(getattr(event, "delta", None), "content_delta", ""))


provider = OpenAIProvider(base_url=os.environ["MODEL_URL"], api_key="any")
tools = [DBOS.step()(tool) for tool in (price, stock)]
durable = DBOSDurability(event_stream_handler=hear)
model = OpenAIChatModel("test-model", provider=provider)
agent = Agent(model, name="shop", tools=tools, capabilities=[durable])


@DBOS.workflow()
async def message(session):
    streamed.clear()
    await agent.run(QUESTION)
    return "".join(streamed)


async def main(count):
    DBOS.launch()
    await report_cpu(message, count)


asyncio.run(main(int(sys.argv[1])))
