import asyncio
import os
import sys

from deepagents import create_deep_agent
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from work import QUESTION, price, report_cpu, stock


async def main(count):
    model = ChatOpenAI(model="test-model", base_url=os.environ["MODEL_URL"], api_key="any")
    async with AsyncSqliteSaver.from_conn_string("peer.db") as saver:
        agent = create_deep_agent(
            model=model, system_prompt="Sell.", tools=[price, stock], checkpointer=saver
        )

        async def message(session):
            given, config = (
                {"messages": [("user", QUESTION)]},
                {"configurable": {"thread_id": session}},
            )
            chunks = agent.astream(given, config, stream_mode="messages", durability="sync")
            return "".join([str(chunk.content) async for chunk, _ in chunks])

        await report_cpu(message, count)


asyncio.run(main(int(sys.argv[1])))
