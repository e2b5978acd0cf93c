import json
import sys

import pytest

from tests.kit import ROOT, write
from tests.kit.provider import calls_all, says

AGENT = """
import asyncio
from pathlib import Path

from outlast import Agent, tool
from outlast.agents import Subagent, ask_user, mcp_tools, project_tools

print("loading")


@tool
async def pay(amount: int) -> str:
    print("paying")
    return f"paid {amount}"


@tool(effect="read")
async def relay(name: str, after: str = "") -> str:
    while after and not (Path(__file__).parents[2] / after).exists():
        await asyncio.sleep(0.01)
    (Path(__file__).parents[2] / name).touch()
    return name


agent = Agent(
    name="coder",
    tools=[pay, relay, ask_user, project_tools(), *SERVERS],
    subagents=[Subagent(name="clerk", description="Pays", tools=[pay], interrupt_on={"pay": True})],
    interrupt_on={"pay": True},
)
"""


def obedient(request):
    """It makes the calls that the message lists as JSON, and then repeats their results."""
    messages = request["messages"]
    start = max(n for n, message in enumerate(messages) if message["role"] == "user")
    if results := sorted(m["content"] for m in messages[start:] if m["role"] == "tool"):
        return says("Done: ", " | ".join(results))
    text = messages[start]["content"]
    return calls_all(*json.loads(text)) if text.startswith("[[") else says("You said ", text[:50])


def orders(*asked):
    return json.dumps(asked)


def with_servers(workspace, *servers):
    listed = ", ".join(f"mcp_tools(command={[sys.executable, str(ROOT / s)]})" for s in servers)
    return write(workspace, {"agents/coder/agent.py": AGENT.replace("SERVERS", f"[{listed}]")})


@pytest.fixture
def project(tmp_path):
    return write(tmp_path / "project", {"a.txt": "one\r\ntwo\r\n"})


@pytest.fixture
def place(workspace, project, provider, with_tables):
    """The arguments that put a host in the project."""
    provider.respond = obedient
    return {"workspace": with_servers(with_tables(workspace)), "cwd": project, "env": provider.env}
