import asyncio
import os
import sys
from pathlib import Path

from work import QUESTION, report_cpu

from outlast import Runtime


async def main(count):
    env = {"OUTLAST_DATA_DIR": str(Path.cwd()), "MODEL_PROVIDER_BASE_URL": os.environ["MODEL_URL"]}
    workspace = Path(__file__).parents[1] / "workspace"
    async with Runtime(workspace, env={**env, "OUTLAST_MODEL": "test-model"}) as runtime:

        async def message(session):
            run = await runtime.send("shop", QUESTION, session=session)
            return "".join([e.delta async for e in runtime.runs.events(run.id) if e.type == "text"])

        await report_cpu(message, count)


asyncio.run(main(int(sys.argv[1])))
