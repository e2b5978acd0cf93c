import os
import sys

import uvicorn
from agno.agent import Agent
from agno.db.sqlite import SqliteDb
from agno.models.openai import OpenAIChat
from agno.os import AgentOS
from work import price, stock

agent = Agent(
    id="shop",
    model=OpenAIChat(id="test-model", base_url=os.environ["MODEL_URL"], api_key="any"),
    db=SqliteDb(db_file="peer.db"),
    tools=[price, stock],
    add_history_to_context=True,
    telemetry=False,
)
app = AgentOS(agents=[agent], telemetry=False).get_app()
uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]), log_level="warning")
