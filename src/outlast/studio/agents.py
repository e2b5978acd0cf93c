"""The agents, each with its model, its tools and its prompts."""

from typing import Annotated

from fastapi import Query, Response

from outlast.studio.prompts import VersionForm, panel
from outlast.studio.request_context import Visiting
from outlast.studio.routing import section

routes = section()


@routes.get("/agents")
async def list_agents(visit: Visiting) -> Response:
    runtime = visit.runtime
    agents = [runtime.workspace.agents[name] for name in visit.agents]
    return await visit.page("agents.html", agents=agents, models=runtime.describe_models())


@routes.get("/agents/{name}")
async def show_agent(
    visit: Visiting, name: str, choice: Annotated[VersionForm, Query()]
) -> Response:
    agent = visit.runtime.workspace.agents[visit.require_agent(name)]
    model = visit.runtime.describe_models()[name]
    return await visit.page(
        "agent.html", agent=agent, model=model, panel=await panel(visit, name, choice)
    )
