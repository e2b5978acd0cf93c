"""The floor: a server that makes a message's model calls, relays the last, and stores nothing."""

import json
import os
import sys

import httpx2
import uvicorn
from starlette.applications import Starlette
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

URL = f"{os.environ['MODEL_URL']}/chat/completions"
http = httpx2.AsyncClient()


async def relayed(messages):
    if "no tools" not in messages[-1]["content"]:
        await http.post(URL, json={"messages": messages})
        call = {"id": "1", "function": {"name": "price", "arguments": "{}"}}
        messages += [
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "1", "content": "tea costs 5"},
        ]
    async with http.stream("POST", URL, json={"messages": messages}) as response:
        async for piece in response.aiter_raw():
            yield piece


async def complete(request):
    return StreamingResponse(relayed(json.loads(await request.body())["messages"]))


routes = [
    Route("/openai/v1/chat/completions", complete, methods=["POST"]),
    Route("/health", lambda request: Response()),
]
uvicorn.run(Starlette(routes=routes), port=int(sys.argv[1]), log_level="warning")
